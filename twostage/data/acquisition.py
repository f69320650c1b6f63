"""What an image file tells of the camera, clinic or program that it came from, and not of the lesion."""

import numpy as np
from PIL import Image

from twostage._runtime.arrays import Array, Pixels

ACQUISITION = np.dtype([("width", "<u2"), ("height", "<u2")])


def acquisition_of(source: Image.Image, size: tuple[int, int], pixels: Pixels) -> Array:
    """Return the record of an opened file, given its full size and its pixels as a backbone sees them."""
    return np.array(size, ACQUISITION)
