"""Joining a table whose rows describe lesions, cases or patients, and name no image file."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from twostage.data import columns
from twostage.data.id_columns import read_heading
from twostage.data.matching import ImageLookup, Match, bare_name, part_of_table, parts_on
from twostage.data.names import column_key, group_keys, stem
from twostage.data.tables import Table, unnamed

_MOST_FOLDERS = 3
_BREAK = re.compile(r"[-_ .(]")


def match_by_ids(table: Table, others: Sequence[Match], column: str | None) -> Match | None:
    """Join the table through the id columns that it shares with tables that do name the images.

    The shared ids must tell the table's rows apart, and include `column` if that is given.
    """
    own, keys, pairs = _id_columns(table, column), [], set()
    for other in others:
        theirs = _id_columns(other.table, column)
        shared = [
            kind for kind in own if kind in theirs and (theirs[kind] != other.column or other.file_rows is not None)
        ]
        if not shared or (column and column not in map(own.get, shared)):
            continue
        ids = _ids(table, [own[kind] for kind in shared])
        if _tell_rows_apart(ids):
            keys.append(column or own[shared[-1]])
            images = defaultdict(list)
            for key, image in zip(_ids(other.table, [theirs[k] for k in shared]), other.images.tolist(), strict=True):
                if any(key) and image >= 0:
                    images[key].append(image)
            pairs |= _pairs(ids, images)
    return _joined(table, keys[0], pairs) if pairs else None


def match_by_place(table: Table, lookup: ImageLookup, column: str | None) -> Match | None:
    """Join the table by a column whose ids are the images' folders, or the starts of their names."""
    images: dict[str, list[int]] = defaultdict(list)
    homes: dict[str, set[str]] = defaultdict(set)
    for image, path in enumerate(lookup.names):
        *folders, name = path.replace("\\", "/").split("/")
        starts = (name[: found.start()] for found in _BREAK.finditer(stem(name)))
        for key in set(map(bare_name, [*folders[-_MOST_FOLDERS:], *starts])) - {""}:
            images[key].append(image)
            homes[key] |= parts_on(path)
    if part := part_of_table(table.name):
        for key in (key for key in images if len(homes[key]) > 1):
            images[key] = [image for image in images[key] if part in parts_on(lookup.names[image])]
    excluded = {*columns.index_columns(table), *columns.named(table, columns.LABEL, columns.DESCRIPTIVE)}
    best, most = None, 0
    for name in [column] if column else [name for name in table.columns if name not in excluded]:
        ids = list(map(bare_name, table.columns[name]))
        matched = [key for key in set(ids) if key in images]
        # The numbers in any table would match a few folders called 0, 1 and 2.
        is_sure = 2 * len(matched) > len(set(ids)) or sum(not key.isdigit() for key in matched) >= 5
        if is_sure and len(matched) > max(most, 1) and _tell_rows_apart([(key,) for key in ids]):
            best, most = _joined(table, name, _pairs(ids, images)), len(matched)
    return best


def _id_columns(table: Table, chosen: str | None) -> dict[str, str]:
    """Return the columns that are headed like ids, by their kind, so that `Lesion No` is `lesion_id`."""
    found, plain_ids = dict[str, str](), columns.named(table, columns.ID)
    for name in table.columns:
        heading = read_heading(name)
        if heading.is_id or name in plain_ids or (chosen and not unnamed(name) and table.find(chosen) == name):
            found.setdefault(heading.kind if heading.is_id else column_key(name), name)
    return {kind: name for kind, name in found.items() if name not in columns.named(table, columns.IMAGE)}


def _ids(table: Table, names: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(group_keys(table.columns[name]) for name in names), strict=True))


def _tell_rows_apart(ids: list[tuple[str, ...]]) -> bool:
    """Tell whether most rows have ids of their own. A few may have been entered twice."""
    known = list(filter(any, ids))
    return len(set(known)) > 0.8 * len(known)


def _pairs(ids: Iterable[Hashable], images: Mapping[Any, list[int]]) -> set[tuple[int, int]]:
    return {(row, image) for row, key in enumerate(ids) for image in images.get(key, ())}


def _joined(table: Table, column: str, pairs: set[tuple[int, int]]) -> Match:
    without_images = set(range(len(table.columns[column]))) - {row for row, _ in pairs}
    rows, images = np.array(sorted(pairs | {(row, -1) for row in without_images})).T
    return Match(table.take(rows), column, images, file_rows=rows)
