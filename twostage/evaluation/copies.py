"""Counting each picture once, however many copies of it there are. Scores do so through `Predictions.weights`."""

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints
from twostage.data.duplicates.sets import first_of_each
from twostage.data.records import Dataset


def has_copies(pictures: Ints) -> bool:
    return bool(np.bincount(pictures).max(initial=0) > 1)


def picture_counts(dataset: Dataset, pictures: Ints) -> Ints:
    """Return the number of distinct pictures of each class."""
    labelled = dataset.labels >= 0
    return np.bincount(dataset.labels[labelled][first_of_each(pictures[labelled])], minlength=len(dataset.classes))


def weighted_counts(cells: Ints, weights: Floats, size: int) -> Array:
    """Return the weight in each cell: as integers, unless the copies of some picture fall in different cells."""
    counts = np.bincount(cells, weights, size).round(6)
    return counts if (counts % 1).any() else counts.astype(np.int64)
