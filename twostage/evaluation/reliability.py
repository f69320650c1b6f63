"""The bins of confidence that the expected calibration error and the reliability plot share."""

import numpy as np

from twostage._runtime.arrays import Floats, Ints

BINS = 10


def confidence_bins(scores: Floats) -> tuple[Floats, Ints]:
    """Return each row's top score, and which of the equal bins from 0 to 1 it falls in."""
    confidence = scores.max(axis=1).astype(np.float64)
    return confidence, np.minimum((confidence * BINS).astype(np.int64), BINS - 1)
