"""Random turns, flips, crops and colour changes.

The host draws a few numbers for each image, and the device applies them. They depend only on the seed and the epoch,
so a resumed run repeats an unbroken one under any backend.
"""

from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.backbones.layers import keras
from twostage.data.views import VIEWS

_VIEWS = np.array([view[1:] for view in VIEWS], int)
_SMALLEST_AREA = 0.35
_LUMA = np.array([0.299, 0.587, 0.114])
_MID_GREY = 150


def draw(views: Ints, size: int, random: np.random.Generator | None) -> tuple[Floats, Floats]:
    """Return each image's geometry (transpose, first row and column, their steps) and (4, 3) colour map.

    Without `random`, they give exactly the numbered views.
    """
    count = len(views)
    spans, corners, colour = np.ones((count, 2)), np.zeros((count, 2)), np.tile(np.eye(4, 3), (count, 1, 1))
    if random:
        views = random.integers(len(_VIEWS), size=count)
        stretch = np.exp(random.uniform(-0.15, 0.15, (count, 1)) * [1, -1])
        spans = np.minimum(np.sqrt(random.uniform(_SMALLEST_AREA, 1, (count, 1))) * stretch, 1)
        corners = random.random((count, 2)) * (1 - spans)
        saturation, contrast, brightness = random.uniform(0.8, 1.2, (3, count, 1, 1))
        gains = brightness * random.uniform(0.95, 1.05, (count, 1, 3))
        colour[:, :3] = (saturation * np.eye(3) + (1 - saturation) * _LUMA[:, None]) * contrast * gains
        colour[:, 3:] = (1 - contrast) * _MID_GREY * gains
    transposed, backwards = _VIEWS[views, :1], _VIEWS[views, 1:]
    geometry = np.hstack([transposed, (corners + backwards * spans) * (size - 1), spans * (1 - 2 * backwards)])
    return geometry.astype(np.float32), colour.astype(np.float32)


class Augment(keras.layers.Layer):
    """Applies what `draw` returned, and gives images of `size`. Bilinear sampling is two matrix products."""

    def __init__(self, size: int, **options: Any) -> None:
        super().__init__(**options)
        self._size = size

    def call(self, pixels: Any, geometry: Any, colour: Any) -> Any:
        ops = keras.ops
        images = ops.where(geometry[:, 0, None, None, None] > 0, ops.transpose(pixels, (0, 2, 1, 3)), pixels)
        grid = ops.arange(pixels.shape[1], dtype="float32")
        steps = np.linspace(0, pixels.shape[1] - 1, self._size, dtype=np.float32)
        places = geometry[:, 1:3, None] + geometry[:, 3:5, None] * steps
        taps = ops.relu(1 - ops.abs(places[..., None] - grid))
        planes = ops.transpose(ops.cast(images, "float32"), (0, 3, 1, 2))
        planes = ops.einsum("bciw,bjw->bcij", ops.einsum("bih,bchw->bciw", taps[:, 0], planes), taps[:, 1])
        mixed = ops.einsum("bcij,bcd->bijd", planes, colour[:, :3])
        return ops.clip(mixed + colour[:, 3, None, None], 0, 255)
