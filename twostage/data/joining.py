"""Reading the tables that describe a set of images: those that were named, and those that came with the images."""

# ruff: noqa: PTH110, PTH118, PTH119, PTH120 (paths are compared as text)

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from twostage._runtime.arrays import Strings
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.archives.archive import MEMBER
from twostage.data.id_columns import Verdict, field_of, judge, read_heading
from twostage.data.image_columns import match_by_name, no_match
from twostage.data.lesion_rows import match_by_ids, match_by_place
from twostage.data.matching import ImageLookup, Match, Role
from twostage.data.names import is_flag, number
from twostage.data.pairs import Pair, pair_columns, read_pairs
from twostage.data.records import Dataset
from twostage.data.table_files import read_chunks, read_table
from twostage.data.tables import CellTest, Table
from twostage.errors import ArgumentError, TwostageError, blaming

_MOST_IN_A_FOLDER = 50
"""Where a folder holds more tables, they are annotations of single images."""


_ROBOFLOW, _HUGGING_FACE = ("_classes.csv", "_annotations.csv"), ("metadata.csv", "metadata.jsonl", "metadata.parquet")


@dataclass(frozen=True, kw_only=True)
class Tables:
    """The tables to read, and the columns that the user named."""

    labels: Sequence[str] = ()
    metadata: Sequence[str] = ()
    found: Sequence[str] = ()
    """Those that lie among the images."""
    packed: Sequence[Table] = ()
    """Those that archives hold. Their column `MEMBER` has the images' paths."""
    id_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None


@dataclass
class Joined:
    """What tables say of the images."""

    matches: list[Match] = field(default_factory=list)
    """The label tables, then the metadata, then the tables that came with the images."""
    pairs: list[Pair] = field(default_factory=list)


def join_tables(dataset: Dataset, tables: Tables, hashes: Strings | None = None) -> Joined:
    """Read the tables and match them to the images. Without `hashes`, files are read where their bytes matter."""
    joined, names = Joined(), np.where(dataset.paths == "", dataset.ids, dataset.paths).tolist()
    is_heading = partial(columns.is_heading, given=[tables.id_column, tables.label_column, tables.group_column])

    def lookup_of(start: int, stop: int) -> ImageLookup:
        def hash_of(image: int) -> str:
            return _file_hash(dataset.paths[start + image]) if hashes is None else str(hashes[start + image])

        return ImageLookup(names[start:stop], hash_of)

    row_of = dict(zip(names, range(len(names)), strict=True)) if tables.packed else {}
    for table in tables.packed:
        images = np.array([row_of.get(path, -1) for path in table.columns[MEMBER]])
        joined.matches.append(Match(table.take(np.flatnonzero(images >= 0)), MEMBER, images[images >= 0], Role.OFFERED))
    taken = set(map(os.path.realpath, [*tables.labels, *tables.metadata]))
    found = [path for path in tables.found if os.path.realpath(path) not in taken]
    for paths, start, stop in _by_scope(found, dataset.paths):
        lookup = lookup_of(start, stop)
        for path in paths:
            try:
                _join_found(joined, path, lookup, dataset.ids[start:stop], start, tables, is_heading)
            except TwostageError as error:
                log.warning(f"A table among the images is not used: {error}")
    if taken:
        joined.matches[:0] = _join_named(joined, dataset, tables, lookup_of(0, len(names)), is_heading)
    return joined


def _file_hash(path: str) -> str:
    from twostage.data.images import UnreadableImage, file_hash

    with suppress(UnreadableImage):
        return file_hash(path)
    return ""


def _join_named(
    joined: Joined, dataset: Dataset, options: Tables, lookup: ImageLookup, is_heading: CellTest
) -> list[Match]:
    tables = []
    for role, paths in ((Role.LABELS, options.labels), (Role.METADATA, options.metadata)):
        with blaming(role.name.lower()):
            tables += [
                (role, read_table(p, is_heading=is_heading, is_id=lookup.__contains__)) for p in dict.fromkeys(paths)
            ]
    if options.id_column and not any(table.find_several(options.id_column) for _, table in tables):
        columns.locate([table for _, table in tables], options.id_column, "--id-column")
    tried: list[tuple[Role, Table, Match | TwostageError]] = []
    for role, table in tables:
        try:
            match = _by_name(joined, table, lookup, dataset.ids, options.id_column, has_labels=role is Role.LABELS)
            if match:
                tried.append((role, table, match if match.images.max(initial=-1) >= 0 else no_match(match, lookup)))
        except TwostageError as error:
            tried.append((role, table, error))
    own = {"patient_id": dataset.patients, "lesion_id": dataset.lesions}
    own = dataset.metadata | {name: ids for name, ids in own.items() if ids.any()}
    sure = [match for _, _, match in tried if isinstance(match, Match) and _is_sure(match)]
    sure += [*joined.matches, Match(Table("", own), "", np.arange(len(dataset)))]
    return [_settled(table, match, sure, lookup, options.id_column)._replace(role=role) for role, table, match in tried]


