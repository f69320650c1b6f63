"""Bootstrap intervals over groups, plain and simultaneous."""

from typing import Any

import numpy as np

from twostage._runtime.arrays import Array, Floats
from twostage.evaluation.metrics import measure
from twostage.evaluation.splits import strata_of
from twostage.formats.predictions import Predictions

RESAMPLES = 1000
LEVEL = 0.95
_WIDEST = 2.0
"""No two values of any metric are further apart."""


def resample(rows: Predictions, seed: int, resamples: int = RESAMPLES) -> Array:
    """Return how often each group is drawn, (groups, 1 + resamples). Column 0 is the sample itself.

    Groups are drawn within the stratum of their rarest class, so that no resample loses a rare class.
    """
    random = np.random.default_rng(seed)
    names, strata = np.unique(rows.groups), strata_of(rows.labels, rows.groups, rows.weights)[1]
    weights = np.ones((names.max() + 1, 1 + resamples), np.uint8)
    for stratum in np.unique(strata) if resamples else ():
        members = names[strata == stratum]
        for start in range(1, 1 + resamples, 100):
            draws = np.empty((min(100, 1 + resamples - start), len(members)), np.uint8)
            for draw in draws:
                draw[:] = np.bincount(random.integers(len(members), size=len(members)), minlength=len(members))
            weights[members, start : start + len(draws)] = draws.T
    return weights


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _interval(values: Floats) -> list[float] | None:
    draws = np.sort(values[1:][np.isfinite(values[1:])])
    tail = int(len(draws) * (1 - LEVEL) / 2)
    return [float(draws[tail]), float(draws[-1 - tail])] if len(draws) and np.isfinite(values[0]) else None


def evaluate(
    rows: Predictions, classes: tuple[str, ...], positive: int | None, weights: Array
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the metrics as results.json holds them, and each overall metric's value in every resample."""
    overall, per_class, confusion = measure(rows, weights, positive)
    stored: dict[str, Any] = {name: _number(values[0]) for name, values in overall.items()}
    stored["per_class"] = {
        name: {
            "support": round(confusion[label].sum()),
            "recall": _number(per_class["sensitivity"][label, 0]),
            **{metric: _number(values[label, 0]) for metric, values in per_class.items()},
            "intervals": {metric: _interval(values[label]) for metric, values in per_class.items()},
        }
        for label, name in enumerate(classes)
    }
    stored["confusion"] = confusion.tolist()
    stored["intervals"] = {name: _interval(values) for name, values in overall.items()}
    return stored, overall


def score(
    rows: Predictions, classes: tuple[str, ...], positive: int | None, seed: int = 0, resamples: int = RESAMPLES
) -> dict[str, Any]:
    """Return the metrics of one set of predictions."""
    return evaluate(rows, classes, positive, resample(rows, seed, resamples))[0]


def degrees_of_freedom(rows: Predictions) -> float:
    """Return Satterthwaite's degrees of freedom for a mean over classes, which the rarest classes' groups set."""
    sizes = np.bincount(strata_of(rows.labels, rows.groups, rows.weights)[1])
    sizes = sizes[sizes > 0].astype(float)
    return float((1 / sizes).sum() ** 2 / (1 / (sizes**2 * np.maximum(sizes - 1, 1))).sum())


def simultaneous(draws: Floats, freedom: float) -> Floats:
    """Return max-t margins for draws[a] − draws[b], which hold for all pairs at once.

    `draws` is (techniques, 1 + resamples). Standard errors from few groups are themselves unsure, so the critical
    value moves from the normal to Student's t, at the same tail area.
    """
    from scipy.special import ndtr, stdtrit

    finite = draws[:, np.isfinite(draws).all(axis=0)]
    deviations = finite[:, 1:] - finite[:, :1]
    gaps = deviations[:, None] - deviations
    errors = np.sqrt((gaps**2).mean(axis=-1))
    largest = (np.abs(gaps) / np.maximum(errors, 1e-12)[..., None]).max(axis=(0, 1))
    critical = -stdtrit(freedom, ndtr(-np.quantile(largest, LEVEL))) * np.sqrt(1 + 1 / freedom)
    return np.asarray(np.minimum(critical * errors, _WIDEST))
