"""Disjoint sets of rows, kept as an array that holds the first row of each row's set."""

import numpy as np

from twostage._runtime.arrays import Ints


def distinct(numbers: Ints) -> tuple[Ints, Ints]:
    """Return the first row of each distinct number, least number first, and each row's place among those."""
    _, first, places = np.unique(numbers, return_index=True, return_inverse=True)
    return first, places


def first_rows(numbers: Ints) -> Ints:
    """Return for each row the first row with its number."""
    first, places = distinct(numbers)
    return first[places]


def first_of_each(numbers: Ints) -> Ints:
    """Return the first row of each distinct number, in the order of the rows."""
    return np.sort(distinct(numbers)[0])


def join(roots: Ints, left: Ints, right: Ints) -> None:
    """Merge the sets of each pair of rows, in place."""
    while (apart := roots[left] != roots[right]).any():
        left, right = roots[left[apart]], roots[right[apart]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := roots[roots], roots):
            roots[:] = above
