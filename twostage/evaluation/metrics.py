"""Every metric, computed for the sample and for all of its bootstrap resamples at once.

`weights` are (groups, resamples) counts, and the last axis of every result runs over the resamples. A row counts as its
group's weight times its own share of its picture.
"""

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints
from twostage._runtime.jit import kernel
from twostage.evaluation.copies import weighted_counts
from twostage.evaluation.reliability import BINS, confidence_bins
from twostage.formats.predictions import Predictions

SENSITIVITY_FLOOR = 0.8
"""Partial AUC is the area under the ROC curve and above this sensitivity, so it is at most 0.2."""
_TINY = 1e-30


@kernel
def _tally(cells: Ints, count: int, values: Floats, groups: Ints, weights: Array) -> Floats:
    """Return the weighted sum of `values` in each cell."""
    sums = np.zeros((count, weights.shape[1]))
    for row in range(len(cells)):
        into, counts, value = sums[cells[row]], weights[groups[row]], values[row]
        for b in range(len(counts)):
            into[b] += value * counts[b]
    return sums


@kernel
def _curve_areas(scores: Floats, positive: Array, shares: Floats, groups: Ints, weights: Array) -> Floats:
    """Return AUC, average precision and partial AUC of rows in order of falling score; NaN without both classes."""
    size = weights.shape[1]
    areas = np.zeros((3, size))
    work = np.zeros((5, size), shares.dtype)
    positives, true, false, true_before, false_before = work[0], work[1], work[2], work[3], work[4]
    for member in np.flatnonzero(positive):
        counts, share = weights[groups[member]], shares[member]
        for b in range(size):
            positives[b] += share * counts[b]
    start = 0
    while start < len(scores):
        stop, gains = start, False
        while stop < len(scores) and (stop == start or scores[stop] == scores[start]):
            gains |= positive[stop]
            stop += 1
        if gains:
            for b in range(size):
                true_before[b], false_before[b] = true[b], false[b]
        for row in range(start, stop):
            into, counts, share = true if positive[row] else false, weights[groups[row]], shares[row]
            for b in range(size):
                into[b] += share * counts[b]
        if gains:
            for b in range(size):
                gained, lost = np.float64(true[b] - true_before[b]), np.float64(false[b] - false_before[b])
                above = min(max(true[b] - SENSITIVITY_FLOOR * positives[b], 0.0), gained)
                areas[0, b] += gained * (false[b] - lost / 2)
                areas[1, b] += gained * true[b] / max(true[b] + false[b], _TINY)
                areas[2, b] += above * (false[b] - lost * above / max(gained, _TINY) / 2)
        start = stop
    for b in range(size):
        pairs = np.float64(positives[b]) * false[b]
        areas[0, b] = 1 - areas[0, b] / pairs
        areas[1, b] = areas[1, b] / positives[b] if pairs else np.nan
        areas[2, b] = 1 - SENSITIVITY_FLOOR - areas[2, b] / pairs
    return areas


def _ratio(top: Floats, bottom: Floats, otherwise: float = 0.0) -> Floats:
    return np.divide(top, bottom, out=np.full(np.shape(top), otherwise), where=bottom > 0)


def _mean(values: Floats, where: Array | None = None) -> Floats:
    """Return the mean over the first axis of the values that are defined."""
    where = ~np.isnan(values) if where is None else where
    return _ratio(np.where(where, values, 0).sum(axis=0), where.sum(axis=0), np.nan)


def _ranking(rows: Predictions, shares: Floats, weights: Array, positive: int | None) -> Floats:
    """Return (classes, 3, resamples) curve areas, averaged over folds: each fold's head has its own scale."""
    fits = rows.repeat.astype(np.int64) << 16 | rows.fold
    folds = [np.flatnonzero(fits == number) for number in np.unique(fits)]
    if (shares == 1).all():
        # Whole numbers add up exactly in float32, which is quicker.
        shares = shares.astype(np.float32)

    def areas(label: int, members: Ints) -> Floats:
        order = members[np.argsort(-rows.probabilities[members, label])]
        in_class = rows.labels[order] == label
        return _curve_areas(rows.probabilities[order, label], in_class, shares[order], rows.groups[order], weights)

    labels = range(rows.scores.shape[1]) if positive is None else [positive]
    return np.array([_mean(np.array([areas(label, members) for members in folds])) for label in labels])


def measure(
    rows: Predictions, weights: Array, positive: int | None
) -> tuple[dict[str, Floats], dict[str, Floats], Array]:
    """Return the overall metrics, the per-class metrics and the sample's confusion matrix (true × predicted)."""
    count, predicted = rows.scores.shape[1], rows.predicted
    cells, shares = rows.labels * count + predicted, rows.weights
    hits = _tally(np.where(predicted == rows.labels, predicted, count), count + 1, shares, rows.groups, weights)[:count]
    actual, called = (_tally(side, count, shares, rows.groups, weights) for side in (rows.labels, predicted))
    total, correct = actual.sum(axis=0), hits.sum(axis=0)
    recall, precision, f1 = _ratio(hits, actual, np.nan), _ratio(hits, called), _ratio(2 * hits, actual + called)
    # Sums of shares differ in their last bits with the order of adding, and a zero must stay a zero.
    rejected = np.clip(total - actual - called + hits, 0, total - actual)
    spread = np.sqrt((total**2 - (actual**2).sum(axis=0)) * (called.sum(axis=0) ** 2 - (called**2).sum(axis=0)))
    occurs = actual + called > 0
    confidence, bins = confidence_bins(rows.probabilities)
    is_likeliest = rows.probabilities.argmax(axis=1) == rows.labels
    gaps = _tally(bins, BINS, shares * (confidence - is_likeliest), rows.groups, weights)
    areas = _ranking(rows, shares, weights, positive)
    accuracy = _ratio(correct, total, np.nan)
    overall = {
        "accuracy": accuracy,
        "balanced_accuracy": _mean(recall),
        "macro_f1": _mean(f1, occurs),
        "mcc": _ratio(correct * total - (actual * called).sum(axis=0), spread),
        "auc": _mean(areas[:, 0]),
        "average_precision": _mean(areas[:, 1]),
        **({} if positive is None else {"partial_auc": areas[0, 2]}),
        "ece": _ratio(np.abs(gaps).sum(axis=0), total, np.nan),
        "macro_precision": _mean(precision, occurs),
        "macro_recall": _mean(np.nan_to_num(recall), occurs),
        **dict.fromkeys(("micro_precision", "micro_recall", "micro_f1"), accuracy),
        "one_vs_rest_accuracy": _ratio((hits + rejected).mean(axis=0), total, np.nan),
    }
    per_class = {
        "sensitivity": recall,
        "specificity": _ratio(rejected, total - actual, np.nan),
        "precision": precision,
        "f1": f1,
        "auc": np.broadcast_to(areas[:, 0], recall.shape),
    }
    return overall, per_class, weighted_counts(cells, shares, count**2).reshape(count, count)
