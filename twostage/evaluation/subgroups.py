"""Scores within each value of a metadata column, and the gaps between them."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Array, Floats, Mask, Strings, strings
from twostage._runtime.messages import log
from twostage.data.duplicates.sets import first_of_each
from twostage.data.records import Dataset
from twostage.errors import ArgumentError
from twostage.evaluation.intervals import LEVEL, evaluate, freedom_of, widening_of
from twostage.evaluation.splits import column_of
from twostage.formats.predictions import Predictions
from twostage.formats.schema import Part
from twostage.formats.subgroups import BLANK, FEWEST_GROUPS, Gap

Masks = dict[str, Mask]
"""Which rows of a dataset are in each subgroup."""

_MOST_SUBGROUPS = 20
_MOST_UNCUT = 8
_NO_NUMBER = {"", "na", "n/a", "nan", "none", "null", "unknown", "?", "-"}
_SUBGROUP_METRICS = ("balanced_accuracy", "accuracy", "auc")


def _column_and_cuts(dataset: Dataset, by: str) -> tuple[str, list[float]]:
    """Return the parts of `age:40,60`. A column's own name may hold a colon."""
    if ":" not in by or by.strip().casefold() in map(str.casefold, dataset.metadata):
        return by, []
    column, _, points = by.rpartition(":")
    column_of(dataset, column, "--by")
    try:
        cuts = sorted({float(point) for point in points.split(",")})
    except ValueError:
        cuts = []
    if not 0 < len(cuts) < _MOST_SUBGROUPS or not all(map(math.isfinite, cuts)):
        raise ArgumentError(
            f'--by "{by}" needs 1 to {_MOST_SUBGROUPS - 1} numbers after the colon, as in {column}:40,60.'
        )
    return column, cuts


def _number(text: str) -> float | None:
    """Return NaN for a missing value, and None for any other word."""
    try:
        return math.nan if text.strip().casefold() in _NO_NUMBER else float(text)
    except ValueError:
        return None


def _by_word(values: Strings, by: str) -> Masks:
    spelling = {name.casefold(): name for name in sorted(set(values) - {""})}
    if len(spelling) > _MOST_SUBGROUPS:
        raise ArgumentError(f'--by "{by}" has {len(spelling):,} values; the most is {_MOST_SUBGROUPS}.')
    folded = strings(value.casefold() for value in values)
    return {name: folded == key for key, name in spelling.items()} | {BLANK: values == ""}


def _by_number(numbers: Floats, cuts: list[float], leading: int) -> Masks:
    """Return bands between the cuts. Without any, many values are cut at the quartiles of the `leading` rows."""
    known = np.isfinite(numbers)
    if cuts:
        ends = [f"{cut:.10g}" for cut in cuts]
        names = [f"under {ends[0]}", *(f"{a} to under {b}" for a, b in pairwise(ends)), f"{ends[-1]} and over"]
        band = np.searchsorted(cuts, numbers, side="right")
        return {name: known & (band == at) for at, name in enumerate(names)} | {BLANK: ~known}
    edges = np.unique(own := numbers[:leading][known[:leading]])
    if len(edges) > _MOST_UNCUT:
        edges = np.unique(np.quantile(own, [0.25, 0.5, 0.75, 1], method="lower"))
    elif len(with_test := np.unique(numbers[known])) <= _MOST_SUBGROUPS:
        edges = with_test
    band = np.searchsorted(edges[:-1], numbers)
    bands = [known & (band == at) for at in range(len(edges))]
    masks = {" to ".join(f"{end:.10g}" for end in sorted({numbers[m].min(), numbers[m].max()})): m for m in bands}
    return masks | {BLANK: ~known}


def _masks(datasets: Sequence[Dataset], by: str) -> list[Masks]:
    """Return the same subgroups in each dataset. The first decides how the column is cut."""
    column, cuts = _column_and_cuts(datasets[0], by)
    columns = [column_of(dataset, column, "--by") for dataset in datasets]
    values = np.concatenate(columns)
    parsed = {value: _number(value) for value in set(values)}
    words = sorted(value for value, number in parsed.items() if number is None)
    if not cuts and not set(words).isdisjoint(columns[0]):
        masks = _by_word(values, by)
    elif words:
        raise ArgumentError(f'--by "{by}" needs numbers, and the column holds "{words[0]}".')
    else:
        masks = _by_number(np.array([parsed[value] for value in values]), cuts, len(columns[0]))
    ends = np.cumsum([0, *map(len, columns)])
    return [{name: mask[a:b] for name, mask in masks.items() if mask[a:b].any()} for a, b in pairwise(ends)]


def subgroups_of(dataset: Dataset, column: str) -> Masks:
    """Return which rows have each value of a column.

    Numbers with many values are cut at their quartiles, or where the column is given as `age:40,60`.
    """
    return _masks([dataset], column)[0]


