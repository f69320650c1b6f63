"""Names for the kinds of array that pass between modules."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Pixels: TypeAlias = NDArray[np.uint8]
Images: TypeAlias = Pixels | Sequence[Pixels]
Strings: TypeAlias = NDArray[np.object_]


def strings(values: Iterable[str]) -> Strings:
    """Return the values as an array of Python strings, so that one long value does not widen every row."""
    return np.fromiter(values, dtype=object)
