"""Intervals that allow for looking at many scores: for all their differences at once, and for the highest of them."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.evaluation.intervals import LEVEL, Estimates, Z, range_of, student


def _draws(scored: Sequence[Estimates], metric: str) -> Floats:
    return np.array([estimates.overall[metric] for estimates in scored])


def _deviations(draws: Floats) -> Floats:
    """Return how far each resample lies from the sample, in those resamples that define the metric for all."""
    finite = draws[:, np.isfinite(draws).all(axis=0)]
    return finite[:, 1:] - finite[:, :1]


def _errors(deviations: Floats) -> Floats:
    return np.sqrt((deviations**2).mean(axis=-1))


def _critical(blocks: Iterable[Floats], level: float) -> float:
    """Return the number of standard errors that the largest of all rows stays under in this share of resamples."""
    largest = [(rows / np.maximum(_errors(rows), 1e-12)[:, None]).max(axis=0) for rows in blocks]
    return max(Z, float(np.quantile(np.max(largest, axis=0), level)))


def differences_of_means(
    members: Sequence[Sequence[Estimates]], metric: str, level: float
) -> tuple[Floats, Floats, Floats]:
    """Return [a, b] tables of a − b and of its lower and upper end, where each is the mean of its members' scores.

    The max-t intervals hold for all pairs at once. All must have been scored on the same resamples.
    """
    draws, scored = np.array([_draws(own, metric).mean(axis=0) for own in members]), list(chain(*members))
    deviations = _deviations(draws)
    # A row at a time, since all pairs of some hundred candidates would take gigabytes.
    critical = _critical((own - deviations for own in deviations), level)
    errors = np.hypot([_errors(own - deviations) for own in deviations], max(own.step(metric) for own in scored))
    margins = student(critical, min(own.freedom for own in scored)) * scored[0].widening * errors
    gaps, width = draws[:, :1] - draws[:, 0], np.ptp(range_of(metric))
    return gaps, np.maximum(gaps - margins, -width), np.minimum(gaps + margins, width)


def differences(scored: Sequence[Estimates], metric: str) -> tuple[Floats, Floats, Floats]:
    """Return the tables of `differences_of_means` for single scores."""
    return differences_of_means([[own] for own in scored], metric, LEVEL)


def reach_of_picking(scored: Sequence[Estimates], metric: str, sign: int) -> float:
    """Return how many standard errors a bound needs, so that it holds for whichever of these is picked."""
    return _critical([sign * _deviations(_draws(scored, metric))], (1 + LEVEL) / 2)
