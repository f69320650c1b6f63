"""Where the lesion is, as a weight for each position, and statistics of a feature map under those weights.

It is built of Keras's own operations, so it runs inside the network on every engine and in exported files.
Nothing in it is learned, and it turns and flips with the image.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.backbones.layers import keras

ops = keras.ops

_GRID = 32
_PLACES = (np.arange(_GRID, dtype=np.float32) + 0.5) / _GRID - 0.5
_ROWS, _COLUMNS = _PLACES[None, :, None, None], _PLACES[None, None, :, None]
_BLACK, _WHITE = (0.25, 0.15), (0.94, 0.97)
"""The brightnesses at which a cell starts to count as black or as white, and at which it counts in full."""
_SEARCH_SPREADS = 0.35, 0.25, 0.25
_SPREAD = 0.2


def _total(values: Any) -> Any:
    return ops.sum(values, axis=(1, 2), keepdims=True)


def _mean(values: Any, weights: Any) -> Any:
    return _total(weights * values) / _total(weights)


def _gaussian(spread: float, row: Any, column: Any) -> Any:
    return ops.exp((ops.square(row - _ROWS) + ops.square(column - _COLUMNS)) / (-2 * spread**2))


def _ramp(values: Any, start: float, end: float) -> Any:
    return ops.clip((values - start) / (end - start), 0, 1)


def _unframed(colours: Any) -> Any:
    """Return about 0 on a frame and beside it, and 1 elsewhere.

    A frame is black or white all the way to an edge of the image, so the black middle of a lesion is none.
    """
    black = _ramp(ops.max(colours, axis=3, keepdims=True), *_BLACK)
    coloured = 1 - ops.maximum(black, _ramp(ops.min(colours, axis=3, keepdims=True), *_WHITE))
    inside: Any = 1.0
    for axis in (1, 2):
        before = ops.cumsum(coloured, axis)
        after = ops.sum(coloured, axis, keepdims=True) - before + coloured
        inside = ops.minimum(ops.minimum(before, after), inside)
    return 1.001 - ops.max_pool(1 - inside, 5, 1, "same")


def _skin(colours: Any, unframed: Any) -> Any:
    """Return the mean colour of the brighter half of the image's outskirts."""
    outskirts = unframed * ((1 - np.exp(-(_ROWS**2 + _COLUMNS**2) / (2 * 0.3**2))) ** 2)
    is_brighter = ops.sigmoid(ops.mean(colours - _mean(colours, outskirts), axis=3, keepdims=True) / 0.03)
    return _mean(colours, outskirts * is_brighter)


def position_weights(pixels: Any) -> Any:
    """Return (N, 2, 32, 32) weights: of the lesion, and of all that is not frame.

    The lesion's is the root of a cell's distance from the skin's colour, times a Gaussian. Mean shift finds the middle
    of that distance. Photographers aim at the lesion, so the Gaussian lies halfway from there to the image's middle.
    """
    cell = pixels.shape[1] // _GRID
    colours = ops.average_pool(ops.cast(pixels, "float32"), cell, strides=cell) / 255  # JAX fails without the strides.
    unframed = _unframed(colours)
    squared = ops.sum(ops.square(colours - _skin(colours, unframed)), axis=3, keepdims=True) + 1e-6
    row = column = 0 * _total(squared)
    for spread in _SEARCH_SPREADS:
        pull = squared * unframed * _gaussian(spread, row, column)
        row, column = _mean(_ROWS, pull), _mean(_COLUMNS, pull)
    lesion = ops.sqrt(ops.sqrt(squared)) * unframed * _gaussian(_SPREAD, row / 2, column / 2)
    return ops.transpose(ops.concatenate([lesion, unframed], axis=3), (0, 3, 1, 2))


def _overlaps(side: int) -> Floats:
    """Return how much of each cell of the grid lies in each of `side` equal bands."""
    cells, bands = np.arange(_GRID + 1)[:, None] / _GRID, np.arange(side + 1) / side
    return (np.minimum(cells[1:], bands[1:]) - np.maximum(cells[:-1], bands[:-1])).clip(0).astype(np.float32)


class Statistics(NamedTuple):
    """Each channel of a feature map, pooled."""

    mean: Any
    deviation: Any
    """Both are over the lesion."""
    contrast: Any
    """The mean over the lesion, less the mean over all but the frame."""


class LesionPooling:
    """Pools the feature maps of one batch of pixels. It adds nothing to a network that does not call it."""

    def __init__(self, pixels: Any) -> None:
        self._pixels, self._shares = pixels, dict[int, Any]()

    @cached_property
    def _weights(self) -> Any:
        return position_weights(self._pixels)

    def _shares_of(self, positions: int) -> Any:
        """Return the (N, 2, positions) weights of a square map, which sum to one."""
        if positions not in self._shares:
            overlaps, weights = _overlaps(round(positions**0.5)), self._weights
            for _ in range(2):
                weights = ops.swapaxes(ops.matmul(weights, overlaps), 2, 3)
            weights = ops.reshape(weights, (-1, 2, positions))
            self._shares[positions] = weights / ops.sum(weights, axis=2, keepdims=True)
        return self._shares[positions]

    def __call__(self, x: Any) -> Statistics:
        """Pool a square map, or its tokens row by row."""
        x = ops.reshape(ops.cast(x, "float32"), (-1, int(np.prod(x.shape[1:-1])), x.shape[-1]))
        shares = self._shares_of(x.shape[1])
        means = ops.matmul(shares, x)
        variance = ops.matmul(shares[:, :1], ops.square(x - means[:, :1]))
        return Statistics(means[:, 0], ops.sqrt(variance[:, 0] + 1e-8), means[:, 0] - means[:, 1])
