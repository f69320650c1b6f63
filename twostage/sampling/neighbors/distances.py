"""Exact nearest neighbours among real and interpolated rows, in blocks of bounded size.

Distances come from float32 products of real rows alone: those of interpolated rows A @ X are A (X Xᵀ) Aᵀ.
A few candidates more than asked for are then ordered in float64, with ties going to the earlier row. Where float32
cannot tell those from the rows behind them, that row is searched again with many more candidates and, failing that, in
float64. So the blocking never changes an answer.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.jit import kernel, summing_kernel
from twostage.sampling.rows import VirtualRows

SPARE = 4
_MANY_SPARE, _RETRIED_AT_ONCE = 128, 16_384
_TILE = 1024
_MIXED_TILE = 4096
_COLUMNS = 128
_AVERAGED = 128
_PRODUCTS_A_SECOND, _PAIRS_A_SECOND = 1e11, 6e9
_STRIP = 4
"""Several tiles in one product spread the cost of centring and packing the other side."""

Parts = tuple[Ints, Ints, Floats]


class Nearest(NamedTuple):
    """For each row, its candidates in order of squared distance, then of position."""

    distances: Floats
    positions: Ints

    @classmethod
    def empty(cls, rows: int, count: int) -> Nearest:
        return cls(np.full((rows, count), np.inf, np.float32), np.full((rows, count), -1, np.int64))

    def merge(self, rows: Ints, other: Nearest) -> None:
        """Keep for each of `rows` the best of its own candidates and the other's."""
        _merge(self, rows, other)


class _Tile(NamedTuple):
    positions: Ints
    support: Ints
    """The real rows that the tile's rows are made of."""
    parts: Parts
    """References into the support."""
    norms: Floats
    plain: bool
    """Whether the rows are the support itself, in its order."""


@kernel
def _insert(distances: Floats, positions: Ints, row: int, distance: float, position: int) -> None:
    place = distances.shape[1]
    while place and (
        distance < distances[row, place - 1]
        or (distance == distances[row, place - 1] and position < positions[row, place - 1])
    ):
        place -= 1
        if place + 1 < distances.shape[1]:
            distances[row, place + 1], positions[row, place + 1] = distances[row, place], positions[row, place]
    if place < distances.shape[1]:
        distances[row, place], positions[row, place] = distance, position


@kernel
def _merge(found: Nearest, rows: Ints, other: Nearest) -> None:
    for i, row in enumerate(rows):
        for j in range(other.positions.shape[1]):
            _insert(found.distances, found.positions, row, other.distances[i, j], np.int64(other.positions[i, j]))


@kernel
def _scan(products: Floats, rows: _Tile, columns: _Tile, sign: float, found: Nearest, sides: tuple[bool, bool]) -> None:
    """Offer each pair of a row and a column to the row's candidates, the column's, or both."""
    block = np.zeros((len(products), _COLUMNS), np.float32)
    norms, limits, gaps = np.zeros((3, _COLUMNS), np.float32)
    distances, positions = found
    left, right, step = rows.parts
    for start in range(0, len(columns.positions), _COLUMNS):
        width = min(_COLUMNS, len(columns.positions) - start)
        one, other, share = columns.parts[0][start:], columns.parts[1][start:], columns.parts[2][start:]
        for i in range(len(products)):
            if columns.plain:
                run = products[i, start:]
                for j in range(width):
                    block[i, j] = run[j] * np.float32(-2)
                continue
            for j in range(width):
                near = products[i, np.uint64(one[j])]
                block[i, j] = (near + share[j] * (products[i, np.uint64(other[j])] - near)) * np.float32(-2)
        for j in range(width):
            norms[j] = columns.norms[start + j]
            limits[j] = distances[columns.positions[start + j], -1] if sides[1] else -np.inf
        for i in range(len(rows.positions)):
            row, a, b, s, norm = rows.positions[i], left[i], right[i], step[i], rows.norms[i]
            limit = distances[row, -1] if sides[0] else np.float32(-np.inf)
            hit = False
            for j in range(_COLUMNS):
                gaps[j] = np.float32(sign) * (norm + norms[j] + block[a, j] + s * (block[b, j] - block[a, j]))
                hit |= (gaps[j] <= limit) | (gaps[j] <= limits[j])
            if hit:
                for j in range(width):
                    if gaps[j] <= limit:
                        _insert(distances, positions, row, gaps[j], columns.positions[start + j])
                        limit = distances[row, -1]
                    if gaps[j] <= limits[j]:
                        _insert(distances, positions, columns.positions[start + j], gaps[j], row)
                        limits[j] = distances[columns.positions[start + j], -1]


