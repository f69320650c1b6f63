"""What an image file tells of the camera, clinic or program that it came from, and not of the lesion."""

import zlib
from functools import cache

import numpy as np
from PIL import Image

from twostage._runtime.arrays import Array, Ints, Pixels

CORNERS, SIDES = slice(0, 4), slice(4, 8)
"""The eight patches of the border."""

ACQUISITION = np.dtype(
    [
        ("width", "<u2"),
        ("height", "<u2"),
        ("jpeg_tables", "<u4"),  # A checksum of the quantisation tables. It is 0 for other formats, as is the quality.
        ("jpeg_quality", "u1"),
        ("border_colours", "u1", (8, 3)),  # Each patch's mean.
        ("border_contrasts", "u1", (8,)),  # Each patch's range of green.
    ]
)

_TABLE_SUM_AT_QUALITY_50 = 3688


@cache
def _border_points(side: int) -> Ints:
    """Return (36, 8) positions among a square's pixels: for each patch, points in the outer 4% of the square."""
    corner = np.meshgrid(np.linspace(0, 0.04, 6), np.linspace(0, 0.04, 6))
    middle = np.meshgrid(np.linspace(0, 0.04, 3), np.linspace(0.2, 0.8, 12))
    patches = []
    for patch in (corner, middle):
        y, x = ((values.ravel() * (side - 1)).round().astype(np.intp) for values in patch)
        for _ in range(4):
            patches.append(y * side + x)
            y, x = x, side - 1 - y
    return np.stack(patches, axis=1)


def _jpeg_settings(source: Image.Image) -> tuple[int, int]:
    """Return a checksum of the tables, and the quality at which libjpeg compresses about as much."""
    tables = list(getattr(source, "quantization", {}).values())
    if not tables:
        return 0, 0
    percent = 100 * sum(tables[0]) / _TABLE_SUM_AT_QUALITY_50
    quality = 100 - percent / 2 if percent <= 100 else 5000 / percent
    return zlib.crc32(np.array(tables, "<u2").tobytes()), max(round(quality), 1)


def acquisition_of(source: Image.Image, size: tuple[int, int], pixels: Pixels) -> Array:
    """Return the record of an opened file, given its full size and its pixels as a backbone sees them."""
    points = pixels.reshape(-1, 3).take(_border_points(len(pixels)), axis=0)
    colours, green = points.sum(axis=0, dtype=np.uint16) // len(points), points[..., 1]
    return np.array((*size, *_jpeg_settings(source), colours, green.max(axis=0) - green.min(axis=0)), ACQUISITION)
