"""Intervals for each metric, from a bootstrap over groups and from how few groups there are.

A bootstrap alone is too narrow in two ways. A rare class whose few cases are all right has no spread in it. And folds
train on each other's rows, so their luck is shared.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from twostage._runtime.arrays import Array, Floats
from twostage.evaluation.metrics import SENSITIVITY_FLOOR, measure
from twostage.evaluation.splits import strata_of
from twostage.formats.predictions import Predictions

RESAMPLES = 1000
LEVEL = 0.95
Z = float(ndtri((1 + LEVEL) / 2))
SHARED_TRAINING = 1.35
"""How much wider a cross-validated interval is. It was chosen with benchmarks/verdicts.py."""

_RANGES = {"mcc": (-1.0, 1.0), "partial_auc": (0.0, round(1 - SENSITIVITY_FLOOR, 9))}
_OF_ALL_ROWS = ("accuracy", "micro_precision", "micro_recall", "micro_f1", "one_vs_rest_accuracy")
_LEAST_FREEDOM = 3
_RANKS_WORTH = 4
"""A case's rank among the others tells up to about this many times as much as a right or wrong call."""

Interval = tuple[float, float]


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


def range_of(metric: str) -> Interval:
    """Return the least and the greatest value of a metric."""
    return _RANGES.get(metric, (0.0, 1.0))


def widening_of(rows: Predictions) -> float:
    """Return by how much the intervals of these rows are widened: only cross-validated ones are."""
    return SHARED_TRAINING if len(rows) and np.ptp(rows.fold) else 1.0


def wilson(share: float, count: float, z: float) -> Interval:
    """Return Wilson's score interval for a share of so many independent cases."""
    reach = z * np.sqrt(share * (1 - share) * count + z**2 / 4)
    low, high = ((share * count + z**2 / 2 + side * reach) / (count + z**2) for side in (-1, 1))
    return min(max(low, 0), share), max(min(high, 1), share)


def student(z: float, freedom: float) -> float:
    """Return the quantile of Student's t with the same tail as z, for a spread that few groups leave unsure."""
    return float(-stdtrit(max(freedom, _LEAST_FREEDOM), ndtr(-z)))


def freedom_of(groups: Floats) -> float:
    """Return Satterthwaite's degrees of freedom for a mean of shares of so many groups. The smallest set it."""
    return float((1 / groups).sum() ** 2 / (1 / (groups**2 * np.maximum(groups - 1, 1))).sum())


class _Size(NamedTuple):
    """How many independent cases some rows are worth: if a group's rows all go together, and if none do."""

    groups: float
    pictures: float


