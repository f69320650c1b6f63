"""The eight views of a square image: its quarter turns, and those of its mirror image."""

from typing import Any, NamedTuple

import numpy as np


class View(NamedTuple):
    """A view transposes the image or not, and then reverses its rows, its columns, both or neither."""

    name: str
    transposed: bool
    rows_reversed: bool
    columns_reversed: bool

    def of(self, image: Any, xp: Any = np) -> Any:
        """Return this view of (..., height, width, channels) pixels, in the array library `xp`."""
        if self.transposed:
            image = xp.swapaxes(image, -3, -2)
        for axis, is_reversed in ((-3, self.rows_reversed), (-2, self.columns_reversed)):
            if is_reversed:
                image = xp.flip(image, axis)
        return image


VIEWS = (
    View("as it is", False, False, False),
    View("90°", True, True, False),
    View("180°", False, True, True),
    View("270°", True, False, True),
    View("vertical flip", False, True, False),
    View("vertical flip and 90°", True, True, True),
    View("vertical flip and 180°", False, False, True),
    View("vertical flip and 270°", True, False, False),
)
"""In the order that caches store them. Turns are anticlockwise."""
VIEW_COUNTS = 1, 2, 4, 8


def views(image: Any, count: int, xp: Any = np) -> list[Any]:
    """Return the first `count` views of an image."""
    return [view.of(image, xp) for view in VIEWS[:count]]