@summing_kernel
def _exact(basis: Floats, query: Parts, reference: Parts, candidates: Ints) -> Floats:
    """Return the squared distance from each query row to each of its candidates, in float64."""
    distances = np.full(candidates.shape, np.nan)
    point = np.empty(basis.shape[1])
    for i in range(len(candidates)):
        a, b, s = basis[query[0][i]], basis[query[1][i]], np.float64(query[2][i])
        for w in range(len(point)):
            point[w] = a[w] + s * (np.float64(b[w]) - a[w])
        for j, position in enumerate(candidates[i]):
            if position >= 0:
                a, b = basis[reference[0][position]], basis[reference[1][position]]
                s, total = np.float64(reference[2][position]), 0.0
                for w in range(len(point)):
                    gap = a[w] + s * (np.float64(b[w]) - a[w]) - point[w]
                    total += gap * gap
                distances[i, j] = total
    return distances


def _ordered(query: VirtualRows, reference: VirtualRows, candidates: Ints, sign: float) -> Nearest:
    """Return the candidates in order of their exact squared distance times `sign`, and then of position."""
    signed = sign * _exact(query.basis, query.parts, reference.parts, candidates)
    order = np.lexsort((candidates, signed), axis=1)
    return Nearest(np.take_along_axis(signed, order, 1), np.take_along_axis(candidates, order, 1))


@kernel
def _offer(found: Nearest, rows: Ints, positions: Ints, distances: Floats) -> None:
    for pair, row in enumerate(rows):
        _insert(found.distances, found.positions, row, distances[pair], positions[pair])


def _search_exactly(
    query: VirtualRows, reference: VirtualRows, limits: Floats, count: int, sign: float
) -> tuple[Floats, Ints]:
    """Return what `best_of` does, from float64 alone, given that each query row's best lie within its limit."""
    found = Nearest(np.full((len(query), count), np.inf), np.full((len(query), count), -1))
    points = query.dense(np.float64)
    origin = points.mean(axis=0)
    points -= origin
    for start in range(0, len(reference), _TILE):
        others = reference[start : start + _TILE].dense(np.float64) - origin
        norms = (points**2).sum(axis=1)[:, None] + (others**2).sum(axis=1)
        rows, columns = np.nonzero(sign * (norms - 2 * points @ others.T) <= limits[:, None] + 1e-9 * norms)
        exact = _exact(query.basis, query[rows].parts, reference.parts, start + columns[:, None])
        _offer(found, rows, start + columns, sign * exact[:, 0])
    return np.sqrt(sign * found.distances), found.positions


def _search_widely(query: VirtualRows, reference: VirtualRows, count: int, sign: float) -> tuple[Floats, Ints]:
    """Return what `best_of` does, from many candidates. SMOTE packs hundreds of rows onto one line, all nearly tied."""
    found = Nearest.empty(len(query), count + _MANY_SPARE)
    kinds = ((np.flatnonzero(~rows.real), np.flatnonzero(rows.real)) for rows in (query, reference))
    for asking, among in product(*kinds):
        search(query, asking, reference, among, found, sign)
    return best_of(query, reference, found, count, sign)


def best_of(
    query: VirtualRows, reference: VirtualRows, found: Nearest, count: int, sign: float = 1.0, known: Ints | None = None
) -> tuple[Floats, Ints]:
    """Return the distances and positions of each query row's `count` best reference rows.

    `found` holds the candidates of a float32 search, and `known` any further ones that are certain.
    """
    best = _ordered(query, reference, found.positions if known is None else np.hstack([known, found.positions]), sign)
    # How far float32 is off for a row is judged by its worst candidate. A row outside the list is no better than
    # that one in float32, so it can matter only if that one is within such an error of the last row that is kept.
    last, worst = best.distances[:, count - 1], found.distances[:, -1]
    exact = sign * _exact(query.basis, query.parts, reference.parts, found.positions[:, -1:].copy())[:, 0]
    unsure = np.flatnonzero(worst - last <= 8 * np.abs(worst - exact) + 1e-5 * np.abs(last))
    distances, positions = np.sqrt(sign * best.distances[:, :count]), best.positions[:, :count].copy()
    is_retry = found.positions.shape[1] >= count + _MANY_SPARE
    at_once = _TILE if is_retry else _RETRIED_AT_ONCE
    for start in range(0, len(unsure), at_once):
        rows = unsure[start : start + at_once]
        distances[rows], positions[rows] = (
            _search_exactly(query[rows], reference, last[rows], count, sign)
            if is_retry
            else _search_widely(query[rows], reference, count, sign)
        )
    return distances, positions


