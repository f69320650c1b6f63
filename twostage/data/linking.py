"""Choosing the columns whose ids link images, and gathering those ids into a Dataset."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.messages import log
from twostage._runtime.shell import quoted
from twostage.data import columns
from twostage.data.class_folders import folder_ids
from twostage.data.file_names import patient_and_lesion
from twostage.data.folders import Folders
from twostage.data.id_columns import (
    CASES,
    USUAL_SIZE,
    Verdict,
    field_of,
    judge,
    looks_merged,
    preferred_first,
    read_heading,
    restarts_within,
)
from twostage.data.matching import Match
from twostage.data.names import column_key, group_key, group_keys
from twostage.data.packed_ids import GROUP_COLUMN, PAIR, pack, unpack
from twostage.data.pairs import Pair, chain_starts, pair_ids
from twostage.data.records import Dataset
from twostage.data.tables import Table
from twostage.errors import ArgumentError, TwostageError

_DECLINED = "no:"
_ROW = "table row"


class Answers(NamedTuple):
    """What --group-column says, as `column_key`s."""

    wanted: list[str]
    declined: list[str]

    @classmethod
    def read(cls, option: str | None, tables: list[Table], *, strict: bool) -> Answers:
        """Read a list such as `family,no:batch_id`. If `strict`, refuse a name that no table has."""
        answers = cls([], [])
        if option and any(option in table.columns for table in tables):
            return cls([column_key(option)], [])
        for item in filter(None, map(str.strip, (option or "").split(","))):
            declined = item.lower().startswith(_DECLINED)
            name = item[len(_DECLINED) :] if declined else item
            if strict:
                _, name = columns.locate(tables, name, "--group-column")
            (answers.declined if declined else answers.wanted).append(column_key(name))
        return answers


class IdColumn(NamedTuple):
    """A column of ids, with a value for each image."""

    table: Table | None
    name: str
    values: Strings
    verdict: Verdict = Verdict.USE


def find_ids(match: Match, names: list[str], answers: Answers, ids: Strings) -> list[IdColumn]:
    """Return those of the named columns that hold ids, or may."""
    table, found, count = match.table, [], len(ids)
    # An image that has several rows would make every column repeat.
    images = table.columns[match.column].tolist()
    rows = np.sort(np.fromiter(dict(zip(images, range(len(images)), strict=True)).values(), np.int64))
    for name in preferred_first(names):
        wanted, is_main = column_key(name) in answers.wanted, field_of(name) != "links"
        names_images = name == match.column and match.file_rows is None
        if column_key(name) in answers.declined or (names_images and not (wanted or is_main)):
            continue
        verdict = Verdict.USE if wanted else judge(name, table.columns[name][rows])
        if verdict is Verdict.IGNORE:
            continue
        if verdict is Verdict.USE and looks_merged(table.columns[name]):
            log.warning(
                f'In {table.name}, each id in "{name}" stands once with blanks below it, and blanks link nothing. '
                "If those were merged cells, give the .xlsx file, or fill the ids down."
            )
        values = _spread_ids(match, name, count, strict=(wanted or is_main) and not match.found)
        found.append(IdColumn(table, name, values, verdict))
    return found + _row_ids(match, ids)


def ids_in_folders(dataset: Dataset, folders: list[Folders]) -> list[IdColumn]:
    """Return the outermost folders that seem to be patients' or lesions', and are not the classes."""
    for values in folder_ids(folders):
        if not _follows_class(column := IdColumn(None, "folder", strings(values)), dataset):
            example = next(filter(None, values))
            log.info(f'Folders such as "{example}" seem to hold one patient or lesion each, so they link their images.')
            return [column]
    return []


def _row_ids(match: Match, ids: Strings) -> list[IdColumn]:
    """Return an id that the images of one row share, unless each row describes so many that it must be a class."""
    if match.file_rows is None:
        return []
    rows, images = match.file_rows[match.images >= 0], match.images[match.images >= 0]
    _, first, row_numbers = np.unique(rows, return_index=True, return_inverse=True)
    if not len(first) < len(rows) <= USUAL_SIZE * len(first):
        return []
    by_row = Match(Table(match.table.name, {_ROW: ids[images[first]][row_numbers]}), _ROW, images)
    return [IdColumn(match.table, _ROW, _spread_ids(by_row, _ROW, len(ids), strict=False))]


def choose_ids(dataset: Dataset, found: list[IdColumn], answers: Answers, *, ask: bool) -> list[IdColumn]:
    """Return the columns that link. Ask about those in doubt or, where the user cannot answer, warn of them."""
    owners = [dataset.patients, *(column.values for column in found if column.verdict is Verdict.USE)]
    chosen: list[IdColumn] = []
    doubtful: list[IdColumn] = []
    for column in found:
        if column_key(column.name) in answers.wanted or field_of(column.name) != "links" or column.name == _ROW:
            chosen.append(column)
        elif not _follows_class(column, dataset) and _owner(column.values, owners) is None:
            (chosen if column.verdict is Verdict.USE else doubtful).append(column)
    # A column that links only images of one patient or case needs no answer.
    linking = [dataset.patients, *(column.values for column in chosen if field_of(column.name) != "lesions")]
    doubtful = [column for column in doubtful if not any(_adds_nothing(column.values, other) for other in linking)]
    if doubtful and ask:
        raise ArgumentError(_question(doubtful, answers), "group_column")
    if doubtful:
        log.warning(f"{columns.listing(c.name for c in doubtful)} may hold ids, but is not used to link images.")
    others = [column.values for column in chosen if column.name != _ROW]
    return [c for c in chosen if c.name != _ROW or not any(_adds_nothing(c.values, other) for other in others)]


def with_ids(dataset: Dataset, chosen: list[IdColumn], answers: Answers, pairs: list[Pair]) -> Dataset:
    """Return the dataset with the ids of the columns, the pairs and its file names, over those that it had."""
    named_patients, named_lesions = _ids_in_names(np.where(dataset.patients == "", dataset.ids, ""))
    by_field = {field: [c for c in chosen if field_of(c.name) == field] for field in ("patients", "lesions", "links")}
    patients, more_patients = _merged(by_field["patients"] + named_patients, dataset.patients)
    lesions, more_lesions = _merged(by_field["lesions"] + named_lesions, dataset.lesions)
    # Patients are stored, so `identifiers` reads `lesions` within them. Other numbering has to be resolved now.
    cases = [column.values for column in by_field["links"]]
    lesions = lesions if patients.any() else _within(lesions, cases)
    more_lesions = [c._replace(values=_within(c.values, [patients, *cases])) for c in more_lesions if c.table]
    kinds = {PAIR: pair_ids(pairs, dataset.ids)} if pairs else {}
    named = [column for column in chosen if column.table and answers.wanted == [column_key(column.name)]]
    further = [c for c in by_field["links"] + more_patients + more_lesions if not any(c is other for other in named)]
    for kind, column in [*((GROUP_COLUMN, c) for c in named), *((read_heading(c.name).kind, c) for c in further)]:
        while kind == "patient" or (kind in kinds and not _agree(kinds[kind], column.values)):
            kind = f"other {kind or 'group'}"
        kinds[kind] = over(kinds.get(kind, column.values), column.values)
    old = unpack(dataset.links)
    links = pack(old | {kind: over(values, old.get(kind)) for kind, values in kinds.items()}, len(dataset))
    return replace(dataset, patients=patients, lesions=lesions, links=links)


def _merged(given: list[IdColumn], old: Strings) -> tuple[Strings, list[IdColumn]]:
    """Return the first column, its gaps filled from those that hold the same ids, and the columns that hold others."""
    if not given:
        return old, []
    values, others = given[0].values, []
    for column in given[1:]:
        if read_heading(column.name).kind == read_heading(given[0].name).kind and _agree(values, column.values):
            values = over(values, column.values)
        else:
            others.append(column)
    return over(values, old), others


def over(new: Strings, old: Strings | None) -> Strings:
    """Return the new values, with the old ones in their gaps."""
    return new if old is None else np.where(new == "", old, new)


def _spread_ids(match: Match, name: str, count: int, *, strict: bool) -> Strings:
    """Return a column's id for each image. Ids that one image has are made one, unless `strict` refuses them."""
    values = match.table.columns[name]
    spread, disputes = match.spread(np.where(strings(group_keys(values)) == "", "", values), count)
    disputes = {image: choices for image, choices in disputes.items() if len(set(map(group_key, choices))) > 1}
    if not disputes:
        return spread
    if strict:
        image, choices = next(iter(disputes.items()))
        raise TwostageError(
            f"{match.table.name} gives {match.table.columns[match.column][match.images == image][0]} several values "
            f'of "{name}": {columns.listing(choices)}. Keep the row that is right.'
        )
    starts = chain_starts((group_key(both[0]), group_key(other)) for both in disputes.values() for other in both)
    return strings(starts.get(key, value) for key, value in zip(group_keys(spread), spread, strict=True))


