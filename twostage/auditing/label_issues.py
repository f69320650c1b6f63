"""The labels that a head trained on the other images doubts most."""

from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.evaluation.cohorts import Cohort

_DOUBTS = 20


def doubted(cohort: Cohort, rows: Ints, probabilities: Floats) -> list[dict[str, Any]]:
    """Return the images whose own label trails another class furthest in out-of-fold probability."""
    dataset, labels = cohort.dataset, cohort.dataset.labels[rows]
    own, best = probabilities[np.arange(len(rows)), labels], probabilities.max(axis=1)
    return [
        {
            "image": dataset.ids[rows[at]],
            "label": dataset.classes[labels[at]],
            "label_probability": float(own[at]),
            "suggested": dataset.classes[probabilities[at].argmax()],
            "suggested_probability": float(best[at]),
        }
        for at in np.argsort(own - best, kind="stable")[:_DOUBTS]
        if own[at] < best[at]
    ]
