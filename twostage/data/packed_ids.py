"""How the one text column `links` holds several kinds of id for a row.

Entries are divided by U+001E. Each is a kind, U+001F and a value, or the bare value of the user's group column.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from twostage._runtime.arrays import Strings, strings

GROUP_COLUMN = ""
"""The kind of a bare value."""
PAIR = "duplicate pair"
"""The kind whose values name other files of the same picture, divided by `PAIR_SEPARATOR`."""
PAIR_SEPARATOR = "|"

_BETWEEN, _WITHIN = "\x1e", "\x1f"


def pack(kinds: Mapping[str, Strings], count: int) -> Strings:
    """Return one text for each of `count` rows."""
    packed = np.full(count, "", dtype=object)
    for kind, values in sorted(kinds.items()):
        start, rows = kind + _WITHIN if kind else "", np.flatnonzero(values != "")
        entries = strings(start + value.replace(_BETWEEN, " ").replace(_WITHIN, " ") for value in values[rows])
        packed[rows] = np.where(packed[rows] == "", entries, packed[rows] + _BETWEEN + entries)
    return packed


def unpack(packed: Strings) -> dict[str, Strings]:
    """Return a column for each kind of id that occurs."""
    kinds: dict[str, Strings] = defaultdict(lambda: np.full(len(packed), "", dtype=object))
    for row in np.flatnonzero(packed != "").tolist():
        for entry in packed[row].split(_BETWEEN):
            kind, _, value = entry.rpartition(_WITHIN)
            kinds[kind][row] = value
    return dict(sorted(kinds.items()))
