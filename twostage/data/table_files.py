"""Reading tables, as people save them, into named columns of text."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data import archives
from twostage.data.headers import find_header
from twostage.data.tables import CellTest, Table, unnamed
from twostage.data.typed_tables import json_rows, open_parquet, parquet_rows
from twostage.errors import TwostageError

MAX_BYTES = 2_000_000_000
MAX_CELLS = 50_000_000
MAX_COLUMNS = 20_000

_HEAD = 50
_CHUNK_CELLS, _LEAST_ROWS = 100_000, 100
_MAX_LINE, _START_OF_LINE = 1_000_000, 2000
_TOTALS = {"total", "totals", "grand total", "sum"}
_JSON, _WORKBOOKS = (".jsonl", ".ndjson", ".json"), (".xlsx", ".xlsm")

Row = Sequence[str]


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
    """Yield a table some rows at a time, without its title, empty rows, totals and repeats of the header."""
    rows = ((line, row) for line, row in enumerate(_rows(Path(path), is_heading), 1) if "".join(row).strip())
    head = [(line, [cell.strip() for cell in row]) for line, row in islice(rows, _HEAD)]
    if head and Path(path).suffix.lower() in (*_JSON, ".parquet"):
        start, header = 1, head[0][1]
    else:
        start, header = find_header([row for _, row in head], is_heading, is_id) if head else (0, [])
    if all(row == header for _, row in head[start:]):
        raise TwostageError(f"{path} has no rows of data. Check that it is the right file.")
    if len(header) > MAX_COLUMNS:
        raise TwostageError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Give it one row per image.")
    names = _column_names(header)
    data = ((line, row) for line, row in chain(head[start:], rows) if row != header and not _is_total(row, path, is_id))
    body = (_fitted(row, len(names), path, line) for line, row in data)
    while chunk := list(islice(body, max(_CHUNK_CELLS // len(names), _LEAST_ROWS))):
        yield Table(str(path), dict(zip(names, map(_column, zip(*chunk, strict=True)), strict=True)))


def _is_total(row: Row, path: StrPath, is_id: CellTest) -> bool:
    if is_total := row[0].strip(" :").lower() in _TOTALS and not is_id(row[0]):
        log.info(f'{path}: the row "{row[0]}" is passed over.')
    return is_total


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


def _rows(path: Path, is_heading: CellTest) -> Iterator[Row]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            yield from _parquet_rows(path)
        elif suffix in _WORKBOOKS:
            yield from _sheet_rows(path, is_heading)
        else:
            yield from json_rows(_text(path), str(path)) if suffix in _JSON else _text_rows(path)
    except archives.TooLarge as error:
        limit = f"{MAX_BYTES // 10**9} GB"
        raise TwostageError(f"{path} is over the limit of {limit} for a table. Make it smaller.") from error
    except OSError as error:
        raise TwostageError(f"cannot read the table {path}: {error.strerror or error}. Check the path.") from error


def _content(path: Path) -> bytes:
    return archives.read_file(os.fspath(path), MAX_BYTES)


def _text(path: Path) -> str:
    from bs4 import UnicodeDammit

    # A byte order mark decides. Without one, what is not UTF-8 is taken for Excel's Windows-1252.
    return UnicodeDammit(_content(path), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def _text_rows(path: Path) -> Iterator[Row]:
    with io.TextIOWrapper(io.BytesIO(_text(path).encode()), "utf-8", newline="") as file:
        lines = iter(lambda: file.readline(_MAX_LINE), "")
        head = list(islice(lines, _HEAD))
        if any("\0" in line or len(line) == _MAX_LINE for line in head):
            raise TwostageError(f'{path} is not a table of text. Save it as "CSV UTF-8" or as .xlsx.')
        try:
            reader = csv.reader(chain(head, lines), delimiter=_separator(head), skipinitialspace=True, strict=True)
            yield from reader
        except csv.Error as error:
            raise TwostageError(f"{path} is not valid CSV: {error}. Look for a stray quotation mark.") from error


def _separator(lines: list[str]) -> str:
    """Return the mark that splits the most lines, or a space if none splits any."""
    starts = [line[:_START_OF_LINE] for line in lines]
    # On a tie the comma loses, because it may be a decimal mark.
    counts = {
        mark: sum(len(row) > 1 for row in csv.reader(starts, delimiter=mark, skipinitialspace=True)) for mark in "\t;|,"
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else " "


def _parquet_rows(path: Path) -> Iterator[Row]:
    try:
        file = open_parquet(io.BytesIO(_content(path)), str(path))
        archives.TooLarge.check(file.metadata.num_rows * len(file.schema), MAX_BYTES)
        yield from parquet_rows(file)
    except (ValueError, NotImplementedError, KeyError) as error:
        raise TwostageError(f"{path} is not a readable Parquet file ({error}). Write it again, or as CSV.") from error


def _sheet_rows(path: Path, is_heading: CellTest) -> Iterator[Row]:
    import openpyxl

    from twostage.data.sheets import sheet_text

    with io.BytesIO(_content(path)) as file:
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
