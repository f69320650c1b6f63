"""Joining a table to the images by the columns that name their files."""

import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Ints, Strings, strings
from twostage.data import columns
from twostage.data.matching import ImageLookup, Match
from twostage.data.names import number
from twostage.data.tables import Table, unnamed
from twostage.errors import TwostageError

_SAMPLE = 200
_SEPARATOR = re.compile(r"[;,|]|^\[")


class _Named(NamedTuple):
    """The files that a column names. A cell may list several."""

    rows: Ints
    cells: Strings
    images: Ints


def match_by_name(table: Table, lookup: ImageLookup, chosen: list[str]) -> Match:
    """Join the table by the `chosen` columns, or by those that name the images. It may be that no row matches."""
    first, *rivals = chosen or _best_candidates(table, lookup)
    named = {first: _named(table, first, lookup)}
    if chosen:
        named |= {name: _named(table, name, lookup) for name in rivals}
    elif named[first].images.max() >= 0:
        named |= _further_images(table, lookup, first, named[first])
        others = (_named(table, name, lookup) for name in rivals if name not in named)
        if any(not np.array_equal(named[first].images, other.images) for other in others):
            raise TwostageError(
                f"{table.name} has several columns that name the images: {columns.listing([first, *rivals])}. "
                "Choose one with --id-column, or several as A,B if a row describes several images."
            )
    rows, cells, images = (np.concatenate(values) for values in zip(*named.values(), strict=True))
    count = len(table.columns[first])
    is_shared = len(rows) > count
    if twins := lookup.twins(images):
        at, more = np.array(twins).T
        rows, cells, images = np.append(rows, rows[at]), np.append(cells, cells[at]), np.append(images, more)
    if len(rows) == count:
        return Match(table, first, images)
    kept = np.flatnonzero(cells != "")
    kept = kept[np.argsort(rows[kept], kind="stable")]
    rest = Table(table.name, {name: values for name, values in table.columns.items() if name not in named})
    joined = Table(table.name, {first: cells[kept]} | rest.take(rows[kept]).columns)
    return Match(joined, first, images[kept], file_rows=rows[kept] if is_shared else None)


def no_match(match: Match, lookup: ImageLookup) -> TwostageError:
    """Return the error for a table of which no row matches."""
    ids, name = match.table.columns[match.column], re.split(r"[/\\]", lookup.names[0])[-1]
    return TwostageError(
        f'none of the {len(ids):,} ids in {match.table.name} (column "{match.column}") matches an image. '
        f"The first id is {next(iter(ids), '') or 'blank'}; the first image is {name}. Check that the table belongs "
        "to these images, pick another column with --id-column, or add as --metadata a table that has both."
    )


def _best_candidates(table: Table, lookup: ImageLookup) -> list[str]:
    """Return the columns that may hold ids and match the most files."""
    if len(candidates := _id_candidates(table)) == 1:
        return candidates
    counts = {name: sum(map(lookup.__contains__, set(table.columns[name]))) for name in candidates}
    most = max(counts.values())
    return [name for name in candidates if counts[name] == most][: None if most else 1]


def _id_candidates(table: Table) -> list[str]:
    """Return the columns that may hold ids. Row numbers come last, since they match numbered files by accident."""
    if candidates := columns.named(table, columns.IMAGE) or columns.named(table, columns.NUMBERED_IMAGE):
        return candidates
    if all(map(unnamed, table.columns)):
        return list(table.columns)
    index = columns.index_columns(table)
    excluded = {*index, *columns.named(table, columns.LABEL, columns.DESCRIPTIVE, columns.MASK)}
    rest = {name: values for name, values in table.columns.items() if name not in excluded}
    varied = [name for name, values in rest.items() if unnamed(name) or 2 * len(set(values)) > len(values)]
    return list(dict.fromkeys(columns.named(table, columns.ID) + varied)) or index or list(table.columns)


def _named(table: Table, column: str, lookup: ImageLookup) -> _Named:
    cells = table.columns[column]
    rows = np.arange(len(cells))
    if _SEPARATOR.search("".join(cells)):
        lists = [_listed(cell, lookup) for cell in cells]
        rows, cells = np.repeat(rows, list(map(len, lists))), strings(cell for one in lists for cell in one)
    return _Named(rows, cells, lookup.images(cells, table.name))


def _listed(cell: str, lookup: ImageLookup) -> list[str]:
    """Return the files in a cell such as "a.jpg; b.jpg" or "['a', 'b']", or the cell itself."""
    names = [name for piece in _SEPARATOR.split(cell) if (name := piece.strip(" ]'\""))]
    is_list = any(name in lookup for name in names) and (names[0] in lookup or cell not in lookup)
    return names if is_list and number(cell) is None and not cell.replace(",", "").isdigit() else [cell]


def _further_images(table: Table, lookup: ImageLookup, first: str, own: _Named) -> dict[str, _Named]:
    """Return the columns that name other images of the same row, as a clinical photograph beside a dermoscopic one.

    A column that names the images of other rows, such as a copy's source, is not one of them.
    """
    headed = columns.named(table, columns.IMAGE, columns.NUMBERED_IMAGE)
    excluded = {first, *columns.named(table, columns.MASK, columns.LABEL, columns.DUPLICATE)}
    row_of = np.full(len(lookup.names) + 1, -1)
    row_of[own.images] = own.rows
    found = {}
    for name in (name for name in table.columns if name not in excluded):
        sample = islice(filter(None, table.columns[name]), _SAMPLE)
        # Ages and scores match numbered files by accident.
        if any(cell in lookup and (name in headed or number(cell) is None) for cell in sample):
            with suppress(TwostageError):
                other = _named(table, name, lookup)
                rows, owners = other.rows[other.images >= 0], row_of[other.images[other.images >= 0]]
                if (owners < 0).sum() > 9 * ((owners >= 0) & (owners != rows)).sum():
                    found[name] = other
    return found