def _is_sure(match: Match) -> bool:
    """Tell whether a table names the images beyond doubt. Lesion numbers match numbered files by accident."""
    headed = columns.named(match.table, columns.IMAGE, columns.NUMBERED_IMAGE)
    return match.column in headed or any(
        number(cell) is None for cell in match.table.columns[match.column][match.images >= 0]
    )


def _settled(
    table: Table, by_name: Match | TwostageError, sure: list[Match], lookup: ImageLookup, id_column: str | None
) -> Match:
    """Return the join by file names or, if the table's ids are rather those of lesions, the join by them."""
    column = table.find(id_column) if id_column else None
    if isinstance(by_name, TwostageError):
        if isinstance(by_name, ArgumentError) or (not column and columns.named(table, columns.IMAGE)):
            raise by_name
        if match := match_by_ids(table, sure, column) or match_by_place(table, lookup, column):
            return match
        raise by_name
    if _is_sure(by_name):
        return by_name
    if match := match_by_ids(table, sure, by_name.column):
        return match
    match = match_by_place(table, lookup, by_name.column) if (by_name.images < 0).any() else None
    return match if match and (match.images < 0).sum() < (by_name.images < 0).sum() else by_name


def _by_name(
    joined: Joined, table: Table, lookup: ImageLookup, ids: Strings, id_column: str | None, *, has_labels: bool
) -> Match | None:
    """Join a table by the names of files, and add its pairs of duplicates. Return None if it has only those."""
    chosen, paired = table.find_several(id_column), pair_columns(table, lookup)
    if not any(cell in lookup for name in paired for cell in table.columns[name]):
        return match_by_name(table, lookup, chosen)
    only_pairs = not has_labels and _is_only_pairs(table, paired)
    # Beside a label or a case's id, image_1 and image_2 are photographs of one case, and no copies.
    if not only_pairs and not columns.named(table, columns.SAME, columns.DUPLICATE):
        with suppress(TwostageError):
            match = match_by_name(table, lookup, chosen)
            if chosen[1:] or match.table.columns.keys().isdisjoint(set(paired) - {match.column}):
                return match
    joined.pairs.extend(pairs := read_pairs(table, paired, lookup, ids))
    log.info(f"{table.name}: {len(pairs):,} pairs of duplicates from {columns.listing(paired)}.")
    chosen = chosen or paired[:1]
    rest = {name: values for name, values in table.columns.items() if name in chosen or name not in paired}
    return None if only_pairs else match_by_name(Table(table.name, rest), lookup, chosen)


def _is_only_pairs(table: Table, paired: list[str]) -> bool:
    others = (name for name in table.columns if name not in paired)
    return bool(paired) and not columns.named(table, columns.IMAGE) and not any(read_heading(n).is_id for n in others)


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
    options: Tables,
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
    cells = (cell for name in image_columns or table.columns for cell in table.columns[name])
    if not any(map(lookup.__contains__, cells)) and not pair_columns(table, lookup):
        return
    match = _by_name(joined, table, lookup, ids, options.id_column, has_labels=False)
    if not match or match.images.max(initial=-1) < 0:
        return
    # Any table's row numbers match files that are numbered, so bare numbers need more to vouch for them.
    same_numbers = (match.images >= 0).all() and len(set(match.images)) == len(ids)
    vouched = image_columns or same_numbers or _is_called_metadata(path)
    if not vouched and not _names_files(match.table.columns[match.column], lookup):
        return
    name = os.path.basename(path).lower()
    is_offered = name in _ROBOFLOW or (name in _HUGGING_FACE and "file_name" in table.columns)
    if is_offered or is_metadata(match) or (table.find_several(options.label_column) and not table.find("predicted")):
        if not is_offered:
            log.info(f"{path} lies among the images, and is read as metadata.")
        images = np.where(match.images < 0, -1, match.images + start)
        joined.matches.append(match._replace(images=images, role=Role.OFFERED if is_offered else Role.FOUND))


def _is_called_metadata(path: str) -> bool:
    return "meta" in path.rpartition(os.sep)[2].lower()


def _names_files(values: Strings, lookup: ImageLookup) -> bool:
    return any(not cell.replace(".", "").isdigit() and cell in lookup for cell in set(values) - {""})


def is_metadata(match: Match) -> bool:
    """Tell whether a table has more to give than labels or predictions."""
    table = match.table
    others = set(table.columns) - {match.column, *columns.index_columns(table), *columns.named(table, columns.LABEL)}
    # The 0/1 columns of a one-hot table may be called anything.
    varied = (name for name in others if field_of(name) != "links" or not all(map(is_flag, set(table.columns[name]))))
    return not table.find("predicted") and any(
        read_heading(name).describes or judge(name, table.columns[name]) is not Verdict.IGNORE for name in varied
    )
