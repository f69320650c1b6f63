"""Reading the tables that describe a set of images: those that were named, and those that lie among the images."""

# ruff: noqa: PTH110, PTH118, PTH120 (paths are compared as text)

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Strings
from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.id_columns import Verdict, field_of, judge, read_heading
from twostage.data.matching import ImageLookup, Match
from twostage.data.names import is_flag
from twostage.data.pairs import Pair, pair_columns, read_pairs
from twostage.data.records import Dataset
from twostage.data.tables import CellTest, Table, read_chunks, read_table
from twostage.errors import TwostageError, blaming

_MOST_IN_A_FOLDER = 50
"""Where a folder holds more tables, they are annotations of single images."""


class Joined(NamedTuple):
    """What tables say of the images."""

    matches: list[Match]
    """The label table, then the metadata, then the tables that were found."""
    pairs: list[Pair]


def join_tables(
    dataset: Dataset,
    named: Mapping[str, StrPath | None],
    found: Sequence[str],
    id_column: str | None,
    headings: Sequence[str | None],
) -> Joined:
    """Read and match the tables that are `named` by parameters, and those of the `found` that describe the images.

    `headings` are the column names that the user gave.
    """
    joined = Joined([], [])
    is_heading = partial(columns.is_heading, given=[id_column, *headings])
    given = {parameter: path for parameter, path in named.items() if path}
    if given:
        _join_named(joined, dataset, given, id_column, is_heading)
    taken = set(map(os.path.realpath, given.values()))
    for paths, start, stop in _by_scope([path for path in found if os.path.realpath(path) not in taken], dataset.paths):
        lookup = ImageLookup(dataset.paths[start:stop].tolist())
        for path in paths:
            try:
                _join_found(joined, path, lookup, dataset.ids[start:stop], start, id_column, is_heading)
            except TwostageError as error:
                log.warning(f"A table among the images is not used: {error}")
    return joined


def _join_named(
    joined: Joined, dataset: Dataset, paths: dict[str, StrPath], id_column: str | None, is_heading: CellTest
) -> None:
    lookup = ImageLookup(np.where(dataset.paths == "", dataset.ids, dataset.paths).tolist())
    tables = {}
    for parameter, path in paths.items():
        with blaming(parameter):
            tables[parameter] = read_table(path, is_heading=is_heading, is_id=lookup.__contains__)
    if id_column:
        columns.locate(list(tables.values()), id_column, "--id-column")
    for parameter, table in tables.items():
        paired = _add_pairs(joined, table, lookup, dataset.ids)
        if parameter == "labels" or not _is_only_pairs(table, paired):
            joined.matches.append(_match(table, lookup, id_column, paired))


def _add_pairs(joined: Joined, table: Table, lookup: ImageLookup, ids: Strings) -> list[str]:
    """Add the table's pairs of duplicates, and return their columns if any pair concerns the images."""
    names = pair_columns(table, lookup)
    if not any(cell in lookup for name in names for cell in table.columns[name]):
        return []
    pairs = read_pairs(table, names, lookup, ids)
    joined.pairs.extend(pairs)
    log.info(f"{table.name}: {len(pairs):,} pairs of duplicates from {columns.listing(names)}.")
    return names


def _is_only_pairs(table: Table, paired: list[str]) -> bool:
    others = (name for name in table.columns if name not in paired)
    return bool(paired) and not columns.named(table, columns.IMAGE) and not any(read_heading(n).is_id for n in others)


def _match(table: Table, lookup: ImageLookup, id_column: str | None, paired: list[str]) -> Match:
    """Join a table by the user's column, or else by the first of its pairs. The pairs' other columns are dropped."""
    match = lookup.match(table, (id_column and table.find(id_column)) or next(iter(paired), None))
    for name in set(paired) - {match.column}:
        del table.columns[name]
    return match


def _by_scope(tables: list[str], images: Strings) -> Iterator[tuple[list[str], int, int]]:
    """Yield tables with the range of the sorted images that they may describe: those in and under their folder.

    That is what tells train/metadata.csv from test/metadata.csv where both folders have a 1.jpg.
    """
    crowding = Counter(map(os.path.dirname, tables))
    scopes: dict[tuple[int, int], list[str]] = {}
    for path in tables:
        folder = os.path.dirname(path)
        if crowding[folder] > _MOST_IN_A_FOLDER and not _is_called_metadata(path):
            continue
        # A report's tables name the images and their groups too, but they are results.
        if os.path.exists(os.path.join(folder, "results.json")):
            continue
        while True:
            prefix = folder.rstrip(os.sep)
            start, stop = (bisect_left(images, prefix + end) for end in (os.sep, chr(ord(os.sep) + 1)))
            if start < stop or folder == os.path.dirname(folder):
                break
            folder = os.path.dirname(folder)
        scopes.setdefault((start, stop), []).append(path)
    # The nearest table comes first, so that its values win.
    for start, stop in sorted(scopes, key=lambda scope: scope[1] - scope[0]):
        if start < stop:
            yield scopes[start, stop], start, stop


def _join_found(
    joined: Joined,
    path: str,
    lookup: ImageLookup,
    ids: Strings,
    start: int,
    id_column: str | None,
    is_heading: CellTest,
) -> None:
    """Add a table that was not named, if it is about the images that begin at `start`."""
    head = next(read_chunks(path, is_heading=is_heading, is_id=lookup.__contains__))
    if head.find(columns.AUDIT_NOTES):
        return
    headed = columns.named(head, columns.IMAGE, columns.NUMBERED_IMAGE, columns.ID, columns.ORIGINAL)
    if not headed and not any(_names_files(values, lookup) for values in head.columns.values()):
        return
    table = read_table(path, is_heading=is_heading, is_id=lookup.__contains__)
    image_columns = columns.named(table, columns.IMAGE)
    paired = _add_pairs(joined, table, lookup, ids)
    cells = (cell for name in image_columns or table.columns for cell in table.columns[name])
    if _is_only_pairs(table, paired) or not any(map(lookup.__contains__, cells)):
        return
    match = _match(table, lookup, id_column, paired)
    # Any table's row numbers match files that are numbered, so bare numbers need more to vouch for them.
    same_numbers = (match.images >= 0).all() and len(set(match.images)) == len(ids)
    vouched = image_columns or same_numbers or _is_called_metadata(path)
    if (vouched or _names_files(table.columns[match.column], lookup)) and _is_metadata(match):
        log.info(f"{path} lies among the images, and is read as metadata.")
        images = np.where(match.images < 0, -1, match.images + start)
        joined.matches.append(Match(table, match.column, images, found=True))


def _is_called_metadata(path: str) -> bool:
    return "meta" in path.rpartition(os.sep)[2].lower()


def _names_files(values: Strings, lookup: ImageLookup) -> bool:
    return any(not cell.replace(".", "").isdigit() and cell in lookup for cell in set(values) - {""})


def _is_metadata(match: Match) -> bool:
    """Tell whether a table has more to give than labels or predictions."""
    table = match.table
    others = set(table.columns) - {match.column, *columns.index_columns(table), *columns.named(table, columns.LABEL)}
    # The 0/1 columns of a one-hot table may be called anything.
    varied = (name for name in others if field_of(name) != "links" or not all(map(is_flag, set(table.columns[name]))))
    return not table.find("predicted") and any(
        read_heading(name).describes or judge(name, table.columns[name]) is not Verdict.IGNORE for name in varied
    )
