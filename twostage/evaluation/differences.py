"""Intervals that allow for looking at many scores: for all their differences at once, and for the highest of them."""

from collections.abc import Sequence

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.evaluation.intervals import LEVEL, Estimates, Z, range_of, student


def _deviations(scored: Sequence[Estimates], metric: str) -> Floats:
    """Return how far each resample lies from the sample, in those resamples that define the metric for all."""
    draws = np.array([estimates.overall[metric] for estimates in scored])
    finite = draws[:, np.isfinite(draws).all(axis=0)]
    return finite[:, 1:] - finite[:, :1]


def _critical(deviations: Floats, level: float) -> float:
    """Return the number of standard errors that the largest of the rows stays under in this share of resamples."""
    errors = np.sqrt((deviations**2).mean(axis=-1, keepdims=True))
    return max(Z, float(np.quantile((deviations / np.maximum(errors, 1e-12)).max(axis=0), level)))


def differences(scored: Sequence[Estimates], metric: str) -> tuple[Floats, Floats, Floats]:
    """Return [a, b] tables of a − b and of its lower and upper end. The max-t intervals hold for all pairs at once.

    All must have been scored on the same resamples.
    """
    values, deviations = np.array([own.overall[metric][0] for own in scored]), _deviations(scored, metric)
    paired = deviations[:, None] - deviations
    critical = _critical(paired.reshape(-1, paired.shape[-1]), LEVEL)
    errors = np.hypot(np.sqrt((paired**2).mean(axis=-1)), max(own.step(metric) for own in scored))
    margins = student(critical, min(own.freedom for own in scored)) * scored[0].widening * errors
    gaps, width = values[:, None] - values, np.ptp(range_of(metric))
    return gaps, np.maximum(gaps - margins, -width), np.minimum(gaps + margins, width)


def reach_of_picking(scored: Sequence[Estimates], metric: str, sign: int) -> float:
    """Return how many standard errors a bound needs, so that it holds for whichever of these is picked."""
    return _critical(sign * _deviations(scored, metric), (1 + LEVEL) / 2)
