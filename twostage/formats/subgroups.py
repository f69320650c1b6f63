"""How results store subgroups and the gaps between them, and both as text for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from twostage._runtime.messages import listed
from twostage.formats.schema import Metrics, Part

FEWEST_GROUPS = 10
"""A class is compared between two subgroups only if each holds this many groups of it."""
_MOST_COLUMNS = 60
BLANK = "(blank)"
SCORE_KEYS: dict[Part, str] = {"validation": "subgroups", "test": "test_subgroups"}
"""The key under which an entry holds each part's subgroups."""
_MOST_STATED = 3


class Gap(TypedDict):
    """The score of one subgroup minus that of another."""

    higher: str
    lower: str
    classes: list[str]
    """The score is the recall of one class, or the mean recall of several."""
    difference: float
    interval: list[float]
    """It holds together with those of the column's other gaps."""


class Breakdown(NamedTuple):
    """One column's subgroups in one part, under one technique."""

    technique: str
    part: Part
    column: str
    scores: dict[str, Metrics]
    gaps: list[Gap] | None
    """None where they were not measured, as before release 0.2."""
    classes: Sequence[str]
    positive: str | None
    unit: str = "image"
    """What the counts are of."""

    @property
    def title(self) -> str:
        return f"{self.technique} by {self.column}, on {self.part} images"

    def too_few(self, value: str) -> list[str]:
        """Return the classes of which a subgroup holds too few to be compared."""
        groups = self.scores[value].get("groups")
        return [name for name in self.classes if groups[name] < FEWEST_GROUPS] if groups else []

    def score_name(self, classes: Sequence[str]) -> str:
        """Return what a sentence calls the mean recall of some classes."""
        if len(classes) == len(self.classes):
            return "balanced accuracy"
        if len(classes) > 1:
            return f"mean recall of {listed(classes) if len(classes) < 5 else f'{len(classes)} classes'}"
        if self.positive is None:
            return f"recall of {classes[0]}"
        return "sensitivity" if classes[0] == self.positive else "specificity"


def breakdowns(data: Mapping[str, Any], technique: str) -> list[Breakdown]:
    """Return every column's subgroups in each part, from the whole of results.json."""
    entry = next(entry for entry in data["techniques"] if entry["name"] == technique)
    gaps = entry.get("subgroup_gaps", {})
    setting = data["classes"], data["positive"], data["protocol"].get("unit", "image")
    return [
        Breakdown(technique, part, column, scores, gaps.get(part, {}).get(column), *setting)
        for part, key in SCORE_KEYS.items()
        for column, scores in entry.get(key, {}).items()
        if scores
    ]


def featured_name(data: Mapping[str, Any]) -> str:
    """Return the entry that is shown in detail: the recommended one, or else the best."""
    return str(data.get("recommended") or data["best"])


def is_shown(gap: Gap) -> bool:
    """Return whether a gap is more than chance explains."""
    return gap["interval"][0] > 0


def _stated(breakdown: Breakdown, gap: Gap) -> str:
    low, high = gap["interval"]
    return (
        f'{breakdown.score_name(gap["classes"])} is higher for "{gap["higher"]}" than for "{gap["lower"]}" '
        f"by {gap['difference']:.2f} ({low:+.2f} to {high:+.2f})"
    )


def _not_compared(breakdown: Breakdown) -> Iterator[str]:
    for value in breakdown.scores:
        if value != BLANK and (few := breakdown.too_few(value)):
            every = len(few) == len(breakdown.classes)
            yield f'"{value}" ({"every class" if every else ", ".join(few) if len(few) < 5 else f"{len(few)} classes"})'


def gap_sentences(breakdown: Breakdown) -> list[str]:
    """Return which gaps the data show, and what had too few images to be compared."""
    if breakdown.gaps is None:
        return []
    shown = list(filter(is_shown, breakdown.gaps))
    if shown:
        stated = "; ".join(_stated(breakdown, gap) for gap in shown[:_MOST_STATED])
        lead = f"Of {len(shown)} gaps that are shown, the clearest" if len(shown) > _MOST_STATED else "Shown to differ"
        sentences = [f"{lead}: {stated}."]
    elif breakdown.gaps:
        nearest = _stated(breakdown, breakdown.gaps[0])
        sentences = [f"No gap is shown, which does not rule one out. The nearest: {nearest}."]
    else:
        sentences = ["No two subgroups could be compared."]
    if few := list(_not_compared(breakdown)):
        sentences.append(f"Not compared, with under {FEWEST_GROUPS} independent cases of a class: {', '.join(few)}.")
    return sentences


def subgroup_rows(breakdown: Breakdown) -> list[list[str]]:
    """Return a head and a row for each subgroup: each class's recall, with its number of images.

    Where there are too many classes for a terminal, only the mean of their recalls is given.
    """

    def mean(own: Metrics) -> str:
        return "none" if own["balanced_accuracy"] is None else f"{own['balanced_accuracy']:.2f}"

    def cell(own: Metrics, name: str) -> str:
        recall = own["sensitivity"][name]
        count = f" of {own['counts'][name]:,}" if "counts" in own else ""
        return "none" if recall is None else f"{recall:.2f}{count}"

    names = breakdown.classes
    if len(names) > _MOST_COLUMNS:
        rows = [[value, f"{own['images']:,}", mean(own)] for value, own in breakdown.scores.items()]
        return [[breakdown.column, f"{breakdown.unit}s", "mean of the classes"], *rows]
    head = [name if breakdown.positive is None else f"{breakdown.score_name([name])} ({name})" for name in names]
    return [
        [breakdown.column, f"{breakdown.unit}s", *head],
        *([value, f"{own['images']:,}", *(cell(own, c) for c in names)] for value, own in breakdown.scores.items()),
    ]
