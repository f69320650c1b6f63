"""The labels that a head trained on the other images doubts most."""

from typing import TypedDict

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.evaluation.cohorts import Cohort

_DOUBTS = 20
FOR_A_PERSON = "These are for a person to look at: the model is often the one in error."


class Doubt(TypedDict):
    image: str
    label: str
    label_probability: float
    suggested: str
    suggested_probability: float


def doubted(cohort: Cohort, rows: Ints, probabilities: Floats) -> list[Doubt]:
    """Return the pictures whose own label trails another class furthest in out-of-fold probability, each once."""
    dataset, labels = cohort.dataset, cohort.dataset.labels[rows]
    own, best = probabilities[np.arange(len(rows)), labels], probabilities.max(axis=1)
    order = np.argsort(own - best, kind="stable")
    firsts = np.sort(np.unique(cohort.pictures[rows[order]], return_index=True)[1])
    return [
        {
            "image": dataset.ids[rows[at]],
            "label": dataset.classes[labels[at]],
            "label_probability": float(own[at]),
            "suggested": dataset.classes[probabilities[at].argmax()],
            "suggested_probability": float(best[at]),
        }
        for at in order[firsts[:_DOUBTS]]
        if own[at] < best[at]
    ]