class Estimates:
    """The metrics of one set of predictions, in the sample and in each resample, and their intervals."""

    def __init__(self, rows: Predictions, weights: Array, positive: int | None) -> None:
        self.overall, self._per_class, self._confusion = measure(rows, weights, positive)
        count, self._positive = rows.scores.shape[1], positive
        self.widening = widening_of(rows)
        self._called, self._total = self._confusion.sum(axis=0), self._confusion.sum()
        cells, cell_of = np.unique(rows.groups * count + rows.labels, return_inverse=True)
        sizes, labels = np.bincount(cell_of, rows.weights), cells % count
        # Kish's effective number, which is lower where a few large groups hold most of a class.
        totals, squares = (np.bincount(labels, sizes**power, count) for power in (1, 2))
        groups = totals**2 / np.maximum(squares, 1e-30)
        pictures = np.bincount(np.unique(rows.pictures * count + rows.labels) % count, minlength=count)
        self._sizes = np.column_stack([np.minimum(groups, pictures), pictures])
        self.scored: list[int] = np.flatnonzero(pictures).tolist()
        """The classes that occur."""

    @property
    def freedom(self) -> float:
        """The degrees of freedom of a mean over the classes."""
        return freedom_of(self._sizes[self.scored, 0])

    def step(self, metric: str) -> float:
        """Return about how far one group can move a metric. No standard error is taken to be smaller."""
        groups, (low, high) = self._sizes[self.scored, 0], range_of(metric)
        if metric in (*_OF_ALL_ROWS, "ece"):
            return float(1 / groups.sum())
        return float(np.linalg.norm(1 / groups) / len(groups) * (high - low))

    def interval(self, metric: str, z: float = Z) -> Interval:
        """Return an overall metric's interval, z standard errors wide on each side."""
        draws = self.overall[metric]
        if metric in ("balanced_accuracy", "macro_recall"):
            # A thin class's own interval soon meets 0 or 1 and stops growing, so the plain one is also stretched.
            plain = Z / self.widening
            below, above = np.maximum(self._recall_gaps(z), self._recall_gaps(plain) * z / plain)
            below = max(below, z * self.step(metric))
            return max(draws[0] - below, 0), min(draws[0] + above, 1)
        if metric == "auc":
            labels = self.scored if self._positive is None else [self._positive]
            inverses = [np.reciprocal([*self._ranked(label)]) for label in labels]
            return self._of_share(draws, _Size(*len(labels) ** 2 / np.sum(inverses, axis=0)), z)
        if metric in _OF_ALL_ROWS:
            return self._of_share(draws, _Size(*self._sizes.sum(axis=0)), z)
        return self._of_draws(draws, self.step(metric), range_of(metric), z)

    def _recall_gaps(self, z: float) -> Floats:
        """Return how far the mean recall's interval reaches down and up, by MOVER (Zou and Donner 2008)."""
        ends = np.array([self._class_interval("sensitivity", label, z) for label in self.scored])
        return np.linalg.norm(ends - self._per_class["sensitivity"][self.scored, :1], axis=0) / len(ends)

    def _class_interval(self, metric: str, label: int, z: float = Z) -> Interval:
        draws, own, everyone = self._per_class[metric][label], self._sizes[label], self._sizes.sum(axis=0)
        if metric == "f1":
            return self._of_draws(draws, 1 / max(own[0], 1), (0, 1), z)
        if metric == "auc":
            return self._of_share(draws, self._ranked(label), z)
        called = everyone * self._called[label] / self._total
        size = {"sensitivity": own, "specificity": everyone - own, "precision": called}[metric]
        return self._of_share(draws, _Size(*size), z)

    def _ranked(self, label: int) -> _Size:
        """Return the worth of ranking one class against the rest."""
        own, everyone = self._sizes[label], self._sizes.sum(axis=0)
        groups, pictures = own * (everyone - own) / everyone
        return _Size(groups, _RANKS_WORTH * pictures)

    def _of_share(self, draws: Floats, size: _Size, z: float) -> Interval:
        """Return Wilson's interval at the number of cases that the bootstrap implies (Korn and Graubard 1998)."""
        share, variance = min(max(draws[0], 0), 1), float(np.nanvar(draws))
        implied = share * (1 - share) / variance if variance > 1e-18 else 0
        implied *= (Z / student(Z, size.groups - 1)) ** 2
        return wilson(share, min(max(implied, size.groups), size.pictures), z * self.widening)

    def _of_draws(self, draws: Floats, step: float, limits: Interval, z: float) -> Interval:
        low, middle, high = np.nanquantile(draws, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2])
        scale = student(z, self.freedom) / Z * self.widening
        below, above = np.hypot(scale * np.array([middle - low, high - middle]), z * step)
        return max(draws[0] - below, limits[0]), min(draws[0] + above, limits[1])

    def stored(self, classes: tuple[str, ...]) -> dict[str, Any]:
        """Return the metrics as results.json holds them."""

        def values(draws: Mapping[str, Floats]) -> dict[str, float | None]:
            return {name: float(own[0]) if np.isfinite(own[0]) else None for name, own in draws.items()}

        def intervals(draws: Mapping[str, Floats], label: int | None = None) -> dict[str, list[float] | None]:
            return {
                name: list(map(float, self.interval(name) if label is None else self._class_interval(name, label)))
                if len(own) > 1 and np.isfinite(own[0])
                else None
                for name, own in draws.items()
            }

        def of_class(label: int) -> dict[str, Any]:
            draws = {name: own[label] for name, own in self._per_class.items()}
            found, support = values(draws), round(self._confusion[label].sum())
            return {"support": support, "recall": found["sensitivity"], **found, "intervals": intervals(draws, label)}

        return values(self.overall) | {
            "per_class": {name: of_class(label) for label, name in enumerate(classes)},
            "confusion": self._confusion.tolist(),
            "intervals": intervals(self.overall),
        }


def evaluate(
    rows: Predictions, classes: tuple[str, ...], positive: int | None, weights: Array
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the metrics as results.json holds them, and each overall metric's value in every resample."""
    estimates = Estimates(rows, weights, positive)
    return estimates.stored(classes), estimates.overall


def score(
    rows: Predictions, classes: tuple[str, ...], positive: int | None, seed: int = 0, resamples: int = RESAMPLES
) -> dict[str, Any]:
    """Return the metrics of one set of predictions."""
    return evaluate(rows, classes, positive, resample(rows, seed, resamples))[0]
