from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def draw():
    """A function that saves a picture of blotches. Those with one seed are copies, whatever their size."""

    def save(path, seed, side=96):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        blotches = np.random.default_rng(seed).integers(30, 256, (12, 12, 3), np.uint8)
        Image.fromarray(blotches).resize((side, side), Image.BICUBIC).save(path)

    return save
