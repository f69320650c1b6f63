"""Scores within each value of a metadata column."""

from typing import Any

import numpy as np

from twostage._runtime.arrays import strings
from twostage.data.records import Dataset
from twostage.errors import ArgumentError
from twostage.evaluation.intervals import evaluate
from twostage.evaluation.splits import column_of
from twostage.formats.predictions import Predictions

_MOST_SUBGROUPS = 20
_SUBGROUP_METRICS = ("balanced_accuracy", "accuracy", "auc")


def subgroups_of(dataset: Dataset, column: str) -> dict[str, Any]:
    """Return which rows have each value of a column. Numbers with many values are cut at their quartiles."""
    values = column_of(dataset, column, "--by")
    names = sorted(set(values) - {""})
    try:
        numbers = np.array([float(value or "nan") for value in values])
    except ValueError:
        if len(names) > _MOST_SUBGROUPS:
            raise ArgumentError(f'--by "{column}" has {len(names):,} values; the most is {_MOST_SUBGROUPS}.') from None
        spelling = {name.casefold(): name for name in names}
        folded = strings(value.casefold() for value in values)
        masks = {name: folded == key for key, name in spelling.items()}
    else:
        known = ~np.isnan(numbers)
        edges = np.unique(numbers[known])
        if len(edges) > 8:
            edges = np.unique(np.quantile(numbers[known], [0.25, 0.5, 0.75, 1], method="lower"))
        bands = [known & (np.searchsorted(edges, numbers) == band) for band in range(len(edges))]
        masks = {" to ".join(f"{end:g}" for end in sorted({numbers[m].min(), numbers[m].max()})): m for m in bands}
        values = np.where(known, values, "")
    return masks | ({"(blank)": values == ""} if (values == "").any() else {})


def subgroup_scores(rows: Predictions, masks: dict[str, Any], *setting: Any) -> dict[str, Any]:
    """Return the metrics of each subgroup. `setting` is the rest of the arguments of `evaluate`."""
    found = {}
    for value, mask in masks.items():
        if len(members := rows[mask[rows.rows]]):
            stored = evaluate(members, *setting)[0]
            found[value] = {
                "images": len(np.unique(members.pictures)),
                **{name: stored[name] for name in _SUBGROUP_METRICS},
                "intervals": {name: stored["intervals"][name] for name in _SUBGROUP_METRICS},
                "sensitivity": {name: scores["sensitivity"] for name, scores in stored["per_class"].items()},
            }
    return found
