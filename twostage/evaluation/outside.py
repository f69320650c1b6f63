"""Scoring a finished model on images from elsewhere, and saying what the scores mean."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from twostage._runtime.arrays import Array
from twostage._runtime.messages import listed
from twostage.evaluation.comparison import unknown_calls
from twostage.evaluation.intervals import evaluate
from twostage.evaluation.probabilities import brier, calibration_curve, decision_curve, sensitivity_at
from twostage.formats.predictions import Predictions
from twostage.formats.schema import Metrics
from twostage.formats.subgroups import FEWEST_GROUPS
from twostage.formats.summary import with_interval
from twostage.formats.validation import Validation


def outside_metrics(
    rows: Predictions, names: tuple[str, ...], positive: int | None, weights: Array, specificity: float
) -> Metrics:
    """Return a sweep's test metrics, and those of the probabilities. `names` go on to classes that the model lacks."""
    known, count = rows.known, rows.scores.shape[1]
    judged = {names[label]: label for label in (range(count) if positive is None else [positive])}
    return evaluate(known, names[:count], positive, weights)[0] | {
        "unknown_classes": unknown_calls(rows, names),
        "brier": brier(known, weights),
        "calibration": {name: calibration_curve(known, label) for name, label in judged.items()},
        "at_specificity": {name: sensitivity_at(known, label, specificity, weights) for name, label in judged.items()},
        "decision_curve": {name: decision_curve(known, label) for name, label in judged.items()},
    }


def thin_cautions(rows: Predictions, classes: tuple[str, ...]) -> Iterator[str]:
    """Yield which of the model's classes the data lack, and which they hold too little of."""
    groups = {name: len(np.unique(rows.groups[rows.labels == label])) for label, name in enumerate(classes)}
    if absent := [name for name, count in groups.items() if not count]:
        yield f"There is no image of {listed(absent)}. Balanced accuracy and AUC cover only the classes that occur."
    if few := [f"{name} ({count})" for name, count in groups.items() if 0 < count < FEWEST_GROUPS]:
        yield f"Few independent images stand behind the scores of {listed(few)}."


def _estimate(value: float, interval: list[float]) -> str:
    return with_interval({"value": value, "intervals": {"value": interval}}, "value")


def _overall(found: Validation) -> Iterator[str]:
    metrics, images = found.metrics, found.data["protocol"]["images"]
    present = [name for name, own in metrics["per_class"].items() if own["sensitivity"] is not None]
    start = f"On {images:,} image{'s' * (images > 1)} new to the model"
    if len(present) == 1:
        own = metrics["per_class"][present[0]]
        yield f"{start}, all {present[0]}, its recall is {with_interval(own, 'sensitivity')}."
        return
    yield (
        f"{start}, balanced accuracy is {with_interval(metrics, 'balanced_accuracy')} "
        f"and AUC is {with_interval(metrics, 'auc')}."
    )
    if metrics["intervals"]["balanced_accuracy"][0] <= 1 / len(present):
        yield "Its calls are not shown to be better than chance."
    if found.development and len(present) == len(found.data["classes"]):
        earlier = with_interval(found.development, "balanced_accuracy")
        yield f"On held-out images of its own source, balanced accuracy was {earlier}."


def _two_classes(found: Validation, positive: str) -> Iterator[str]:
    own: Mapping[str, Any] = found.metrics["per_class"][positive]
    if not (chosen := found.metrics["at_specificity"][positive]):
        return
    negative = next(name for name in found.data["classes"] if name != positive)
    yield (
        f"Sensitivity is {with_interval(own, 'sensitivity')} and specificity is {with_interval(own, 'specificity')}: "
        f"it misses {100 - 100 * own['sensitivity']:.0f} in 100 {positive} images, "
        f"and raises a false alarm on {100 - 100 * own['specificity']:.0f} in 100 {negative} ones."
    )
    yield (
        f"With the threshold moved to a specificity of {found.outside['specificity']:g} on these images, "
        f"sensitivity is {_estimate(chosen['sensitivity'], chosen['interval'])}."
    )


def _probabilities(found: Validation) -> Iterator[str]:
    score = found.metrics["brier"]
    if not score["without_model"]:  # The images are of one class.
        return
    better = score["interval"][1] < score["without_model"]
    yield (
        f"The Brier score is {_estimate(score['score'], score['interval'])}, which is "
        f"{'better' if better else 'worse' if score['interval'][0] > score['without_model'] else 'not clearly better'} "
        f"than the {score['without_model']:.3f} of knowing only how common each class is here."
    )
    curves = found.metrics["calibration"]
    name = max(curves, key=lambda name: abs(curves[name]["mean_predicted"] - curves[name]["mean_observed"]))
    yield (
        f"{'Its probabilities' if len(curves) == 1 else 'Where they are furthest off, its probabilities'} expect "
        f"{curves[name]['mean_predicted']:.1%} of the images to be {name}, and {curves[name]['mean_observed']:.1%} are."
    )


def _left_aside(found: Validation) -> Iterator[str]:
    outside, images = found.outside, found.data["protocol"]["images"]
    if outside["seen"]:
        yield f"Left out, since it was trained on their picture, lesion or patient: {outside['seen']:,}."
    if unknown := [f"{name} ({count:,})" for name, count in outside["unknown_classes"].items()]:
        yield f"Not scored, since the model lacks the class: {listed(unknown)}."
    if outside["unfamiliar"]:
        yield (
            f"Unlike the training images, and scored all the same: {outside['unfamiliar']:,} "
            f"({outside['unfamiliar'] / images:.1%})."
        )


def findings(found: Validation) -> list[str]:
    """Return the result in a few plain sentences, the main one first."""
    positive = found.data["positive"]
    calls = _two_classes(found, positive) if positive else ()
    return [*_overall(found), *calls, *_probabilities(found), *_left_aside(found)]
