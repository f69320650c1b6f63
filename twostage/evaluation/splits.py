"""Stratified, grouped splits, and the plan that says which rows each fit learns from and is scored on."""

import heapq
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints, Mask, Strings, strings
from twostage._runtime.messages import listed, log
from twostage.data.records import PART_NAMES, SPLIT_COLUMN, Dataset, parts_of, split_columns
from twostage.errors import ArgumentError, TwostageError
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.splitters import GivenFold, given_folds, splits_of
from twostage.formats.schema import PARTS, Part

DEFAULT_FOLDS = 5
MOST_FOLDS = 100


class _Role(IntEnum):
    """What a row does in a split that is not cross-validated."""

    TRAINING_UNSCORED = -1
    TRAINING = 0
    VALIDATION = 1
    TEST = 2


class Fold(NamedTuple):
    """The rows that one fit trains on, and those that it scores."""

    repeat: int
    number: int
    training: Ints
    scored: dict[Part, Ints]
    """The rows of each part, `training`, `validation` or `test`, that this fit scores."""


@dataclass(frozen=True)
class SplitProtocol:
    """How the user asked for the rows to be split. At most one of `folds`, `split`, `column` and `cv` is set."""

    folds: int | None = None
    split: str | None = None
    column: str | None = None
    repeats: int = 1
    seed: int = 0
    cv: Any = field(default=None, repr=False, compare=False)
    """A splitter or pairs of row numbers. `applied_to` turns them into `Splits`."""

    def __post_init__(self) -> None:
        if self.cv is not None and (self.folds, self.split, self.column) != (None, None, None):
            raise ArgumentError("it is an alternative to folds, split and split_column. Give one of them.", "cv")
        if sum(choice is not None for choice in (self.folds, self.split, self.column)) > 1:
            raise ArgumentError("--folds, --split and --split-column are alternatives. Give one of them.")
        if self.folds is not None and not 2 <= self.folds <= MOST_FOLDS:
            raise ArgumentError(f"--folds must be from 2 to {MOST_FOLDS}, not {self.folds}.")
        if not 1 <= self.repeats <= MOST_FOLDS:
            raise ArgumentError(f"--repeats must be from 1 to {MOST_FOLDS}, not {self.repeats}.")
        if not 0 <= self.seed < 2**31:
            raise ArgumentError(f"--seed must be from 0 to {2**31 - 1}, not {self.seed}.")
        if self.split is not None:
            shares_of(self.split)

    def seed_of(self, position: int) -> int:
        """Return the seed of a fold. Every technique gets the same one."""
        return (self.seed + 1000 * position) % 2**31

    def applied_to(self, labels: Ints, groups: Ints) -> SplitProtocol:
        """Return the protocol with its splitter, if it has one, run on all the rows of a cache."""
        return self if self.cv is None else replace(self, cv=splits_of(self.cv, labels, groups))

    def following(self, dataset: Dataset) -> SplitProtocol:
        """Return the protocol with the dataset's own split, from its folders or table, unless the user chose one."""
        if self.column is not None:
            return self
        if (
            self.folds is None
            and self.split is None
            and self.cv is None
            and (column := own_split(dataset, "or pool the rows with --folds"))
        ):
            log.info(f'Following the split in the column "{column}". To pool its rows, give --folds or --split.')
            return replace(self, column=column)
        for name in dict.fromkeys([SPLIT_COLUMN, *split_columns(dataset)]):
            if len(parts := set(dataset.metadata.get(name, ())) - {""}) > 1:
                log.warning(f'The {listed(sorted(parts))} rows of the column "{name}" are pooled and split anew.')
        return self


def own_split(dataset: Dataset, other_way: str) -> str | None:
    """Return the column of the split that came with a dataset. Folders win over a table, whose columns must agree."""
    names = split_columns(dataset)
    if SPLIT_COLUMN in names:
        return SPLIT_COLUMN
    if len({tuple(parts_of(dataset.metadata[name])) for name in names}) > 1:
        raise ArgumentError(
            f"the columns {listed(names)} hold different splits. Choose one with --split-column, {other_way}."
        )
    return names[0] if names else None


class SplitPlan(NamedTuple):
    """The folds of a protocol, and the rows that it keeps."""

    cohort: Cohort
    folds: list[Fold]
    name: str
    description: str

    def validated_groups(self) -> Ints:
        """Return for each class the number of its groups that are validated."""
        rows = np.concatenate([fold.scored.get("validation", fold.training[:0]) for fold in self.folds])
        count = len(self.cohort.dataset.classes)
        cells = np.unique(self.cohort.groups[rows] * count + self.cohort.dataset.labels[rows])
        return np.bincount(cells % count, minlength=count)