def _ids_in_names(ids: Strings) -> tuple[list[IdColumn], list[IdColumn]]:
    """Return the column of patients and that of lesions, if any file names give them."""
    found = list(map(patient_and_lesion, ids))
    if not (count := len(found) - found.count(("", ""))):
        return [], []
    log.info(f"Patients and lesions from {count:,} file names of the form PAT_<patient>_<lesion>_<image>.")
    patients, lesions = map(strings, zip(*found, strict=True))
    return [IdColumn(None, "patient", patients)], [IdColumn(None, "lesion", lesions)]


def _follows_class(column: IdColumn, dataset: Dataset) -> bool:
    """Tell whether each class has one value, so that the column is another name for it or for a set of classes."""
    if read_heading(column.name).kind in CASES:
        return False
    rows = (dataset.labels >= 0) & (column.values != "")
    pairs = set(zip(dataset.labels[rows].tolist(), column.values[rows], strict=True))
    return len(pairs) == len(dataset.classes) > 1 and 2 * rows.sum() > len(rows) and len(dict(pairs)) == len(pairs)


def _owner(values: Strings, candidates: Sequence[Strings]) -> Strings | None:
    """Return the first of the other ids within which these are numbered, if there is one."""
    others = (other for other in candidates if other is not values and other.any())
    return next((other for other in others if restarts_within(values, other)), None)


