"""What is wrong with a dataset before any technique is tried on it."""

from collections import Counter
from typing import Any

import numpy as np

from twostage._runtime.arrays import Mask
from twostage.data.records import Fingerprints
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.splits import DEFAULT_FOLDS


def _sets(cohort: Cohort, rows: Mask) -> list[list[dict[str, Any]]]:
    """Return the given rows, gathered by picture."""
    dataset, sets = cohort.dataset, dict[int, list[dict[str, Any]]]()
    for row in np.flatnonzero(rows):
        label = dataset.classes[dataset.labels[row]] if dataset.labels[row] >= 0 else None
        sets.setdefault(cohort.pictures[row], []).append({"image": dataset.ids[row], "label": label})
    return list(sets.values())


def findings(cohort: Cohort, test: Fingerprints | None) -> dict[str, Any]:
    """Return the copies, contradictions, thin classes and overlap with a test set."""
    groups = dict(zip(cohort.dataset.classes, cohort.group_counts().tolist(), strict=True))
    found = {
        "images": len(cohort.rows),
        "grouping": cohort.grouping(),
        "copies": _sets(cohort, np.bincount(cohort.pictures)[cohort.pictures] > 1),
        "contradictions": _sets(cohort, cohort.contradicted()),
        "groups_per_class": groups,
        "thin_classes": {name: count for name, count in groups.items() if count < DEFAULT_FOLDS},
        "overlap": None,
    }
    if test:
        shared = cohort.shared_with(test)
        rows = np.flatnonzero(shared != "")
        images = [{"image": cohort.dataset.ids[row], "shares": shared[row]} for row in rows]
        found["overlap"] = {"counts": dict(Counter(shared[rows])), "images": images}
    return found