def shares_of(split: str) -> list[float]:
    """Return the shares of `80/20` or `80/10/10`."""
    pieces = [piece.strip() for piece in re.split("[/:]", split)]
    shares = [float(piece) if re.fullmatch(r"\d*\.?\d+", piece) else 0 for piece in pieces]
    if len(shares) not in (2, 3) or not all(shares) or round(sum(shares), 6) not in (1, 100):
        raise ArgumentError(f'--split needs two or three shares that sum to 100, such as 80/10/10, not "{split}".')
    return [share / sum(shares) for share in shares]


def column_of(dataset: Dataset, name: str, option: str) -> Strings:
    """Return the metadata column that an option names, in any letter case."""
    for known, values in dataset.metadata.items():
        if known.casefold() == name.strip().casefold():
            return values
    have = f"The columns are {', '.join(dataset.metadata)}." if dataset.metadata else "Embed with --metadata first."
    raise ArgumentError(f'{option} names "{name}", which is not a metadata column of the cache. {have}')


def strata_of(labels: Ints, groups: Ints, weights: Floats | None = None) -> tuple[Ints, Ints]:
    """Return each row's group, numbered from zero, and for each group the rank of its rarest class."""
    groups = np.unique(groups, return_inverse=True)[1]
    rank = np.bincount(labels, weights).round(6).argsort(kind="stable").argsort()
    strata = np.full(groups.max() + 1, len(rank))
    np.minimum.at(strata, groups, rank[labels])
    return groups, strata


def assign(labels: Ints, groups: Ints, shares: Sequence[float], random: np.random.Generator) -> Ints:
    """Return each row's part. Whole groups go, rarest class first, to the part that has least of that class."""
    groups, strata = strata_of(labels, groups)
    part_of = np.full(len(strata), -1)
    for rank, label in enumerate(np.bincount(labels).argsort(kind="stable")):
        members = labels == label
        sizes = np.bincount(groups[members], minlength=len(strata))
        waiting = random.permutation(np.flatnonzero(strata == rank))
        # Large groups go first, so that small ones can even the parts out.
        if len(set(shares)) == 1:
            waiting = waiting[np.argsort(-sizes[waiting], kind="stable")]
        parts = part_of[groups]
        heap = [
            (int((members & (parts == part)).sum()) / share, -share, int((parts == part).sum()), part)
            for part, share in enumerate(shares)
        ]
        heapq.heapify(heap)
        for group, size in zip(waiting.tolist(), sizes[waiting].tolist(), strict=True):
            load, minus_share, total, part = heap[0]
            part_of[group] = part
            heapq.heapreplace(heap, (load - size / minus_share, minus_share, total, part))
    return part_of[groups]


def _cross_validation_folds(repeat: int, parts: Ints, usable: Mask) -> list[Fold]:
    """Return a fold per part. Each row is scored once as a training row too, by the fold after its own."""
    members = [np.flatnonzero(parts == part) for part in np.unique(parts[parts >= 0])]
    training = [np.setdiff1d(np.flatnonzero(usable), rows) for rows in members]
    return [
        Fold(repeat, number, training[number], {"training": members[number - 1], "validation": rows})
        for number, rows in enumerate(members)
    ]


def _splitter_folds(given: list[GivenFold], repeats: int) -> list[Fold]:
    """Return a splitter's folds, so many times over."""
    rounds = [list(own) for _, own in groupby(given, lambda fold: fold.repeat)]
    folds = []
    for repeat, own in enumerate(rounds * repeats):
        for at, (first_repeat, training, validation) in enumerate(own):
            trained = np.intersect1d(training, own[at - 1].validation)
            scored: dict[Part, Ints] = {"training": trained if len(trained) else training, "validation": validation}
            # Splits that all overlap still share training rows, which only their numbers tell the intervals.
            folds.append(Fold(repeat, first_repeat if len(rounds) == len(given) else at, training, scored))
    return folds


def _held_out(repeat: int, parts: Ints) -> Fold:
    """Return the one fold of rows that each have a `_Role`."""
    scored = {name: np.flatnonzero(parts == role) for role, name in enumerate(PARTS)}
    return Fold(
        repeat, 0, np.flatnonzero(parts <= _Role.TRAINING), {name: rows for name, rows in scored.items() if len(rows)}
    )