@summing_kernel
def _norm(a: Floats, b: Floats, step: float, origin: Floats) -> float:
    total = 0.0
    for w in range(len(origin)):
        near = np.float64(a[w] - origin[w])
        total += (near + step * ((b[w] - origin[w]) - near)) ** 2
    return total


@kernel
def _norms(basis: Floats, rows: Parts, origin: Floats) -> Floats:
    """Return each row's squared distance from the origin."""
    norms = np.empty(len(rows[0]), np.float32)
    for i in range(len(norms)):
        norms[i] = _norm(basis[rows[0][i]], basis[rows[1][i]], np.float64(rows[2][i]), origin)
    return norms


def _centred(basis: Floats, rows: Ints, origin: Floats) -> Floats:
    features = basis[rows]
    features -= origin
    return features


def _tiles(rows: VirtualRows, positions: Ints, origin: Floats) -> Iterator[_Tile]:
    """Cut the rows at `positions` into runs that are made of few real rows."""
    most = _TILE if rows.real[positions].all() else _MIXED_TILE
    while len(positions):
        ahead = rows[positions[: most if most == _TILE else None]]
        firsts = np.sort(np.unique(np.column_stack([ahead.left, ahead.right]), return_index=True)[1]) // 2
        size = firsts[most] if len(firsts) > most else len(ahead)
        run = ahead[:size]
        support, local = np.unique(np.concatenate([run.left, run.right]), return_inverse=True)
        parts = local[:size], local[size:], run.step
        norms = _norms(rows.basis, run.parts, origin)
        plain = np.array_equal(run.left, support) and np.array_equal(run.right, support)
        yield _Tile(positions[:size], support, parts, norms, plain)
        positions = positions[size:]


def rough_seconds(query: VirtualRows, reference: VirtualRows) -> float:
    """Return about how long one core takes to search: products of the real rows involved, then a look at each pair."""
    real = math.prod(np.count_nonzero(np.bincount(np.r_[rows.left, rows.right])) for rows in (query, reference))
    return real * query.basis.shape[1] / _PRODUCTS_A_SECOND + len(query) * len(reference) / _PAIRS_A_SECOND


def search(
    query: VirtualRows, asking: Ints, reference: VirtualRows, among: Ints, found: Nearest, sign: float = 1.0
) -> None:
    """Add to `found` the best of the reference rows `among` for the query rows `asking`."""
    if not len(asking) or not len(among):
        return
    # Distances do not depend on the origin, but their float32 rounding does.
    origin = reference[among[:: len(among) // _AVERAGED + 1]].dense().mean(axis=0)
    sides = [list(_tiles(query, asking, origin)), list(_tiles(reference, among, origin))]
    # Interpolating is far cheaper along the rows of a product than along its columns.
    turned = bool(query.real[asking].all() and not reference.real[among].all())
    for rows in sides[turned]:
        features = _centred(query.basis, rows.support, origin)
        for columns in sides[not turned]:
            products = features @ _centred(query.basis, columns.support, origin).T
            _scan(products, rows, columns, sign, found, (not turned, turned))


def mutual_search(rows: VirtualRows, split: int, count: int) -> Nearest:
    """Return the best real rows across `split` for those on either side, or among them all if it is their end."""
    found, everyone = Nearest.empty(len(rows), count), np.arange(len(rows))
    origin = rows[:_TILE].dense().mean(axis=0)
    ours, theirs = (list(_tiles(rows, side, origin)) for side in np.split(everyone, [split]))
    for first in range(0, len(ours), _STRIP):
        strip = ours[first : first + _STRIP]
        features = _centred(rows.basis, np.concatenate([tile.support for tile in strip]), origin)
        for later, columns in enumerate(theirs or ours[first:]):
            tiles = strip if theirs else strip[: later + 1]
            products = features[: len(tiles) * _TILE] @ _centred(rows.basis, columns.support, origin).T
            for at, tile in enumerate(tiles):
                _scan(products[at * _TILE :][:_TILE], tile, columns, 1.0, found, (True, tile is not columns))
    return found
