"""Where in an image a model's evidence for a class lies, found by covering each part in turn (Zeiler and Fergus 2014).

A class activation map would take one pass, but on real images it pointed at what the model used far less often.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from twostage._runtime.arrays import Floats, Images, Pixels
from twostage.formats.model import Model

CELLS = 7
"""A map has this many cells a side. A cover hides two by two of them."""


def _plain(pixels: Pixels) -> Pixels:
    """Return the cell nearest to the median colour, mirrored over the image. Flat paint would lack its grain."""
    side = len(pixels) // CELLS
    starts = product(range(0, side * CELLS, side), repeat=2)
    cells = np.array([pixels[top : top + side, left : left + side] for top, left in starts])
    nearest = cells[np.abs(cells - np.median(pixels, axis=(0, 1))).mean(axis=(1, 2, 3)).argmin()]
    return np.pad(nearest, [(0, len(pixels) - side)] * 2 + [(0, 0)], "symmetric")


def _covered(pixels: Pixels) -> list[Pixels]:
    """Return the image with each square made plain in turn. The edges are soft, so they add no feature."""
    positions = (np.arange(len(pixels)) + 0.5) * CELLS / len(pixels)
    bands = np.clip((1 - np.abs(positions - np.arange(1, CELLS)[:, None])) * 3 + 0.5, 0, 1).astype(np.float32)
    bands[0, positions < 1] = bands[-1, positions > CELLS - 1] = 1
    change = _plain(pixels).astype(np.float32) - pixels
    masks = (np.outer(rows, columns)[..., None] for rows, columns in product(bands, bands))
    return [(pixels + change * mask).round().astype(np.uint8) for mask in masks]


def evidence_map(
    model: Model, embed: Callable[[Images], Floats], pixels: Pixels, features: Floats, label: int
) -> Floats:
    """Return how far the probability of a class falls when each cell is hidden, as a mean over the covers that hide it.

    `features` are the image's own, (views, width). Only the first view is covered, and the others change as it does.
    """
    changes = embed(_covered(pixels)) - features[0]
    versions = np.concatenate([features[None], features + changes[:, None]]).astype(np.float64)
    # From the other classes' own probabilities, which still move where this one's has rounded to 1.
    doubts = np.delete(model.trace(versions).probabilities, label, axis=1).sum(axis=1)
    hidden_by = np.eye(CELLS, CELLS - 1) + np.eye(CELLS, CELLS - 1, -1)
    hidden_by /= hidden_by.sum(axis=1, keepdims=True)
    return (hidden_by @ (doubts[1:] - doubts[0]).reshape(CELLS - 1, -1) @ hidden_by.T).astype(np.float32)
