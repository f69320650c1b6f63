"""What a model's probabilities are worth: Brier score, calibration curve, sensitivity at a specificity, net benefit.

A class is judged against all the others. `weights` are those of `intervals.resample`.
"""

from dataclasses import replace

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask
from twostage._runtime.jit import kernel
from twostage.data.duplicates.sets import first_of_each
from twostage.evaluation.intervals import LEVEL, evaluate
from twostage.formats.predictions import Predictions
from twostage.formats.validation import AtSpecificity, Brier, CalibrationCurve, DecisionCurve

THRESHOLDS = np.arange(1, 100) / 100
_MOST_BINS, _FEWEST_IN_A_BIN = 10, 20
_ENDS = (1 - LEVEL) / 2, (1 + LEVEL) / 2


def _of_class(rows: Predictions, label: int) -> tuple[Floats, Mask]:
    return rows.probabilities[:, label].astype(np.float64), rows.labels == label


def brier(rows: Predictions, weights: Array) -> Brier:
    """Return the mean of Σ (p − y)² over classes (Brier 1950). For two it is halved, to the usual mean of (p − y)²."""
    count, shares = rows.probabilities.shape[1], rows.weights
    scale = 0.5 if count == 2 else 1.0
    errors = ((rows.probabilities.astype(np.float64) - np.eye(count)[rows.labels]) ** 2).sum(axis=1) * scale
    summed, total = (
        np.einsum("g,gb->b", np.bincount(rows.groups, values, len(weights)), weights)
        for values in (errors * shares, shares)
    )
    draws, frequencies = summed / total, np.bincount(rows.labels, shares) / shares.sum()
    # One more group could move the score by this much, whatever the resamples of a few show.
    step = 1 / len(np.unique(rows.groups))
    below, above = np.hypot(np.quantile(draws[1:], _ENDS) - draws[0], step)
    return {
        "score": float(draws[0]),
        "interval": [float(max(draws[0] - below, 0)), float(min(draws[0] + above, 2 * scale))],
        "without_model": float((1 - frequencies @ frequencies) * scale),
    }


def calibration_curve(rows: Predictions, label: int) -> CalibrationCurve:
    """Return the mean probability and the observed share of a class, in up to ten bins of equally many pictures."""
    (probabilities, in_class), shares = _of_class(rows, label), rows.weights
    distinct = probabilities[first_of_each(rows.pictures)]
    count = min(max(len(distinct) // _FEWEST_IN_A_BIN, 1), _MOST_BINS)
    bins = np.searchsorted(np.quantile(distinct, np.arange(1, count) / count), probabilities)
    sizes, expected, observed = (np.bincount(bins, shares * values) for values in (1, probabilities, in_class))
    used = sizes > 0
    return {
        "predicted": (expected[used] / sizes[used]).tolist(),
        "observed": (observed[used] / sizes[used]).tolist(),
        "images": sizes[used].tolist(),
        "mean_predicted": float(expected.sum() / sizes.sum()),
        "mean_observed": float(observed.sum() / sizes.sum()),
    }


def decision_curve(rows: Predictions, label: int) -> DecisionCurve:
    """Return (TP − FP × t / (1 − t)) / N when acting at a probability of t or more (Vickers and Elkin 2006)."""
    (probabilities, in_class), shares = _of_class(rows, label), rows.weights / rows.weights.sum()
    passed, odds = np.searchsorted(THRESHOLDS, probabilities, side="right"), THRESHOLDS / (1 - THRESHOLDS)
    true, false = (
        np.bincount(passed, shares * side, len(THRESHOLDS) + 1)[::-1].cumsum()[::-1] for side in (in_class, ~in_class)
    )
    return {
        "thresholds": THRESHOLDS.tolist(),
        "model": (true[1:] - false[1:] * odds).tolist(),
        "everyone": (true[0] - false[0] * odds).tolist(),
    }


@kernel
def _within_false_rate(
    scores: Floats, in_class: Mask, shares: Floats, groups: Ints, weights: Array, rate: float
) -> Floats:
    """Return sensitivity, false rate and the lowest threshold within a false rate, for rows by falling score."""
    size = weights.shape[1]
    totals, called, found = np.zeros((2, size)), np.zeros((2, size)), np.zeros((3, size))
    found[2] = np.inf
    for row in range(len(scores)):
        into, counts = totals[int(in_class[row])], weights[groups[row]]
        for b in range(size):
            into[b] += shares[row] * counts[b]
    for row in range(len(scores)):
        into, counts = called[int(in_class[row])], weights[groups[row]]
        for b in range(size):
            into[b] += shares[row] * counts[b]
        if row + 1 < len(scores) and scores[row + 1] == scores[row]:
            continue
        any_within = False
        for b in range(size):
            if called[0, b] <= (rate + 1e-9) * totals[0, b]:
                any_within = True
                found[0, b], found[1, b], found[2, b] = called[1, b], called[0, b], scores[row]
        if not any_within:
            break
    found[0] /= totals[1]
    found[1] /= totals[0]
    return found


def _interval_at(rows: Predictions, label: int, threshold: float, weights: Array) -> list[float]:
    """Return the interval of a class's sensitivity if the threshold had been fixed beforehand."""
    own = rows[rows.labels == label]
    passes = own.probabilities[:, label].astype(np.float64) >= threshold
    calls = np.eye(2, dtype=np.float32)[passes.astype(int)]
    own = replace(own, labels=np.ones(len(own), int), scores=calls, probabilities=calls)
    return list(evaluate(own, ("rest", "own"), 1, weights)[0]["per_class"]["own"]["intervals"]["sensitivity"])


def sensitivity_at(rows: Predictions, label: int, specificity: float, weights: Array) -> AtSpecificity | None:
    """Return the highest sensitivity at this specificity or more, or None without rows of both kinds.

    Every resample finds its own threshold. The interval is no narrower than that at a fixed one, which allows for
    a class of few cases.
    """
    probabilities, in_class = _of_class(rows, label)
    if in_class.all() or not in_class.any():
        return None
    order = np.argsort(-probabilities, kind="stable")
    draws, false_rates, thresholds = _within_false_rate(
        probabilities[order], in_class[order], rows.weights[order], rows.groups[order], weights, 1 - specificity
    )
    ends = [*np.nanquantile(draws[1:], _ENDS), *_interval_at(rows, label, thresholds[0], weights)]
    return {
        "sensitivity": float(draws[0]),
        "interval": [float(min(ends)), float(max(ends))],
        "specificity": float(1 - false_rates[0]),
        "threshold": float(thresholds[0]) if np.isfinite(thresholds[0]) else None,
    }
