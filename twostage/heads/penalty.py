"""Choosing the `linear` head's penalty by the loss of rows that are held out of its training rows."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.heads.protocol import Examples, InnerFold, Rows
from twostage.heads.regression import Objective, Spectrum, minimise

_FACTOR = 3.0
_WEAKEST, _STRONGEST = -10, 5
"""The penalties on offer are a first guess × _FACTOR^rung, for rungs between these."""
_LEAST_GAIN = 1e-4
"""The search stops where a rung gains less than this in mean loss."""
_TOLERANCE = 1e-2
_ENOUGH_HELD, _ENOUGH_IN_A_CLASS = 1000, 10
_MOST_IN_A_CLASS = 10_000


@dataclass
class _Trial:
    """One inner fold, and its coefficients at each penalty so far."""

    training: Objective
    held: Objective
    fits: dict[float, Floats] = field(default_factory=dict)

    def fit(self, penalty: float, spectrum: Spectrum) -> None:
        self.fits[penalty] = minimise(self.training, penalty, self.nearest(penalty), spectrum, _TOLERANCE)

    def nearest(self, penalty: float) -> Floats:
        """Return the fit whose penalty is most like the given one."""
        if not self.fits:
            return self.training.start()
        return self.fits[min(self.fits, key=lambda other: abs(np.log(other / penalty)))]


def _first_guess(examples: Examples, masses: Floats) -> float:
    """Return a penalty that grows with the features, and with the weight that falls on one real row."""
    left = examples.rows.parts[0]
    real = np.array([len(np.unique(left[examples.labels == label])) for label in range(len(masses))])
    return float(len(examples.scaler.centre) * np.average(masses / real, weights=masses) / _FACTOR)


def _trials(examples: Examples, masses: Floats, random: np.random.Generator) -> list[_Trial]:
    """Return inner folds until enough rows are held out. Both sides weigh the classes as the whole sample does."""

    def objective(rows: Rows, labels: Ints, wanted: Floats) -> Objective:
        kept = random.random(len(labels)) * np.bincount(labels)[labels] < _MOST_IN_A_CLASS
        weights = wanted / np.maximum(np.bincount(labels[kept], minlength=len(wanted)), 1)
        return Objective(rows[kept], labels[kept], examples.scaler, examples.loss._replace(weights=weights))

    folds: list[tuple[InnerFold, Ints]] = []
    held = np.zeros(len(masses))
    for fold in examples.inner_folds():
        folds.append((fold, counts := np.bincount(fold.held_labels, minlength=len(masses))))
        held += counts
        if held.sum() >= _ENOUGH_HELD and held.min() >= _ENOUGH_IN_A_CLASS:
            break
    shares = masses / masses.sum() / np.maximum(held, 1)
    return [
        _Trial(
            objective(fold.rows, fold.labels, masses * fold.share),
            objective(fold.held_rows, fold.held_labels, shares * counts),
        )
        for fold, counts in folds
    ]


def choose_penalty(
    examples: Examples, whole: Objective, spectrum: Spectrum, random: np.random.Generator
) -> tuple[float, Floats]:
    """Return the penalty with the least held-out loss, and coefficients to start from. Without folds it is a guess."""
    guess, trials = _first_guess(examples, whole.masses), _trials(examples, whole.masses, random)
    if not trials:
        return guess, whole.start()

    @cache
    def held_loss(rung: int) -> float:
        penalty = guess * _FACTOR**rung
        for trial in trials:
            trial.fit(penalty, spectrum)
        return sum(trial.held.loss(trial.held.logits(trial.fits[penalty]))[0] for trial in trials)

    best, way = (1, 1) if held_loss(1) < held_loss(0) else (0, -1)
    while _WEAKEST < best < _STRONGEST and held_loss(best + way) < held_loss(best) - _LEAST_GAIN:
        best += way
    rung = float(best)
    if _WEAKEST < best < _STRONGEST:
        below, above = held_loss(best - 1) - held_loss(best), held_loss(best + 1) - held_loss(best)
        if min(below, above) > 0:
            rung += (below - above) / (below + above) / 2  # The lowest point of a parabola through the three.
    penalty = guess * _FACTOR**rung
    return penalty, np.mean([trial.nearest(penalty) for trial in trials], axis=0)
