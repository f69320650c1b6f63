"""Decision rules and calibrations, fitted on out-of-fold scores. `weights` are those of `Predictions`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from twostage._runtime.arrays import Floats, Ints
from twostage.errors import ArgumentError
from twostage.formats.model import TINY, Calibration, calibrated, normalised
from twostage.formats.predictions import Predictions
from twostage.formats.schema import Part

_ROUNDS = 200
_MOST_OF_A_CLASS = 2000


def fit_calibration(mean: Floats, labels: Ints, weights: Floats) -> Calibration:
    """Return the temperature and class shifts of greatest likelihood (Alexandari et al. 2020).

    A weak prior keeps them finite where the classes are separable.
    """
    mean = mean.astype(np.float64)
    logs, truth = np.log(mean + TINY), np.eye(mean.shape[1])[labels]
    start = np.r_[1.0, np.zeros(mean.shape[1])]

    def loss(values: Floats) -> tuple[float, Floats]:
        probabilities = calibrated(mean, Calibration(values[0], values[1:]))
        residuals, away = (probabilities - truth) * weights[:, None], (values - start) / 10
        total = -(weights * np.log((probabilities * truth).sum(axis=1) + 1e-300)).sum() + away @ away / 2
        return total, np.r_[(residuals * logs).sum(), residuals.sum(axis=0)] + away / 10

    bounds = [(1e-3, None), *[(None, None)] * mean.shape[1]]
    values = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(float(values[0]), values[1:])


def fit_sensitivity(scores: Floats, labels: Ints, weights: Floats, wanted: Mapping[int, float]) -> Floats:
    """Return class weights under which each wanted class is recalled at its rate, and no more than is needed."""
    logs = np.log(scores.astype(np.float64) + 1e-300)
    shifts = np.zeros(scores.shape[1])
    targets = {label: rate for label, rate in wanted.items() if (labels == label).any()}
    for attempt in range(_ROUNDS):
        for label, rate in targets.items():
            own = logs[labels == label]
            needed = np.delete(own + shifts, label, axis=1).max(axis=1) - own[:, label]
            order = needed.argsort()
            recalled = weights[labels == label][order].cumsum()
            # With n + 1, a new image of the class clears the threshold at the wanted rate on average.
            last = np.searchsorted(recalled[:-1], rate * (recalled[-1] + 1) - 1e-9)
            enough = needed[order[last]] + 1e-4
            shifts[label] = max(enough, shifts[label]) if attempt else enough
        right = (logs + shifts).argmax(axis=1) == labels
        hits, totals = np.bincount(labels, weights * right), np.bincount(labels, weights)
        if all(hits[label] / totals[label] >= rate for label, rate in targets.items()):
            return np.exp(shifts - shifts.mean())
    raise ArgumentError("--sensitivity asks for rates that this model cannot reach at once. Lower one of them.")


def calibration_of(rows: Predictions) -> Calibration:
    """Return the calibration of rows whose `probabilities` are still their heads' mean scores."""
    # A few thousand rows of a class settle a slope and a shift, and stand in for the rest.
    steps = -(-np.bincount(rows.labels) // _MOST_OF_A_CLASS)[rows.labels]
    kept = np.random.default_rng(0).random(len(rows)) * steps < 1
    return fit_calibration(rows.probabilities[kept], rows.labels[kept], (rows.weights * steps)[kept])


def with_calibration(parts: Mapping[Part, Predictions]) -> dict[Part, Predictions]:
    """Return the parts with their heads' mean scores calibrated on the validation rows, as a model's are.

    A validation fold is calibrated on the other folds. A single split has no others, and is calibrated on itself.
    """
    rows = parts["validation"]
    overall = calibration_of(rows)
    found = {part: calibrated(own.probabilities, overall) for part, own in parts.items()}
    for repeat, fold in set(zip(rows.repeat.tolist(), rows.fold.tolist(), strict=True)):
        own, others = ((rows.repeat == repeat) & side for side in (rows.fold == fold, rows.fold != fold))
        if others.any():
            found["validation"][own] = calibrated(rows.probabilities[own], calibration_of(rows[others]))
    return {part: replace(own, probabilities=found[part].astype(np.float32)) for part, own in parts.items()}


def with_sensitivity(rows: Predictions, wanted: Mapping[int, float]) -> Predictions:
    """Return the rows with the decision scores of a rule that was fitted on the other folds."""
    scores, labels, weights = rows.scores, rows.labels, rows.weights
    decision = np.empty_like(scores)
    for fold in np.unique(rows.fold):
        own = rows.fold == fold
        decision[own] = normalised(scores[own] * fit_sensitivity(scores[~own], labels[~own], weights[~own], wanted))
    return replace(rows, scores=decision)
