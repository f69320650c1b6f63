"""An image beside a map of its evidence, as one picture."""

import io

import numpy as np
from PIL import Image

from twostage._runtime.arrays import Floats, Pixels

# Okabe and Ito's orange and blue, which every kind of colour vision tells apart.
_FOR, _AGAINST = np.array([255, 140, 0]), np.array([0, 114, 178])
_MOST_COLOUR = 0.8
_GAP = 4


def enlarged(evidence: Floats, size: int) -> Floats:
    """Return the map as it is drawn: one value for each pixel, scaled so that the strongest is 1 or −1."""
    heat = np.asarray(Image.fromarray(evidence).resize((size, size), Image.Resampling.BICUBIC))
    return heat / (np.abs(heat).max() or 1)


def heatmap_png(pixels: Pixels, evidence: Floats) -> bytes:
    """Return the image and, to its right, a grey copy that is orange where it speaks for the class and blue against."""
    heat = enlarged(evidence, len(pixels))[..., None]
    grey = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    share = _MOST_COLOUR * np.abs(heat)
    coloured = grey * (1 - share) + np.where(heat > 0, _FOR, _AGAINST) * share
    both = np.hstack([pixels, np.full((len(pixels), _GAP, 3), 255), coloured.round()]).astype(np.uint8)
    Image.fromarray(both).save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()
