"""The points of ROC, precision-recall and reliability curves."""

from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask
from twostage.evaluation.reliability import confidence_bins

_STEPS = 80


class Curve(NamedTuple):
    """The rates of calling a row positive when its score is at or above each threshold, strictest first."""

    thresholds: Floats
    false_rate: Floats
    recall: Floats
    precision: Floats


class Reliability(NamedTuple):
    """For each tenth of the score range that has rows: their mean top score, their accuracy and their number."""

    confidence: Floats
    accuracy: Floats
    counts: Array


def _thinned(values: Floats, most: int) -> Floats:
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]


def _weight_from(thresholds: Floats, scores: Floats, weights: Floats) -> Floats:
    """Return the weight of the rows at or above each of the falling thresholds."""
    first_passed = np.searchsorted(-thresholds, -scores)
    return np.bincount(first_passed, weights, len(thresholds)).cumsum()


def curve(scores: Floats, positive: Mask, weights: Floats) -> Curve | None:
    """Return exact points at no more than a few hundred thresholds, or None without rows of both kinds."""
    hits, others = np.sort(scores[positive]), np.sort(scores[~positive])
    if not len(hits) or not len(others):
        return None
    rises = _thinned(hits, _STEPS)
    # Also take the negative just above each positive, so that a rare class's curve keeps every corner of its steps.
    feet = others[np.searchsorted(others, rises, side="right").clip(max=len(others) - 1)]
    thresholds = np.unique(np.concatenate([rises, feet, _thinned(others, _STEPS // 4)]))[::-1]
    true, false = (_weight_from(thresholds, scores[side], weights[side]) for side in (positive, ~positive))
    # The last threshold is the lowest score, which every row passes.
    return Curve(thresholds, false / false[-1], true / true[-1], true / (true + false))


def reliability(scores: Floats, labels: Ints, weights: Floats) -> Reliability:
    """Return the bins over which the expected calibration error is summed."""
    confidence, bins = confidence_bins(scores)
    counts = np.bincount(bins, weights)
    used = counts > 0
    is_right = scores.argmax(axis=1) == labels
    summed, right = (np.bincount(bins, weights * values)[used] for values in (confidence, is_right))
    return Reliability(summed / counts[used], right / counts[used], counts[used])
