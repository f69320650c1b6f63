"""What is wrong with a dataset before any technique is tried on it."""

from collections import Counter
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from twostage._runtime.arrays import Ints, Mask
from twostage.auditing.label_issues import Doubt
from twostage.data.groups import matches
from twostage.data.records import Fingerprints
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.splits import DEFAULT_FOLDS


class Member(TypedDict):
    """One image of a matched set."""

    image: str
    label: str | None


class Shared(TypedDict):
    image: str
    shares: str


class Overlap(TypedDict):
    counts: dict[str, int]
    images: list[Shared]


class Shortcut(TypedDict):
    statement: str


class Review(TypedDict):
    """The files that `audit -o` wrote, and the command that gives the table back."""

    page: str
    corrections: str
    command: str


class Audit(TypedDict):
    """What `audit --json` prints."""

    cache: str
    summary: list[str]
    images: int
    grouping: str
    copies: list[list[Member]]
    lookalikes: list[list[Member]]
    contradictions: list[list[Member]]
    groups_per_class: dict[str, int]
    thin_classes: dict[str, int]
    overlap: Overlap | None
    doubted: list[Doubt]
    doubted_note: str
    shortcuts: list[Shortcut]
    review: NotRequired[Review]


class TestMatch(NamedTuple):
    """A row of the test set, and the rows that show its picture or its lesion."""

    test_row: int
    copies: list[int]
    lookalikes: list[int]


def _sets(cohort: Cohort, rows: Mask, numbers: Ints) -> list[list[Member]]:
    """Return the given rows, gathered by their numbers."""
    dataset, sets = cohort.dataset, dict[int, list[Member]]()
    for row in np.flatnonzero(rows):
        label = dataset.classes[dataset.labels[row]] if dataset.labels[row] >= 0 else None
        sets.setdefault(numbers[row], []).append({"image": dataset.ids[row], "label": label})
    return list(sets.values())


def _overlap(cohort: Cohort, test: Fingerprints) -> Overlap:
    shared = cohort.shared_with(test)
    rows = np.flatnonzero(shared != "")
    images = [Shared(image=cohort.dataset.ids[row], shares=shared[row]) for row in rows]
    return {"counts": dict(Counter(shared[rows])), "images": images}


def findings(
    cohort: Cohort,
    test: Fingerprints | None,
    *,
    cache: str,
    doubted: list[Doubt],
    doubted_note: str,
    shortcuts: list[Shortcut],
) -> Audit:
    """Return the matched sets, thin classes and overlap with a test set, beside what trained heads have found."""
    groups = dict(zip(cohort.dataset.classes, cohort.group_counts().tolist(), strict=True))
    pictures, lookalikes = cohort.pictures, cohort.links.lookalikes
    copies = np.bincount(pictures)[pictures]
    return {
        "cache": cache,
        "summary": [],
        "images": len(cohort.rows),
        "grouping": cohort.grouping(),
        "copies": _sets(cohort, copies > 1, pictures),
        "lookalikes": _sets(cohort, np.bincount(lookalikes)[lookalikes] > copies, lookalikes),
        "contradictions": _sets(cohort, cohort.contradicted(), pictures),
        "groups_per_class": groups,
        "thin_classes": {name: count for name, count in groups.items() if count < DEFAULT_FOLDS},
        "overlap": _overlap(cohort, test) if test else None,
        "doubted": doubted,
        "doubted_note": doubted_note,
        "shortcuts": shortcuts,
    }


def labels_of(members: list[Member]) -> list[str]:
    """Return the different labels of a set, sorted."""
    return sorted({member["label"] for member in members if member["label"]})


def matches_with(test: Fingerprints, ours: Fingerprints, shared: list[int]) -> list[TestMatch]:
    """Return the test images that the pixels match with any of the `shared` rows, those with copies first."""
    if not shared:
        return []
    found: dict[int, TestMatch] = {}
    others, are_copies = matches(ours.take(np.array(shared)), test)
    for row, other, is_copy in zip(shared, others.tolist(), are_copies, strict=True):
        if other >= 0:
            match = found.setdefault(other, TestMatch(other, [], []))
            (match.copies if is_copy else match.lookalikes).append(row)
    return sorted(found.values(), key=lambda match: not match.copies)
