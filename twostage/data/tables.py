"""A table as named columns of text."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from twostage._runtime.arrays import Ints, Strings
from twostage.data.names import column_key

CellTest = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    """Columns of stripped text. A column without a heading is called `column N`."""

    name: str
    columns: dict[str, Strings]

    def find(self, wanted: str) -> str | None:
        """Return the column of that name, ignoring case and punctuation if none has it exactly."""
        if wanted in self.columns:
            return wanted
        return next((name for name in self.columns if column_key(name) == column_key(wanted)), None)

    def find_several(self, wanted: str | None) -> list[str]:
        """Return the column of that name, or the columns of a list such as "A,B". If any is absent, return none."""
        if not wanted or wanted in self.columns:
            return [wanted] if wanted else []
        found = [self.find(name) for name in wanted.split(",")]
        return list(filter(None, found if all(found) else [self.find(wanted)]))

    def take(self, rows: Ints) -> Table:
        """Return the given rows."""
        return Table(self.name, {name: values[rows] for name, values in self.columns.items()})


def unnamed(name: str) -> bool:
    """Tell whether a column had no heading, here or when pandas read it."""
    return bool(re.fullmatch(r"column \d+|Unnamed: [\d.]+", name))
