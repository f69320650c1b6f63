"""Finding resized and recompressed copies of a picture from grey thumbnails.

Two thumbnails show one picture if they correlate and their fine detail does too. Correlation alone cannot tell a
retouched copy from another round lesion, and a dermoscope's black frame makes any two images correlate.
"""

import threading
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from twostage._runtime.arrays import Floats, Ints, Mask, Pixels
from twostage._runtime.machine import cores
from twostage._runtime.messages import log
from twostage._runtime.threads import own_threads

MIN_CORRELATION = 0.96
MIN_DETAIL_CORRELATION = 0.7
MIN_CONTRAST = 1.0
"""A thumbnail whose standard deviation is lower, in grey levels, is flat and matches nothing."""

_DETAIL_LIMIT = 8
_BLACK = 24
_FREQUENCIES = 8
_AXES = 31
_LEAF = 256
_BLOCK = 4096
_ROUNDING = 1e-4
_ROWS_IN_A_SECOND = 25_000

Report = Callable[[Ints, Ints], None]


def find_copies(thumbnails: Pixels, fresh: Mask, report: Report) -> None:
    """Report, a block at a time, the pairs of rows whose whole images or whose centre squares are the same picture.

    Only pairs with a `fresh` row in them are looked for.
    """
    if len(thumbnails) < 2 or not thumbnails.size or not fresh.any():
        return
    threads, turn = cores(), threading.Lock()
    share = 1 - (1 - fresh.mean()) ** 2
    if (seconds := (len(thumbnails) / _ROWS_IN_A_SECOND) ** 1.7 * share / threads) > 5:
        log.info(f"Looking for copies among {len(thumbnails):,} images, which takes roughly {seconds:.0f} s.")

    def search(tree: _Tree, leaf: int) -> None:
        grey = tree.grey
        for left, right in tree.candidates(leaf):
            # Few pairs share their detail, so that test goes first.
            same = _detail(grey[left]) @ _detail(grey[right]).T >= MIN_DETAIL_CORRELATION
            same &= left[:, None] != right
            if (hit := same.any(axis=0)).any():
                right = right[hit]
                i, j = np.nonzero(same[:, hit] & (_unit(grey[left]) @ _unit(grey[right]).T >= MIN_CORRELATION))
                with turn:
                    report(left[i], right[j])

    with own_threads(threads) as pool:
        for tree in pool.map(lambda grey: _Tree(grey, fresh), thumbnails.swapaxes(0, 1)):
            list(pool.map(partial(search, tree), range(tree.fresh_leaves)))


def _detail(grey: Pixels) -> Floats:
    """Return the Laplacians as unit rows: clipped, so that no one edge decides, and zero beside black."""
    levels = grey.astype(np.int16)
    around = levels[:, 2:, 1:-1] + levels[:, :-2, 1:-1] + levels[:, 1:-1, 2:] + levels[:, 1:-1, :-2]
    detail = (4 * levels[:, 1:-1, 1:-1] - around).clip(-_DETAIL_LIMIT, _DETAIL_LIMIT)
    lit = grey >= _BLACK
    lit = lit[:, 2:] & lit[:, 1:-1] & lit[:, :-2]
    detail *= lit[:, :, 2:] & lit[:, :, 1:-1] & lit[:, :, :-2]
    rows = detail.reshape(len(grey), -1).astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(min=1)[:, None]
    return rows


def _unit(grey: Pixels) -> Floats:
    """Return rows whose dot products are Pearson correlations; a flat thumbnail's is zero."""
    rows = grey.reshape(len(grey), -1).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    length = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    rows /= np.where(length < MIN_CONTRAST * grey.shape[1], np.inf, length)[:, None]
    return rows


def _sketch(grey: Pixels) -> tuple[Ints, Floats]:
    """Return the rows that are not flat, and short unit vectors whose dot products bound correlation from above.

    A vector holds the principal components of the lowest cosine frequencies, and the length of the rest:
    u·v <= Pu·Pv + |u − Pu| |v − Pv|.
    """
    side = grey.shape[1]
    waves = np.cos(np.outer(np.arange(side) + 0.5, np.arange(_FREQUENCIES)) * np.pi / side)
    waves /= np.linalg.norm(waves, axis=0)
    basis = np.kron(waves, waves)[:, 1:].astype(np.float32)
    blocks = (_unit(grey[start : start + _LEAF]) for start in range(0, len(grey), _LEAF))
    lows, kept = map(np.concatenate, zip(*((unit @ basis, unit.any(axis=1)) for unit in blocks), strict=True))
    lows = lows[kept]
    lows = lows @ np.linalg.eigh(lows.T @ lows)[1][:, -_AXES:]
    rest = np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", lows, lows), 0))
    return np.flatnonzero(kept), np.column_stack([lows, rest])


def _leaves(points: Floats, rows: Ints) -> list[Ints]:
    """Return the rows as the leaves of a k-d tree."""
    if len(rows) <= _LEAF:
        return [rows]
    widest = points[rows[:: len(rows) // _LEAF]].var(axis=0).argmax()
    halves = np.array_split(rows[points[rows, widest].argsort()], 2)
    return [leaf for half in halves for leaf in _leaves(points, half)]


class _Tree:
    """The leaves of a k-d tree over the fresh rows' sketches, and then those of one over the others."""

    def __init__(self, grey: Pixels, fresh: Mask) -> None:
        self.grey = grey
        self._rows, self._points = _sketch(grey)
        sides = (np.flatnonzero(side[self._rows]) for side in (fresh, ~fresh))
        new, old = (_leaves(self._points, side) if len(side) else [] for side in sides)
        self.fresh_leaves, self._leaves = len(new), new + old
        self._lows = np.array([self._points[leaf].min(axis=0) for leaf in self._leaves])
        self._highs = np.array([self._points[leaf].max(axis=0) for leaf in self._leaves])

    def candidates(self, at: int) -> Iterator[tuple[Ints, Ints]]:
        """Yield pairs of small sets of rows, which hold every well-correlated pair of a leaf with it or a later one."""
        leaf, lows, highs, bound = self._leaves[at], self._lows[at:], self._highs[at:], MIN_CORRELATION - _ROUNDING
        gaps = np.maximum(np.maximum(lows - highs[0], lows[0] - highs), 0)
        near = np.concatenate([self._leaves[at + i] for i in np.flatnonzero((gaps**2).sum(axis=1) <= 2 - 2 * bound)])
        own = self._points[leaf]
        for start in range(0, len(near), _BLOCK):
            others = near[start : start + _BLOCK]
            scores = own @ self._points[others].T
            if start == 0:
                np.fill_diagonal(scores, 0)
            if (hit := scores.max(axis=0) >= bound).any():
                yield self._rows[leaf[scores[:, hit].max(axis=1) >= bound]], self._rows[others[hit]]
