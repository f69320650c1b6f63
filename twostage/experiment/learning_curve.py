"""Would more images help? The recommended candidate, trained on a quarter and on half of each fold's groups."""

from collections.abc import Mapping

import numpy as np

from twostage.evaluation.differences import differences
from twostage.evaluation.intervals import Estimates, resample
from twostage.evaluation.splits import Fold, SplitPlan, assign
from twostage.evaluation.verdicts import sign_of
from twostage.formats.predictions import Predictions
from twostage.formats.schema import METRIC_TITLES, CurvePoint, LearningCurve


def first_folds(plan: SplitPlan) -> list[Fold]:
    """Return the folds that the first repeat validates."""
    return [fold for fold in plan.folds if fold.repeat == 0 and "validation" in fold.scored]


def smaller_folds(plan: SplitPlan, seed: int) -> dict[float, list[Fold]]:
    """Return, by share, the folds with that share of their training groups. A share that loses a class is left out."""
    labels, groups = plan.cohort.dataset.labels, plan.cohort.groups
    found: dict[float, list[Fold]] = {0.25: [], 0.5: []}
    for fold in first_folds(plan):
        rows = fold.training
        quarters = assign(labels[rows], groups[rows], [1.0] * 4, np.random.default_rng([seed, fold.number]))
        for share, folds in found.items():
            folds.append(Fold(0, fold.number, rows[quarters < 4 * share], {"validation": fold.scored["validation"]}))
    classes = len(plan.cohort.dataset.classes)
    return {
        share: folds
        for share, folds in found.items()
        if all(len(np.unique(labels[fold.training])) == classes for fold in folds)
    }


def learning_curve(
    name: str, scored: Mapping[float, tuple[list[Fold], Predictions]], metric: str, positive: int | None, seed: int
) -> LearningCurve:
    """Return the curve of a candidate's folds and validation rows at each share, the whole last."""
    weights = resample(scored[1][1], seed)
    estimates = [Estimates(rows, weights, positive) for _, rows in scored.values()]
    points: list[CurvePoint] = [
        {
            "share": share,
            "images": round(float(np.mean([len(fold.training) for fold in folds]))),
            "score": float(own.overall[metric][0]),
            "interval": list(map(float, own.interval(metric))),
        }
        for (share, (folds, _)), own in zip(scored.items(), estimates, strict=True)
    ]
    gain, low, high = (table[1, 0] for table in differences([estimates[0], estimates[-1]], metric))
    sign, last_step = sign_of(metric), points[-1]["score"] - points[-2]["score"]
    helps = min(sign * low, sign * high, sign * last_step) > 0
    statement = (
        f"{'More images would probably help' if helps else 'It is not shown that more images would help'}: going from "
        f"{points[0]['images']:,} to {points[-1]['images']:,} training images changed the {METRIC_TITLES[metric]} "
        f"by {gain:+.3f} ({low:+.3f} to {high:+.3f})"
        + (f", and the last doubling by {last_step:+.3f}." if len(points) > 2 else ".")
    )
    return {"technique": name, "metric": metric, "points": points, "statement": statement}
