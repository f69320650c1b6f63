"""Finding the labels in a table, and turning their spellings into classes."""

import ast
import re
from collections import Counter
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Ints, Mask, Strings, strings
from twostage.data import columns
from twostage.data.id_columns import CASES, Verdict, field_of, judge, read_heading
from twostage.data.names import MARKS, PLACEHOLDERS, column_key, flag, folded, is_flag, number, plain, whole_numbers
from twostage.data.tables import Table
from twostage.errors import TwostageError

MAX_CLASSES = 1000

_ISIC_2017 = {"melanoma", "seborrheickeratosis"}
_NEVER_A_CLASS = {"nan", "#n/a", "<na>", "?", "-", "#div/0!", "#name?", "#ref!", "#value!"}


class Labels(NamedTuple):
    """A class name for each row of a table, blank where it gives none."""

    values: Strings
    columns: list[str]
    order: tuple[str, ...] = ()
    """The classes of a one-hot table, left to right."""
    faults: tuple[tuple[int, str], ...] = ()
    """The rows of a one-hot table that mark several classes or none, and which they mark."""


def column_labels(table: Table, name: str) -> Labels:
    """Return the labels in one column."""
    values = table.columns[name]
    distinct = set(values)
    if "" in distinct and len(distinct) > 1 and set(map(folded, distinct - {""})) <= MARKS:
        return Labels(np.where(values == "", f"not {name}", name).astype(object), [name])
    if weighted := {value: _heaviest(value) for value in distinct if value[:1] == "{" and value[-1] == "}"}:
        values = strings(weighted.get(value, value) for value in values)
    return Labels(tidy(values), [name])


def named_labels(table: Table, names: list[str]) -> Labels:
    """Return the labels in the column that the user named, or in the one-hot columns."""
    if len(names) == 1:
        return column_labels(table, names[0])
    if not (labels := _one_hot(table, names, least=0)):
        raise TwostageError(f"no row of {table.name} marks just one of {columns.listing(names)}. Name other columns.")
    return labels


def _heaviest(cell: str) -> str:
    """Return the class of most weight in a cell such as SCIN's {'Eczema': 0.7, 'Tinea': 0.3}, or a blank for a tie."""
    with suppress(ValueError, SyntaxError, TypeError, AttributeError, MemoryError, RecursionError):
        weights = ast.literal_eval(cell)
        heaviest = [name for name, weight in weights.items() if float(weight) == max(weights.values())]
        return str(heaviest[0]) if len(heaviest) == 1 else ""
    return cell


def find_labels(table: Table, taken: list[str]) -> Labels:
    """Return the labels of a table whose label column was not named. `taken` are its id and group columns."""
    others = columns.named(table, columns.IMAGE, columns.ID, columns.DESCRIPTIVE)
    others += [name for name in table.columns if field_of(name) != "links"]
    excluded = {*taken, *others, *columns.index_columns(table)}
    free = [name for name, values in table.columns.items() if name not in excluded and any(values)]
    candidates = [name for name in columns.named(table, columns.LABEL) if name in free]
    free = [name for name in free if read_heading(name).kind not in CASES or not read_heading(name).is_id]
    if not candidates and len(free) > 1:
        free = [name for name in free if judge(name, table.columns[name]) is not Verdict.USE] or free
    flags = [name for name in free if _mostly_flags(table.columns[name])]
    # One-hot columns may be called class_1, class_2 and so on.
    numbered = all(name in flags and column_key(name)[-1].isdigit() for name in candidates)
    if len(flags) > 1 and numbered and (labels := _among_flags(table, flags, alone=flags == free)):
        return labels
    if not (candidates := candidates or free):
        raise TwostageError(
            f"{table.name} has no label column among {columns.listing(table.columns)}. "
            "Name one with --label-column, or give this table as --metadata."
        )
    choices = [column_labels(table, name) for name in candidates]
    if len(choices) > 1 and not all(_same_classes(choices[0].values, other.values) for other in choices[1:]):
        raise TwostageError(
            f"{table.name} has several columns that could be the label: {columns.listing(candidates)}. "
            "Choose one with --label-column."
        )
    return min(choices, key=lambda labels: number(max(labels.values)) is not None)


def tidy(values: Strings) -> Strings:
    """Return each class under its commonest spelling, and a blank for each missing value."""
    counts = Counter(values)
    texts = {value: plain(value) for value in counts}
    if any(re.fullmatch("0,0+", value) for value in counts):
        texts |= whole_numbers(counts)
    keys = {value: folded(texts[value]).rstrip(".") for value in counts}
    spelling = {keys[value]: texts[value] for value in sorted(sorted(counts, reverse=True), key=counts.__getitem__)}
    # "NA" and "None" can be classes among words, but among numbers they are gaps.
    words = [key for key in spelling if key not in PLACEHOLDERS]
    numeric = bool(words) and all(number(key) is not None for key in words)
    gaps = _NEVER_A_CLASS | (PLACEHOLDERS - {"-1"} if numeric else {""})
    spelling |= dict.fromkeys(gaps - {"-"} if any(set(key) == {"+"} for key in spelling) else gaps, "")
    return strings(spelling[keys[value]] for value in values)


