"""Names for the kinds of array that pass between modules."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]
type Pixels = NDArray[np.uint8]
type Images = Pixels | Sequence[Pixels]
type Strings = NDArray[np.object_]


def strings(values: Iterable[str]) -> Strings:
    """Return the values as an array of Python strings, so that one long value does not widen every row."""
    return np.fromiter(values, dtype=object)
