"""Where the lesion is, as a weight for each position, and statistics of a feature map under those weights.

It is built of Keras's own operations, so it runs inside the network on every engine and in exported files.
Nothing in it is learned, and it turns and flips with the image.
"""

from typing import Any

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
_SPREAD = 0.25


def _total(values: Any) -> Any:
    return ops.sum(values, axis=(1, 2), keepdims=True)


def _mean(values: Any, weights: Any) -> Any:
    return _total(values * weights) / _total(weights)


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


def lesion_weights(pixels: Any) -> Any:
    """Return (N, 32, 32, 1) weights: each cell's distance from the skin's colour, times a Gaussian on the lesion.

    The Gaussian starts at the middle of the image, and finds the lesion by mean shift.
    """
    colours = ops.average_pool(pixels, pixels.shape[1] // _GRID) / 255
    unframed = _unframed(colours)
    squared = ops.sum(ops.square(colours - _skin(colours, unframed)), axis=3, keepdims=True) + 1e-6
    row = column = 0 * _total(squared)
    for spread in _SEARCH_SPREADS:
        pull = squared * unframed * _gaussian(spread, row, column)
        row, column = _total(pull * _ROWS) / _total(pull), _total(pull * _COLUMNS) / _total(pull)
    return ops.sqrt(squared) * unframed * _gaussian(_SPREAD, row, column)


def _overlaps(side: int) -> Floats:
    """Return how much of each cell of the grid lies in each of `side` equal bands."""
    cells, bands = np.arange(_GRID + 1)[:, None] / _GRID, np.arange(side + 1) / side
    return (np.minimum(cells[1:], bands[1:]) - np.maximum(cells[:-1], bands[:-1])).clip(0).astype(np.float32)


class LesionPooling:
    """Pools the feature maps of one batch of float32 pixels."""

    def __init__(self, pixels: Any) -> None:
        self._weights = ops.reshape(lesion_weights(pixels), (-1, _GRID, _GRID))
        self._shares: dict[int, Any] = {}

    def _shares_of(self, positions: int) -> Any:
        if positions not in self._shares:
            overlaps, weights = _overlaps(round(positions**0.5)), self._weights
            for _ in range(2):
                weights = ops.transpose(ops.matmul(weights, overlaps), (0, 2, 1))
            self._shares[positions] = ops.reshape(weights / _total(weights), (-1, 1, positions))
        return self._shares[positions]

    def __call__(self, x: Any, *, deviation: bool = False) -> list[Any]:
        """Return each channel's weighted mean over a square map or its tokens, and its deviation if that is asked."""
        channels = x.shape[-1]
        x = ops.reshape(ops.cast(x, "float32"), (-1, int(np.prod(x.shape[1:-1])), channels))
        shares = self._shares_of(x.shape[1])
        statistics = [mean := ops.matmul(shares, x)]
        if deviation:
            statistics.append(ops.sqrt(ops.matmul(shares, ops.square(x - mean)) + 1e-8))
        return [ops.reshape(statistic, (-1, channels)) for statistic in statistics]