def subgroups_by_part(by: Sequence[str], dataset: Dataset, test: Dataset | None) -> dict[Part, dict[str, Masks]]:
    """Return each column's subgroups. A separate test set is cut at the same points, if it has the column."""
    found: dict[Part, dict[str, Masks]] = {"validation": {column: subgroups_of(dataset, column) for column in by}}
    found["test"] = {} if test else found["validation"]
    for column in by:
        try:
            if test:
                found["validation"][column], found["test"][column] = _masks([dataset, test], column)
        except ArgumentError as error:
            log.warning(f"The test set is not scored by {column}. There, {error}")
    return found


def _group_counts(rows: Predictions, classes: Sequence[str]) -> dict[str, int]:
    return {name: len(np.unique(rows.groups[rows.labels == label])) for label, name in enumerate(classes)}


def subgroup_scores(rows: Predictions, masks: Mapping[str, Mask], *setting: Any) -> dict[str, Any]:
    """Return the counts and metrics of each subgroup. `setting` is the rest of the arguments of `evaluate`."""
    found, rows, classes = {}, rows.known, setting[0]
    for value, mask in masks.items():
        if len(members := rows[mask[rows.rows]]):
            stored = evaluate(members, *setting)[0]
            per_class = stored["per_class"]
            counts = np.bincount(members.labels[first_of_each(members.pictures)], minlength=len(classes))
            found[value] = {
                "images": int(counts.sum()),
                "counts": dict(zip(classes, counts.tolist(), strict=True)),
                "groups": _group_counts(members, classes),
                **{name: stored[name] for name in _SUBGROUP_METRICS},
                "intervals": {name: stored["intervals"][name] for name in _SUBGROUP_METRICS},
                "sensitivity": {name: own["sensitivity"] for name, own in per_class.items()},
                "sensitivity_intervals": {name: own["intervals"]["sensitivity"] for name, own in per_class.items()},
            }
    return found


class _Recall(NamedTuple):
    """Of one class in one subgroup."""

    draws: Floats
    """In the sample, and then in each resample."""
    groups: int

    @property
    def unseen_variance(self) -> float:
        """What resampling misses near 0 and 1. As in Agresti and Caffo's interval, a hit and a miss are added."""
        recall, count = self.draws[0], self.groups
        shrunk = (recall * count + 1) / (count + 2)
        return float(max(shrunk * (1 - shrunk) - recall * (1 - recall), 0) / count)


def _recalls(rows: Predictions, classes: tuple[str, ...], positive: int | None, weights: Array) -> dict[str, _Recall]:
    """Return the recall of each class that has enough groups."""
    return {
        name: _Recall(evaluate(rows[rows.labels == label], classes, positive, weights)[1]["accuracy"], groups)
        for label, (name, groups) in enumerate(_group_counts(rows, classes).items())
        if groups >= FEWEST_GROUPS
    }


def _gap(
    recalls: dict[str, dict[str, _Recall]], pair: tuple[str, str], classes: list[str], tail: float, widening: float
) -> Gap:
    from scipy.special import stdtrit

    sides = [[recalls[value][name] for name in classes] for value in pair]
    first, second = (np.mean([recall.draws for recall in side], axis=0) for side in sides)
    both = [*sides[0], *sides[1]]
    variance = np.nanvar((first - second)[1:]) + sum(recall.unseen_variance for recall in both) / len(classes) ** 2
    freedom = freedom_of(np.array([recall.groups for recall in both], float))
    margin = widening * float(-stdtrit(freedom, tail) * np.sqrt(variance * (1 + 1 / freedom)))
    difference = float(abs(first[0] - second[0]))
    higher, lower = pair if first[0] >= second[0] else pair[::-1]
    interval = [max(difference - margin, -1.0), min(difference + margin, 1.0)]
    return {"higher": higher, "lower": lower, "classes": classes, "difference": difference, "interval": interval}


def subgroup_gaps(
    rows: Predictions, masks: Mapping[str, Mask], classes: tuple[str, ...], positive: int | None, weights: Array
) -> list[Gap]:
    """Return the gaps between every two subgroups, the clearest first: in each class's recall, and in their mean.

    Only classes with `FEWEST_GROUPS` in both subgroups are compared, so a different mix of classes is never a gap.
    Both sides are scored on the same resamples, and the intervals hold for all the gaps at once (Bonferroni).
    """
    rows = rows.known
    recalls = {
        value: _recalls(rows[mask[rows.rows]], classes, positive, weights)
        for value, mask in masks.items()
        if value != BLANK
    }
    compared = []
    for pair in combinations(recalls, 2):
        shared = [name for name in recalls[pair[0]] if name in recalls[pair[1]]]
        compared += [(pair, [name]) for name in shared]
        if len(shared) > 1:
            compared.append((pair, shared))
    gaps = [_gap(recalls, pair, names, (1 - LEVEL) / 2 / len(compared), widening_of(rows)) for pair, names in compared]
    return sorted(gaps, key=lambda gap: -gap["difference"] / (gap["difference"] - gap["interval"][0]))
