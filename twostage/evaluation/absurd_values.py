"""Finding feature values so far out that they would set the scale of their feature, and flatten all other rows."""

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask
from twostage._runtime.messages import listed, log
from twostage.evaluation.cohorts import Cohort, trainable
from twostage.formats.familiarity import Limits

ABSURD = "its features are absurdly far from those of the other rows"
_GAP = 10
_ORDINARY_SHARE = 0.75
_FEWEST_ROWS = 8
_SMALL_SAMPLE = 30
"""So few rows show about half of a feature's range."""
_MOST_ROWS = 1000
_BLOCK = 512
_NAMED = 10
_LARGEST = 1e15
"""Squares of larger values overflow in float32 when they are summed."""


def _margins(columns: Floats, median: Floats) -> Floats:
    """Return how far from its median each feature may lie, given its sorted values in a sample of rows.

    That is `_GAP` times as far as its furthest ordinary value. A value is ordinary within `_GAP` times the reach of
    most rows, so several absurd rows cannot hide each other.
    """
    count = columns.shape[1]
    deviations = np.sort(np.abs(columns - median[:, None]), axis=1)
    reach = deviations[:, int(count * _ORDINARY_SHARE)].copy()
    typical = np.median(reach[reach > 0]) if reach.any() else np.inf
    # A ReLU unit that is mostly near zero may yet fire as strongly as any other.
    floor = np.where((reach == 0) | ((columns[:, count // 4] >= 0) & (median < 3 * reach)), _GAP * typical, 0)
    for feature in np.flatnonzero(reach == 0):
        # It may be a rare flag on any scale. If it is constant, it has nothing that could be flattened.
        others = deviations[feature, deviations[feature] > 0]
        reach[feature] = np.median(others) if len(others) else np.inf
    furthest = np.where(deviations <= np.maximum(_GAP * reach, floor)[:, None], deviations, 0).max(axis=1)
    margins = _GAP * (1 + _SMALL_SAMPLE / count) * np.maximum(furthest, floor)
    # Far values that are common in just a few features are codes or second modes, and not broken rows.
    common = (deviations > margins[:, None]).sum(axis=1) > max(10, count / 20)
    unlimited = np.isinf(reach) | (common & (common.mean() < 0.25))
    return np.minimum(np.where(unlimited, np.inf, margins), _LARGEST)


def _limits_of_sample(features: Floats) -> Limits:
    columns = np.sort(features.T.astype(np.float64, order="C"), axis=1)
    median = columns[:, len(features) // 2]
    margins = _margins(columns, median)
    return Limits((median - margins).astype(np.float32), (median + margins).astype(np.float32))


def beyond(limits: Limits, view_features: Floats) -> Mask:
    """Return which rows hold a value beyond the limits."""
    starts = range(0, len(view_features), _BLOCK)
    return np.concatenate([limits.exceeded(view_features[start : start + _BLOCK]) for start in starts])


def find_absurd(view_features: Floats, labels: Ints, rows: Ints | None = None) -> tuple[Mask, Limits | None]:
    """Return which of the rows are absurd, and limits that hold the others. `labels` are those of the rows."""
    rows = np.arange(len(labels)) if rows is None else rows
    if len(rows) < _FEWEST_ROWS:
        return np.zeros(len(rows), bool), None
    limits = _limits_of_sample(view_features[np.random.default_rng(0).permutation(rows)[:_MOST_ROWS], 0])
    absurd = beyond(limits, view_features)[rows]
    for label in np.unique(labels[absurd]):
        # Where most of a class lies out there, that is what the class looks like.
        if absurd[own := labels == label].mean() > 0.5 and own.sum() > 1:
            theirs = view_features[rows[own & absurd]]
            size = _GAP * np.minimum(np.median(np.abs(theirs).max(axis=1), axis=0), _LARGEST)
            limits = Limits(np.minimum(limits.low, -size), np.maximum(limits.high, size))
            absurd[absurd] = limits.exceeded(view_features[rows[absurd]])
    return absurd, limits


def some_of(names: Array) -> str:
    """Return the first few names, and how many more there are."""
    more = [f"{len(names) - _NAMED:,} more"] if len(names) > _NAMED else []
    return listed([*map(str, names[:_NAMED]), *more])


def warn_of_absurd(names: Array, outcome: str) -> None:
    """Name the absurd rows, if there are any, and say what becomes of them."""
    if len(names):
        log.warning(f"Rows with absurdly scaled features {outcome}: {some_of(names)}. Check how they were made.")


def without_absurd(cohort: Cohort, view_features: Floats) -> Cohort:
    """Return a labelled cohort less its absurd rows. The features are those of its whole cache."""
    absurd = find_absurd(view_features, cohort.dataset.labels, cohort.rows)[0]
    warn_of_absurd(cohort.dataset.ids[absurd], "are left out")
    return cohort.without(absurd, ABSURD)


def trainable_without_absurd(cohort: Cohort, view_features: Floats, source: object) -> Cohort:
    """Return a trainable cohort less its absurd rows, and less any class that they leave in one group."""
    kept = without_absurd(cohort, view_features)
    return cohort if kept is cohort else trainable(kept, source, {}, ())
