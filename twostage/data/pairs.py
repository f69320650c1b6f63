"""Tables that list pairs of duplicate images, and the chains that the pairs form."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage.data import columns
from twostage.data.matching import ImageLookup, bare_name
from twostage.data.names import flag, group_key, is_flag, number
from twostage.data.packed_ids import PAIR_SEPARATOR
from twostage.data.tables import Table, unnamed

Pair = tuple[str, str]

_MOST_ABSENT = 4


def pair_columns(table: Table, lookup: ImageLookup) -> list[str]:
    """Return the columns in which a row names files of one picture, or nothing if the table has none."""
    if len(numbered := columns.named(table, columns.NUMBERED_IMAGE)) > 1:
        return numbered
    names = list(table.columns)
    if len(names) == 2 and all(map(unnamed, names)):
        name_files = (any(cell in lookup and not cell.isdigit() for cell in table.columns[name]) for name in names)
        return names if all(name_files) else []
    originals = columns.named(table, columns.ORIGINAL)
    images = columns.named(table, columns.IMAGE) or originals or columns.named(table, columns.ID)
    others = [
        name
        for name in columns.named(table, columns.DUPLICATE, columns.NUMBERED_IMAGE)
        if images == originals or _names_files(name, table.columns[name])
    ]
    return [images[0], *others] if images and others else []


def read_pairs(table: Table, names: list[str], lookup: ImageLookup, ids: Strings) -> list[Pair]:
    """Return the pairs, with each image under its own id from `ids` and each other file under its bare name."""
    wanted = np.ones(len(table.columns[names[0]]), bool)
    for name in columns.named(table, columns.SAME):
        if all(map(is_flag, set(table.columns[name]))):
            wanted &= [flag(value) is not False or not value for value in table.columns[name]]
    files = [
        strings(
            ids[image] if image >= 0 else group_key(cell) and bare_name(cell)
            for cell, image in zip(table.columns[name], lookup.images(table.columns[name], table.name), strict=True)
        )[wanted]
        for name in names
    ]
    rows = (list(filter(None, row)) for row in zip(*files, strict=True))
    return [(row[0], other) for row in rows for other in row[1:]]


def chain_starts(pairs: Iterable[Pair]) -> dict[str, str]:
    """Return for each name the least name that any chain of pairs leads to."""
    neighbours = defaultdict(list)
    for left, right in pairs:
        neighbours[left].append(right)
        neighbours[right].append(left)
    starts: dict[str, str] = {}
    for start in sorted(neighbours):
        pending = [start]
        while pending:
            if (name := pending.pop()) not in starts:
                starts[name] = start
                pending += neighbours[name]
    return starts


def pair_ids(pairs: list[Pair], ids: Strings) -> Strings:
    """Return a value that the images of a chain share. It names the files that are absent: a test set may hold them."""
    starts, present = chain_starts(pairs), set(ids)
    absent = defaultdict(list)
    for name in sorted(starts.keys() - present):
        absent[starts[name]].append(name)
    values = {start: PAIR_SEPARATOR.join([start, *absent[start][:_MOST_ABSENT]]) for start in set(starts.values())}
    return strings(values[starts[name]] if name in starts else "" for name in ids)


def _names_files(name: str, values: Strings) -> bool:
    """Tell whether a column such as "duplicate" names files. It may as well mark copies, or number sets of them."""
    if name.lower().endswith("of"):
        return True
    return any(group_key(cell) and not is_flag(cell) and number(cell) is None for cell in set(values))
