"""Reading CSV, TSV and xlsx files, as people save them, into named columns of text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data.names import column_key, number, shape, stem
from twostage.errors import TwostageError

MAX_BYTES = 2_000_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 20_000

_HEAD = 50
_CHUNK_CELLS = 100_000
_MAX_LINE = 1_000_000

Row = Sequence[str]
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


def read_table(path: StrPath, *, is_heading: CellTest, is_id: CellTest) -> Table:
    """Return a whole table. The two tests recognise a column's name and an image's id, to find the header by."""
    pieces: dict[str, list[Strings]] = {}
    cells = 0
    for chunk in read_chunks(path, is_heading=is_heading, is_id=is_id):
        for name, values in chunk.columns.items():
            pieces.setdefault(name, []).append(values)
            cells += len(values)
        if cells > MAX_CELLS:
            raise TwostageError(f"{path} is over the limit of {MAX_CELLS:,} cells. Remove the columns you do not need.")
    columns = {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}
    return Table(str(path), {name: values for name, values in columns.items() if any(values) or not unnamed(name)})


def read_chunks(path: StrPath, *, is_heading: CellTest, is_id: CellTest) -> Iterator[Table]:
    """Yield a table some rows at a time, without its title, empty rows and repeats of the header."""
    rows = ((line, row) for line, row in enumerate(_rows(Path(path), is_heading), 1) if "".join(row).strip())
    head = [(line, [cell.strip() for cell in row]) for line, row in islice(rows, _HEAD)]
    start, header = _find_header([row for _, row in head], is_heading, is_id) if head else (0, [])
    if all(row == header for _, row in head[start:]):
        raise TwostageError(f"{path} has no rows of data. Check that it is the right file.")
    if len(header) > MAX_COLUMNS:
        raise TwostageError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Give it one row per image.")
    names = _column_names(header)
    body = (_fitted(row, len(names), path, line) for line, row in chain(head[start:], rows) if row != header)
    while chunk := list(islice(body, _CHUNK_CELLS // len(names))):
        yield Table(str(path), dict(zip(names, map(_column, zip(*chunk, strict=True)), strict=True)))


def unnamed(name: str) -> bool:
    """Tell whether a column had no heading, here or when pandas read it."""
    return bool(re.fullmatch(r"column \d+|Unnamed: [\d.]+", name))


def _column(cells: Row) -> Strings:
    """Return the cells stripped, with equal ones sharing their memory."""
    distinct = set(cells)
    return strings(map(dict(zip(distinct, map(str.strip, distinct), strict=True)).__getitem__, cells))


def _fitted(row: Row, width: int, path: StrPath, line: int) -> Row:
    if len(row) == width:
        return row
    if "".join(row[width:]).strip():
        raise TwostageError(
            f'{path}, row {line} ("{row[0][:40]}"): {len(row)} cells where the table has {width} columns. '
            "Put quotes around values that hold the separator."
        )
    return [*row, *[""] * width][:width]


def _column_names(header: Row) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {position}"
        while seen[name]:
            name += f" ({position})"
        seen[name] += 1
        names.append(name)
    return names


def _find_header(head: list[list[str]], is_heading: CellTest, is_id: CellTest) -> tuple[int, list[str]]:
    """Return where the data starts among the first rows, and the header, which is blank where there is none."""
    filled = [sum(map(bool, row)) for row in head]
    # A title may hold a word such as "Name" too, so the header is the fullest row with the most such words.
    known = {}
    for at, row in enumerate(head):
        others = [other for other in head if other != row]
        headings = [
            cell
            for position, cell in enumerate(row)
            if is_heading(cell) and not any(other[position : position + 1] == [cell] for other in others)
        ]
        # Classes and features may be headed by numbers that are also the names of files.
        names_image = is_id(row[0]) or any(is_id(cell) and not cell.isdigit() for cell in row)
        if headings and not names_image and not any(map(_is_fraction, row)):
            known[at] = filled[at], len(headings)
        elif any(map(is_id, row)) and filled[at] > 1:
            break
    if known and filled[best := max(known, key=known.__getitem__)] >= min(2, max(filled)) - (not head[best][0]):
        return best + 1, head[best]
    least = max(min(2, max(filled)), sorted(filled)[len(filled) // 2] // 2)
    rows = [at for at, row in enumerate(head) if filled[at] >= least or is_id(row[0])]
    data = next((at for at in rows if _looks_like_data(head[at], head[at + 1 :], is_id)), rows[0] + 1)
    if data == rows[0]:
        return data, [""] * max(map(len, head[data:]))
    best = max(reversed(range(data)), key=filled.__getitem__)
    return best + 1, head[best]


def _is_fraction(cell: str) -> bool:
    return not cell.isalnum() and number(cell) is not None


def _looks_like_data(row: Row, below: list[list[str]], is_id: CellTest) -> bool:
    cells = [cell for cell in row if cell]
    numbers = [cell for cell in cells if number(cell) is not None]
    # pandas heads an array's columns 0, 1, 2 and so on.
    counted = len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]
    if counted and len(numbers) > 2:
        return False
    if len(numbers) == len(cells) or any(is_id(cell) or stem(cell) != cell for cell in cells):
        return True
    columns = zip_longest(*below[:5], fillvalue="")
    return any(
        cell and not (counted and cell in numbers) and shape(cell) in map(shape, column)
        for cell, column in zip(row, columns, strict=False)
    )


def _rows(path: Path, is_heading: CellTest) -> Iterator[Row]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TwostageError(f"{path} is over the limit of {MAX_BYTES // 10**9} GB for a table. Make it smaller.")
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        yield from _sheet_rows(path, is_heading) if is_workbook else _text_rows(path)
    except OSError as error:
        raise TwostageError(f"cannot read the table {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise TwostageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from error


def _text_rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = iter(lambda: file.readline(_MAX_LINE), "")
        head = list(islice(lines, _HEAD))
        if any("\0" in line or len(line) == _MAX_LINE for line in head):
            raise TwostageError(f'{path} is not a table of UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.')
        try:
            # On a tie the comma loses, because it may be a decimal mark.
            separator = max("\t;|,", key=lambda separator: _agreement(head, separator))
            reader = csv.reader(chain(head, lines), delimiter=separator, skipinitialspace=True, strict=True)
            yield from reader
        except csv.Error as error:
            raise TwostageError(f"{path} is not valid CSV: {error}. Look for a stray quotation mark.") from error


def _agreement(lines: list[str], separator: str) -> int:
    """Return how many of the lines the separator splits."""
    return sum(len(row) > 1 for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _sheet_rows(path: Path, is_heading: CellTest) -> Iterator[Row]:
    import openpyxl

    from twostage.data.sheets import sheet_text

    with path.open("rb") as file:
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
            sheets = [
                sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and any(map(any, sheet.values))
            ]
            if len(sheets) > 1:
                log.warning(f'{path} has {len(sheets)} sheets; only the first, "{sheets[0].title}", is read.')
            if sheets:
                yield from sheet_text(sheets[0], is_heading)
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
            raise TwostageError(f"{path} is not a readable workbook ({error}). Save it again, or as CSV.") from error