def encode(values: Strings, source: str, order: tuple[str, ...] = ()) -> tuple[Ints, tuple[str, ...]]:
    """Return each row's position among the classes, -1 where it is blank, and the classes that occur."""
    present = set(values) - {""}
    if len(present) > MAX_CLASSES:
        raise TwostageError(
            f"{source} gives {len(present):,} classes, over the limit of {MAX_CLASSES:,}. Check the label column."
        )
    by_value = all(name.isdecimal() for name in present)
    ordered = order or sorted(present, key=lambda name: (len(name) * by_value, name))
    classes = tuple(name for name in ordered if name in present)
    positions = {"": -1} | {name: position for position, name in enumerate(classes)}
    return np.fromiter(map(positions.__getitem__, values), np.int64, len(values)), classes


def _same_classes(left: Strings, right: Strings) -> bool:
    return len(set(left)) == len(set(right)) == len(set(zip(left, right, strict=True)))


def _mostly_flags(values: Strings) -> bool:
    """Tell whether a column is mostly 0 and 1, allowing for a few typing errors."""
    counts = Counter(filter(None, values))
    return sum(counts[value] for value in counts if is_flag(value)) >= 0.75 * counts.total()


def _among_flags(table: Table, flags: list[str], *, alone: bool) -> Labels | None:
    """Return the labels that all the 0/1 columns give or, as in PH2, those of neighbouring ones that are one-hot."""
    marks, _ = _marks(table, flags)
    runs = [] if (marks.sum(axis=1) < 2).all() else _one_hot_runs(table, flags, marks)
    if len(runs) > 1:
        raise TwostageError(
            f"{table.name} has several sets of one-hot columns: {' and '.join(map(columns.listing, runs))}. "
            f'Choose one with --label-column "{",".join(runs[0])}".'
        )
    return _one_hot(table, runs[0] if runs else flags, least=0.5 if alone or runs else 0.9)


def _one_hot_runs(table: Table, flags: list[str], marks: Mask) -> list[list[str]]:
    """Return each run of neighbouring columns in which every row that marks anything marks just one."""
    place = {name: at for at, name in enumerate(table.columns)}
    marks, runs = marks[marks.any(axis=1)], []
    for _, neighbours in groupby(range(len(flags)), lambda at: place[flags[at]] - at):
        start, *_, last = 2 * list(neighbours)
        while start < last:
            fits = np.flatnonzero((marks[:, start : last + 1].cumsum(axis=1, dtype=np.int16) == 1).all(axis=0))
            stop = start + (fits[-1] + 1 if len(fits) else 1)
            if len(fits) and np.count_nonzero(marks[:, start:stop].any(axis=0)) > 1 and len(marks) > stop - start:
                runs.append(flags[start:stop])
            start = stop
    return runs


def _marks(table: Table, flags: list[str]) -> tuple[Mask, list[tuple[str, str]]]:
    """Return which of the columns each row marks, and the columns and values that are neither yes nor no."""
    marks = np.empty((len(table.columns[flags[0]]), len(flags)), bool)
    slips = []
    for position, name in enumerate(flags):
        meaning = {value: flag(value) for value in set(table.columns[name])}
        slips += [(name, value) for value in meaning if meaning[value] is None]
        marks[:, position] = list(map(meaning.__getitem__, table.columns[name]))
    return marks, slips


def _one_hot(table: Table, flags: list[str], *, least: float) -> Labels | None:
    """Return the labels that 0/1 columns give, or None unless more than a share of `least` rows mark exactly one."""
    marks, slips = _marks(table, flags)
    classes = strings(flags)
    if set(map(column_key, flags)) == _ISIC_2017:
        classes, marks = strings([*flags, "nevus"]), np.column_stack([marks, ~marks.any(axis=1)])
    single = marks.sum(axis=1) == 1
    if single.mean() <= least:
        return None
    if slips:
        name, value = min(slips)
        raise TwostageError(
            f'{table.name} looks one-hot, but its column "{name}" holds "{value[:40]}". '
            "Write 0 or 1 there, remove that row, or name the label with --label-column."
        )
    faults = tuple((int(row), " and ".join(classes[marks[row]]) or "none") for row in np.flatnonzero(~single))
    return Labels(np.where(single, classes[marks.argmax(axis=1)], ""), flags, tuple(classes), faults)
