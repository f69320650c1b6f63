"""Proposing pairs of images that may show one lesion, in time that grows about as the number of images does.

Each keypoint votes for the images that hold its nearest descriptors. Those are found in an inverted file: two levels
of k-means, of which a descriptor visits two cells each. A descriptor and its mirror image share their cells.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import reduce
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask
from twostage.data.duplicates.keypoints import KEYPOINTS, MIRROR, TERMS, unit

_CELL = 512
"""The number of descriptors in an average cell."""
_PROBES = 2
_SLOTS = KEYPOINTS * _PROBES * _PROBES
"""The number of cells that an image's keypoints visit."""
_NEAREST = 2
_MIN_VOTES = 4
_BLOCK = 1 << 18
"""The number of similarities that are computed at once: few enough to stay in the processor's cache."""
_VOTERS_AT_ONCE = 256
_DESCRIPTORS_AT_ONCE = 1 << 14
_NOWHERE = np.empty(0, np.int64)
_SIGNS = np.stack([np.ones(TERMS), MIRROR]).astype(np.int8)


class Proposals(NamedTuple):
    """Pairs of images, each with the way in which the second seems to be turned."""

    rows: Ints
    others: Ints
    mirrored: Mask
    votes: Array
    """Complex: the number of votes, in the direction of the angle that they agree on."""
    ranks: Ints
    """0 for the row's most voted pair, 1 for its next, and so on."""

    def take(self, pairs: Array | slice) -> Proposals:
        return Proposals(*map(itemgetter(pairs), self))


class _Cells(NamedTuple):
    """Descriptors in the order of their cells."""

    entries: Ints
    """Their numbers, doubled, plus one for those that lie here as their mirror image."""
    probes: Ints
    """0 where this is the descriptor's nearest cell, and 1 where it is the next."""
    parts: list[slice]
    """One for each cell."""


class _Branch(NamedTuple):
    """The descriptors under one centre of the first level."""

    centres: Floats
    cells: list[Ints]
    """For each centre, its entries."""