def _given_parts(cohort: Cohort, column: str) -> tuple[Cohort, Ints, bool]:
    """Return the rows that a split column can keep, their parts, and whether the parts are named or are folds."""
    values = strings(value.strip().lower() for value in column_of(cohort.dataset, column, "--split-column"))
    names = sorted(set(values) - {""})
    is_named = all(name in PART_NAMES for name in names)
    if not 2 <= len(names) <= MOST_FOLDS or (not is_named and any(name in PART_NAMES for name in names)):
        raise ArgumentError(
            f'the split column "{column}" holds {", ".join(names[:8]) or "nothing"}. '
            "It needs train with val or test, or the names of two or more folds. To pool its rows, give --folds.",
            "split_column",
        )
    order = ["train", "validation", "test"] if is_named else names
    number = {name: order.index(PART_NAMES.get(name, name)) for name in names}
    parts = np.array([number.get(value, -1) for value in values])
    last = np.full(cohort.groups.max() + 1, -1)
    np.maximum.at(last, cohort.groups, parts)
    gone = (parts < 0) | (parts < last[cohort.groups])
    reasons = strings(["its group also lies in a later part of the split", "no value in the split column"])
    return cohort.without(gone, reasons[(parts < 0).astype(int)]), parts[~gone], is_named


def _check(plan: SplitPlan) -> SplitPlan:
    dataset = plan.cohort.dataset
    for fold in plan.folds:
        counts = np.bincount(dataset.labels[fold.training], minlength=len(dataset.classes))
        if not counts.all():
            name = dataset.classes[counts.argmin()]
            raise TwostageError(
                f"the split leaves no {name} image to train on. Use another split, --merge or --drop-class {name}."
            )
    scored = [label for fold in plan.folds for label in np.unique(dataset.labels[fold.scored.get("validation", [])])]
    if len(set(scored)) < 2:
        raise TwostageError("the split leaves fewer than two classes to validate on. Use --folds, or more images.")
    return plan


def plan(cohort: Cohort, protocol: SplitProtocol, seen: Mask | None = None) -> SplitPlan:
    """Return the fits of a protocol. Rows that a fine-tuned backbone has `seen` may train, and are never scored."""
    given: Ints = np.zeros(len(cohort.rows), np.int64)
    is_named, seen_rows = True, cohort.rows[:0] if seen is None else cohort.rows[seen]
    if protocol.column is not None:
        cohort, given, is_named = _given_parts(cohort, protocol.column)
    given[np.isin(cohort.rows, seen_rows)] = _Role.TRAINING_UNSCORED
    pool, folds = given == _Role.TRAINING, []
    if (given == _Role.TRAINING_UNSCORED).all():
        raise TwostageError(
            "the backbone was fine-tuned on every one of these images or lesions, so none can be scored."
        )
    count = protocol.folds or DEFAULT_FOLDS
    if protocol.cv is not None:
        cohort, splits = given_folds(protocol.cv, cohort, ~pool)
        name, description = "cv", f"{protocol.cv.title} ({len(splits)} in all)"
        folds = _splitter_folds(splits, protocol.repeats)
    elif not is_named:
        name, description = "column", f'cross-validation over the folds in the column "{protocol.column}"'
        folds = [
            fold
            for repeat in range(protocol.repeats)
            for fold in _cross_validation_folds(repeat, given, np.ones(len(given), bool))
        ]
    elif (given == _Role.VALIDATION).any():
        name, description = "column", f'the split in the column "{protocol.column}"'
        folds = [_held_out(repeat, given) for repeat in range(protocol.repeats)]
    else:
        if not pool.any():
            raise TwostageError(f'the split column "{protocol.column}" leaves no training rows to validate on.')
        shares = shares_of(protocol.split) if protocol.split else [1.0] * count
        for repeat in range(protocol.repeats):
            parts = np.full(len(given), -1)
            random = np.random.default_rng([protocol.seed, repeat])
            parts[pool] = assign(cohort.dataset.labels[pool], cohort.groups[pool], shares, random)
            folds += (
                [_held_out(repeat, parts)]
                if protocol.split
                else _cross_validation_folds(repeat, parts, given <= _Role.TRAINING)
            )
        name, description = "split", f"a stratified, grouped {protocol.split} split"
        if not protocol.split:
            name, description = "cross-validation", f"stratified, grouped {folds[-1].number + 1}-fold cross-validation"
        if (given == _Role.TEST).any():
            description += f', with the test rows of the column "{protocol.column}" scored by a refit'
            folds.append(
                Fold(0, 0, np.flatnonzero(given <= _Role.TRAINING), {"test": np.flatnonzero(given == _Role.TEST)})
            )
    if protocol.repeats > 1:
        description += f", repeated {protocol.repeats} times"
    return _check(SplitPlan(cohort, folds, name, description))
