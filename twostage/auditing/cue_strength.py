"""How well the class follows from what is not the lesion, measured on the folds that score the heads."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from twostage._runtime.arrays import Floats, Ints, Mask
from twostage.auditing.cues import Cue, border_cue, column_cues, file_cues, frame_cue
from twostage.evaluation.intervals import score
from twostage.evaluation.splits import SplitPlan
from twostage.formats.predictions import Predictions

_STRONG = 0.7
_STRONG_BORDER, _STRONG_BORDER_FOR_ONE_CLASS = 0.85, 0.9
_FALSE_ALARMS = 0.001
_MOST_OF_A_CLASS, _MOST_ROWS = 5000, 40_000
_AS_GOOD = 0.03


class Measured(NamedTuple):
    """A cue, the class that it gives away best, its AUC for that class against the rest, and its mean over classes."""

    cue: Cue
    label: int
    auc: float
    mean_auc: float

    @property
    def is_strong(self) -> bool:
        if self.cue.kind == "border":
            # A border also shows the skin around the lesion, and the edge of a large one.
            return self.mean_auc >= _STRONG_BORDER or self.auc >= _STRONG_BORDER_FOR_ONE_CLASS
        return self.auc >= _STRONG


def _sample(labels: Ints) -> Mask:
    """Return which rows are measured: all of a small class, and of a large one enough to settle an AUC."""
    counts = np.bincount(labels)
    most = min(_MOST_OF_A_CLASS, _MOST_ROWS / len(counts))
    return np.asarray(np.random.default_rng(0).random(len(labels)) * counts[labels] < most)


def _rows(plan: SplitPlan, rows: Ints, fold: int = 0) -> Predictions:
    """Return some rows with their labels and weights, and no scores yet."""
    nothing = np.empty((len(rows), 0))
    return plan.cohort.predictions(rows, nothing, nothing, fold=fold)


def _evidence(codes: Ints, training: Predictions, scored: Ints, classes: int) -> Floats:
    """Return (scored, classes) naive Bayes log odds of each class against the rest, given equal priors."""
    odds, weights = np.zeros((len(scored), classes)), training.weights
    for trait in codes.T:
        size = trait.max() + 1
        cells = trait[training.rows] * classes + training.labels
        inside = np.bincount(cells, weights, size * classes).reshape(size, classes)
        everyone = inside.sum(axis=1, keepdims=True)
        # Each side is drawn towards the rates of all rows, so that a value that training lacks tells nothing.
        usual = (everyone + 1) / (everyone + 1).sum()
        own, rest = ((side + usual) / (side.sum(axis=0) + 1) for side in (inside, everyone - inside))
        odds += np.log(own / rest)[trait[scored]]
    return odds


def _chance_errors(rows: Predictions, classes: int) -> Floats:
    """Return the standard error of each class's AUC where the cue tells nothing, if a group's rows go together."""
    groups, errors = np.unique(rows.groups, return_inverse=True)[1], np.full(classes, np.inf)
    weights = rows.weights
    for label in np.unique(rows.labels):
        sides = [np.bincount(groups, weights * side) for side in (rows.labels == label, rows.labels != label)]
        if all(side.any() for side in sides):
            errors[label] = np.sqrt(sum((side**2).sum() / side.sum() ** 2 for side in sides) / 12)
    return errors


def _cues(plan: SplitPlan, sample: Ints) -> Iterator[Cue]:
    yield from column_cues(plan.cohort, sample)
    if (signatures := plan.cohort.fingerprints.signatures) is not None:
        yield from file_cues(signatures["acquisition"])
        yield frame_cue(signatures["acquisition"])
        yield border_cue(signatures["acquisition"], sample)


def measured_cues(plan: SplitPlan, positive: int | None) -> list[Measured]:
    """Return each cue that tells some class from the rest by more than chance explains."""
    classes, is_sampled = plan.cohort.dataset.classes, _sample(plan.cohort.dataset.labels)
    cues = [cue for cue in _cues(plan, np.flatnonzero(is_sampled)) if np.ptp(cue.codes, axis=0).any()]
    if not cues:
        return []
    folds = [
        [_rows(plan, rows[is_sampled[rows]], fold.number) for rows in (fold.training, fold.scored["validation"])]
        for fold in plan.folds
        if fold.repeat == 0 and "validation" in fold.scored
    ]
    if not len(scored := Predictions.pooled([own for _, own in folds])):
        return []
    labels = range(len(classes)) if positive is None else [positive]
    floors = 0.5 - ndtri(_FALSE_ALARMS / len(cues) / len(labels)) * _chance_errors(scored, len(classes))
    found = []
    for cue in cues:
        odds = np.concatenate([_evidence(cue.codes, training, own.rows, len(classes)) for training, own in folds])
        scores = expit(odds / cue.codes.shape[1]).astype(np.float32)
        metrics = score(replace(scored, scores=scores, probabilities=scores), classes, positive, resamples=0)
        aucs = {label: metrics["per_class"][classes[label]]["auc"] or 0 for label in labels}
        if sure := [label for label in labels if aucs[label] > floors[label]]:
            best = max(sure, key=aucs.__getitem__)
            found.append(Measured(cue, best, aucs[best], metrics["auc"]))
    return found


def _halved(found: Measured, plan: SplitPlan) -> Measured:
    """Return a cue that names no sources with two: the images where it points to the class, and the others."""
    dataset = plan.cohort.dataset
    sample = _rows(plan, np.flatnonzero(_sample(dataset.labels)))
    odds = _evidence(found.cue.codes, sample, np.arange(len(dataset)), len(dataset.classes))[:, [found.label]]
    sources = ["other borders", f"borders typical of {dataset.classes[found.label]}"]
    return found._replace(cue=found.cue._replace(codes=(odds > 0).astype(np.int64), sources=sources))


def strong_cues(plan: SplitPlan, positive: int | None) -> list[Measured]:
    """Return the strong cues, each with its sources: columns, strongest first, then files, frames and borders."""
    strong = [found for found in measured_cues(plan, positive) if found.is_strong]
    columns = sorted((found for found in strong if found.cue.kind == "column"), key=lambda found: -found.auc)
    files = [found for found in strong if found.cue.kind == "files"]
    # The coarsest sorting that tells about as much has the largest sources to score.
    coarsest = [found for found in files if found.auc >= max(other.auc for other in files) - _AS_GOOD][:1]
    borders = [found for found in strong if found.cue.kind in ("frame", "border")]
    return [found if found.cue.sources else _halved(found, plan) for found in (*columns, *coarsest, *borders)]