class KeypointIndex:
    """The keypoints of a set of images. It is built only as finely as is worth while for that many `voters`."""

    def __init__(self, appearances: Array, voters: int, pool: Executor) -> None:
        self._angles, self._pool = appearances["angles"].ravel(), pool
        self._descriptors = appearances["descriptors"].reshape(-1, TERMS)
        present = _present(self._descriptors)
        cells = max(1, min(len(present) / _CELL, (voters * KEYPOINTS / 8) ** (2 / 3)))
        self._cell_size = max(_CELL, round(len(present) / cells))
        self._centres = _k_means(self._descriptors, present, round(cells**0.5))
        homes = _by_cell(self._descriptors, present, self._centres, 1, pool.map)
        self._branches = list(pool.map(self._branch, (homes.entries[part] for part in homes.parts)))

    def _branch(self, entries: Ints) -> _Branch:
        vectors, everyone = _turned(self._descriptors, entries), np.arange(len(entries))
        centres = _k_means(vectors, everyone, max(1, round(len(entries) / self._cell_size)))
        homes = _by_cell(vectors, everyone, centres, 1)
        members = _within(entries, homes.entries)
        # A cell far above the usual size is full of one frame or ruler. Cutting it short keeps the search linear.
        return _Branch(centres, [members[part][: 8 * self._cell_size] for part in homes.parts])

    def _nearest(
        self, cells: list[Ints], visits: list[slice], vectors: Array, own: Ints, sets: Ints
    ) -> tuple[Ints, Floats]:
        """Return for each vector the nearest entries of the cell that it visits, outside its own set, and how near."""
        nearest, similarity = np.zeros((len(vectors), _NEAREST), int), np.zeros((len(vectors), _NEAREST), np.float32)
        for members, part in zip(cells, visits, strict=True):
            if len(members) and part.stop > part.start:
                barred = _equal_pairs(own[part], sets[members // (2 * KEYPOINTS)])
                theirs = unit(_turned(self._descriptors, members))
                at, similarity[part] = _largest(unit(vectors[part]), theirs, _NEAREST, barred)
                nearest[part] = members.take(at)
        return nearest, similarity

    def propose(self, appearances: Array, voters: Ints, own: Ints, sets: Ints, most: int) -> Proposals:
        """Return up to `most` pairs for each of these rows of `appearances`.

        A voter passes over the indexed images whose number in `sets` is its `own`.
        """
        descriptors = appearances["descriptors"][voters].reshape(-1, TERMS)
        shape = len(voters) * _SLOTS, _NEAREST
        nearest, similarity = np.zeros(shape, np.int32), np.zeros(shape, np.float16)

        def search(branch: _Branch, part: slice) -> None:
            entries, first_probes = visitors.entries[part], visitors.probes[part]
            visits = _by_cell(_turned(descriptors, entries), np.arange(len(entries)), branch.centres, _PROBES)
            asking = _within(entries, visits.entries)
            vectors, own_sets = _turned(descriptors, asking), own[asking // (2 * KEYPOINTS)]
            found, values = self._nearest(branch.cells, visits.parts, vectors, own_sets, sets)
            slots = ((asking >> 1) * _PROBES + first_probes[visits.entries >> 1]) * _PROBES + visits.probes
            for rank in range(_NEAREST):
                nearest[:, rank][slots] = found[:, rank] ^ (asking & 1)
                similarity[:, rank][slots] = values[:, rank].astype(np.float16)

        def count(start: int) -> Proposals:
            part = slice(start * _SLOTS, (start + _VOTERS_AT_ONCE) * _SLOTS)
            angles = appearances["angles"][voters[start : start + _VOTERS_AT_ONCE]].ravel()
            found = _counted(nearest[part], similarity[part], angles, self._angles, most)
            return found._replace(rows=voters[found.rows + start])

        visitors = _by_cell(descriptors, _present(descriptors), self._centres, _PROBES, self._pool.map)
        list(self._pool.map(search, self._branches, visitors.parts))
        blocks = self._pool.map(count, range(0, len(voters), _VOTERS_AT_ONCE))
        found = Proposals(*map(np.concatenate, zip(*blocks, strict=True)))
        return found.take(np.lexsort((found.rows, found.ranks)))


def _counted(nearest: Ints, similarity: Array, angles: Array, their_angles: Array, most: int) -> Proposals:
    """Return the pairs with the most votes. Votes add up as far as they agree on the angle between the two images."""
    nearest, similarity = nearest.reshape(len(angles), -1), similarity.astype(np.float32).reshape(len(angles), -1)
    cast, distances = similarity > 0, 1.02 - np.maximum(similarity, 0)
    # A neighbour counts for more the further it is ahead of the keypoint's other neighbours.
    usual = (distances * cast).sum(axis=1) / np.maximum(cast.sum(axis=1), 1).astype(np.float32)
    keypoints, found = np.nonzero(cast)[0], nearest[cast].astype(np.int64)
    weights, mirrored, angles = usual[keypoints] / distances[cast], found % 2, angles.astype(np.float32)[keypoints]
    turns = their_angles[found // 2] + np.where(mirrored, angles, -angles)
    ballots = keypoints // KEYPOINTS << 32 | found // (2 * KEYPOINTS) << 1 | mirrored
    pairs, pair_of = np.unique(ballots, return_inverse=True)
    votes = np.bincount(pair_of, weights * np.cos(turns)) + 1j * np.bincount(pair_of, weights * np.sin(turns))
    enough = np.flatnonzero(abs(votes) >= _MIN_VOTES)
    order = enough[np.lexsort((-abs(votes[enough]), pairs[enough] >> 32))]
    rows, others = np.divmod(pairs[order], 1 << 32)
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return Proposals(rows, others // 2, others % 2 == 1, votes[order], ranks).take(ranks < most)


def _present(descriptors: Array) -> Ints:
    """Return the rows that are not zero. Their bytes are tested eight at a time."""
    return np.flatnonzero(reduce(np.bitwise_or, descriptors.view(np.int64).T))


def _turned(descriptors: Array, entries: Ints) -> Array:
    """Return each entry's descriptor, mirrored where the entry is odd."""
    return descriptors.take(entries >> 1, axis=0) * _SIGNS.take(entries & 1, axis=0)


def _within(entries: Ints, chosen: Ints) -> Ints:
    """Return entries of `_turned(descriptors, entries)` as entries of `descriptors`."""
    return entries[chosen >> 1] ^ (chosen & 1)


def _largest(left: Floats, right: Floats, count: int, barred: Ints = _NOWHERE) -> tuple[Ints, Floats]:
    """Return the places and values of each left row's largest dot products with right rows.

    Those at the `barred` places of the flattened matrix, which are sorted, are passed over.
    """
    places, values = np.empty((count, len(left)), np.int64), np.empty((count, len(left)), np.float32)
    step = max(16, _BLOCK // len(right))
    row_starts = np.arange(min(step, len(left))) * len(right)
    for start in range(0, len(left), step):
        products = left[start : start + step] @ right.T
        flat, before = products.ravel(), start * len(right)
        taken = barred[slice(*barred.searchsorted([before, before + len(flat)]))] - before
        for rank in range(count):
            flat[taken] = -np.inf
            taken = products.argmax(axis=1, out=places[rank, start : start + step]) + row_starts[: len(products)]
            values[rank, start : start + step] = flat[taken]
    return places.T, values.T


def _equal_pairs(left: Ints, right: Ints) -> Ints:
    """Return `flatnonzero(left[:, None] == right)`, without comparing every pair."""
    order = right.argsort(kind="stable")
    starts, ends = map(right[order].searchsorted, (left, left + 1))
    counts = ends - starts
    rows = np.arange(len(left)).repeat(counts)
    return rows * len(right) + order[np.arange(len(rows)) + (ends - counts.cumsum())[rows]]


def _with_mirrors(centres: Floats) -> Floats:
    """Return each centre followed by its mirror image."""
    return (centres[:, None] * _SIGNS).reshape(-1, TERMS)


def _k_means(descriptors: Array, rows: Ints, count: int) -> Floats:
    """Return unit centres, from a sample of the rows. Each stands for its mirror image as well."""
    if not len(rows):
        return np.zeros((count, TERMS), np.float32)
    sample = descriptors[np.random.default_rng(0).choice(rows, 32 * count)]
    centres = unit(sample[:count])
    for _ in range(4):
        best = (unit(sample) @ _with_mirrors(centres).T).argmax(axis=1)
        centres = (best // 2 == np.arange(count)[:, None]) @ unit(sample * _SIGNS[best % 2])
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-6)
    return centres


def _by_cell(
    descriptors: Array, rows: Ints, centres: Floats, probes: int, run: Callable[..., Iterable[None]] = map
) -> _Cells:
    """Return the rows in the cells of their nearest centres. `run` maps a function over blocks of them."""
    both, best = _with_mirrors(centres), np.empty((len(rows), probes), np.int16)

    def assign(start: int) -> None:
        part = slice(start, start + _DESCRIPTORS_AT_ONCE)
        best[part] = _largest(unit(descriptors.take(rows[part], axis=0)), both, probes)[0]

    list(run(assign, range(0, len(rows), _DESCRIPTORS_AT_ONCE)))
    cells = best.ravel() >> 1
    order = cells.argsort(kind="stable")
    entries = (2 * rows[:, None] + (best & 1)).ravel()[order]
    bounds = cells[order].searchsorted(np.arange(len(centres) + 1, dtype=cells.dtype)).tolist()
    places = np.tile(np.arange(probes, dtype=np.int8), len(rows))[order]
    return _Cells(entries, places, [slice(*ends) for ends in pairwise(bounds)])