def _within(values: Strings, candidates: Sequence[Strings]) -> Strings:
    """Return the values, each after the id of its owner if they are numbered within one."""
    if (owners := _owner(values, candidates)) is None:
        return values
    return np.where((values == "") | (owners == ""), values, strings(group_keys(owners)) + "/" + values)


def _adds_nothing(values: Strings, linked: Strings) -> bool:
    """Tell whether the images that share a value always share one of `linked`."""
    known = values != ""
    pairs = set(zip(values[known], linked[known], strict=True))
    return bool(linked[known].all()) and len(dict(pairs)) == len(pairs)


def _agree(left: Strings, right: Strings) -> bool:
    differ = (left != "") & (right != "") & (left != right)
    return group_keys(left[differ]) == group_keys(right[differ])


def _question(doubtful: list[IdColumn], answers: Answers) -> str:
    first, names = doubtful[0], list(dict.fromkeys(column.name.replace(",", " ") for column in doubtful))
    values = sorted(set(first.values) - {""})
    earlier = [*answers.wanted, *(_DECLINED + name for name in answers.declined)]
    yes, no = (quoted(",".join([*earlier, *(start + name for name in names)])) for start in ("", _DECLINED))
    also = f" So may {columns.listing(names[1:])}." if names[1:] else ""
    return (
        f'the column "{first.name}" of {first.table and first.table.name} may be an id: '
        f"{np.count_nonzero(first.values):,} images share its {len(values):,} values ({columns.listing(values, 3)})."
        f"{also} To keep images with one value on one side of a split, give --group-column {yes}. "
        f"If they need not be, give --group-column {no}."
    )
