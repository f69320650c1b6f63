"""Matching the labels of new images to a model's classes, and telling which images it was trained on."""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats
from twostage._runtime.messages import log
from twostage.evaluation.classes import aligned
from twostage.evaluation.cohorts import Cohort
from twostage.formats.model import Model, read_training_images
from twostage.formats.predictions import Predictions
from twostage.inference.inputs import Inputs
from twostage.inference.merging import ClassMerge


class Scorable(NamedTuple):
    """The labelled images of a model's classes. `Predictions.rows` are positions in the inputs."""

    cohort: Cohort
    """Every input, numbered by the model's classes and then by those that it lacks."""
    new: Predictions
    """Those whose picture, lesion and patient the model was not trained on."""
    with_seen: Predictions
    unknown_classes: dict[str, int]
    """The number of images in each class that the model lacks."""


def scorable(model: Model, inputs: Inputs, merge: ClassMerge, decision: Floats, probabilities: Floats) -> Scorable:
    """Return the rows that can be scored, given the outputs for every input in the merged classes."""
    linked = lru_cache(partial(Cohort.of, inputs.dataset, inputs.fingerprints, inputs.searched))
    dataset = aligned(merge.dataset(), lambda: linked().pictures, merge.classes, merge.positive)
    counts = zip(dataset.classes, dataset.counts.tolist(), strict=True)
    if unknown := {name: count for name, count in counts if name not in merge.classes}:
        listed = ", ".join(f"{name} ({count:,})" for name, count in unknown.items())
        log.warning(f"The model lacks these classes, so their images are not scored: {listed}. See --merge.")
    labelled = np.flatnonzero(dataset.labels >= 0)
    cohort = replace(linked(), dataset=dataset)
    rows = cohort.predictions(labelled, decision[labelled], probabilities[labelled]).known
    seen = np.zeros(len(dataset), bool)
    for trained in filter(None, (read_training_images(Path(model)), model.embedder.seen)):
        seen |= cohort.shared_with(trained) != ""
    return Scorable(cohort, rows[~seen[rows.rows]], rows, unknown)
