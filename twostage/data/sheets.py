"""The cells of a worksheet as text, with merged cells filled down."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from openpyxl.utils.cell import column_index_from_string

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):([A-Z]+)(\d+)["']""")
_BLOCK = 1 << 20
_LONGEST_TAG = 100


def sheet_text(sheet: Any, is_heading: Callable[[str], bool]) -> Iterator[list[str]]:
    """Yield the rows of a sheet that openpyxl has opened read-only.

    A cell merged over several rows stands in each, unless it is a heading. It is not repeated sideways.
    """
    starts = _merged_ranges(sheet)
    carried: dict[int, tuple[str, int]] = {}
    for line, cells in enumerate(sheet.values, 1):
        row = ["" if cell is None else str(cell) for cell in cells]
        carried = {column: (text, last) for column, (text, last) in carried.items() if line <= last}
        if any(row):
            for column, (text, _) in carried.items():
                row += [""] * (column + 1 - len(row))
                row[column] = text
        for left, right, last in starts.get(line, ()):
            row += [""] * (right - len(row))
            if not is_heading(row[left - 1]):
                carried[left - 1] = row[left - 1], last
        yield row


def _merged_ranges(sheet: Any) -> dict[int, set[tuple[int, int, int]]]:
    """Return the first column, last column and last row of each merged range, by its first row. All count from 1."""
    starts = defaultdict(set)
    # openpyxl tells of merged cells only if it holds the whole sheet in memory, at hundreds of bytes a cell.
    with sheet._get_source() as source:
        text = b""
        while block := source.read(_BLOCK):
            text = text[-_LONGEST_TAG:] + block
            for left, first, right, last in _MERGED.findall(text) if b"mergeCell" in text else ():
                starts[int(first)].add((_column(left), _column(right), int(last)))
    return starts


def _column(letters: bytes) -> int:
    return int(column_index_from_string(letters.decode()))
