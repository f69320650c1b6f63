"""Batches of one size, so that a GPU compiles once and an image's features do not depend on its neighbours."""

from collections.abc import Iterator

import numpy as np

from twostage._runtime.arrays import Images, Pixels


def full_batches(pixels: Images, size: int) -> Iterator[Pixels]:
    """Yield `size` images at a time. The last batch is filled up with black ones."""
    for start in range(0, len(pixels), size):
        batch = np.asarray(pixels[start : start + size])
        if len(batch) < size:
            batch = np.concatenate([batch, np.zeros((size - len(batch), *batch.shape[1:]), np.uint8)])
        yield batch
