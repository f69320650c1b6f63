"""Logistic regression on virtual rows at a given penalty, by preconditioned L-BFGS.

It minimises Σ loss + penalty × ‖kernel‖² / 2, so the penalty is 1 / C in scikit-learn's terms. Coefficients are a
(units, width + 1) array, whose last column is the bias.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.heads.dense_kernels import Inputs, pack, packed_zeros, unpack
from twostage.heads.linear_kernels import loss_and_slopes, products, weighted_sums
from twostage.heads.losses import Loss
from twostage.heads.protocol import Rows
from twostage.heads.scaling import Scaler

_AXES, _SKETCHED_ROWS = 64, 1024
_MEMORY, _MOST_STEPS, _MOST_HALVINGS = 10, 200, 30


class Spectrum(NamedTuple):
    """Roughly, the covariance of scaled features. Its few large axes are what would make the descent slow."""

    axes: Floats
    variances: Floats
    rest: float
    """The variance in any other direction."""

    @classmethod
    def of(cls, rows: Rows, scaler: Scaler, random: np.random.Generator) -> Self:
        """Return the spectrum of a sample of the rows, from a randomised range finder (Halko et al. 2011)."""
        sample = (rows[random.permutation(len(rows))[:_SKETCHED_ROWS]].dense() - scaler.centre) / scaler.scale
        sketch = random.standard_normal((min(_AXES, *sample.shape), len(sample)), np.float32) @ sample
        reduced = np.linalg.qr(sample @ sketch.T)[0].T @ sample
        squares, mixes = np.linalg.eigh(reduced.astype(np.float64) @ reduced.T)
        kept = squares > 1e-6 * squares[-1]
        axes = (mixes[:, kept] / np.sqrt(squares[kept])).T.astype(np.float32) @ reduced
        rest = max((np.einsum("ij,ij", sample, sample, dtype=np.float64) - squares[kept].sum()) / sample.size, 1e-3)
        return cls(axes, np.maximum(squares[kept] / len(sample), rest), rest)

    def solve(self, gradient: Floats, curvatures: Floats, penalty: float) -> Floats:
        """Return the gradient divided by each unit's rough Hessian: its curvature × the covariance + the penalty."""
        slopes, curvatures = gradient[:, :-1].astype(np.float32), curvatures[:, None]
        elsewhere = 1 / (curvatures * self.rest + penalty)
        along = (slopes @ self.axes.T) * (1 / (curvatures * self.variances + penalty) - elsewhere)
        step = np.hstack([slopes * elsewhere + along.astype(np.float32) @ self.axes, gradient[:, -1:] / curvatures])
        # What is added to all of a softmax's units changes no score, and only costs penalty.
        return step - step.mean(axis=0) if len(step) > 1 else step


class Objective:
    """The loss of some rows as a function of the coefficients."""

    def __init__(self, rows: Rows, labels: Ints, scaler: Scaler, loss: Loss) -> None:
        left, right, step = rows.parts
        # Copies of a real row are computed once.
        keys = np.where(left == right, left * len(loss.weights) + labels, -1 - np.arange(len(labels)))
        _, first, repeats = np.unique(keys, return_index=True, return_counts=True)
        real, places = np.unique(np.concatenate([left[first], right[first]]), return_inverse=True)
        self._virtual = *np.split(places, 2), step[first], labels[first].astype(np.int64), repeats.astype(np.float64)
        zeros = np.zeros(len(real), np.float32)
        self._real = Inputs.of(rows, labels, scaler)._replace(left=real, right=real, step=zeros)
        self._loss, self._width = loss, len(scaler.centre)
        self.masses = np.bincount(labels, minlength=len(loss.weights)) * loss.weights
        """Each class's total weight."""

    def start(self) -> Floats:
        """Return the coefficients that predict the class priors."""
        priors = np.log(self.masses) - self._loss.shifts
        bias = priors[1:] - priors[0] if len(priors) == 2 else priors - priors.mean()
        return np.column_stack([np.zeros((len(bias), self._width)), bias])

    def logits(self, coefficients: Floats) -> Floats:
        """Return the logits of the real rows that the rows are made of."""
        weights = pack(coefficients[:, :-1], packed_zeros(1, len(coefficients), self._width)[0])
        return products(self._real, weights, len(coefficients)) + coefficients[:, -1]

    def loss(self, logits: Floats) -> tuple[float, Floats]:
        """Return the loss, and its derivatives by the logits."""
        return loss_and_slopes(logits, *self._virtual, self._loss)

    def gradient(self, slopes: Floats) -> Floats:
        """Return the derivatives by the coefficients, from those by the logits."""
        sums = unpack(weighted_sums(self._real, slopes.astype(np.float32)), slopes.shape[1], self._width)
        return np.column_stack([sums, slopes.sum(axis=0)])


def _direction(
    gradient: Floats, pairs: deque[tuple[Floats, Floats, float]], guess: Callable[[Floats], Floats]
) -> Floats:
    """Return L-BFGS's step, from recent steps, their changes of the gradient and the product of the two."""
    direction, shares = -gradient, []
    for step, change, both in reversed(pairs):
        shares.append(np.vdot(step, direction) / both)
        direction -= shares[-1] * change
    direction = guess(direction)
    if pairs:
        _, change, both = pairs[-1]
        direction *= both / np.vdot(change, guess(change))
    for step, change, both in pairs:
        direction += (shares.pop() - np.vdot(change, direction) / both) * step
    return direction


def minimise(objective: Objective, penalty: float, start: Floats, spectrum: Spectrum, tolerance: float) -> Floats:
    """Return the best coefficients. It stops when a step would gain less than `tolerance` times the penalty's term."""
    penalties = np.append(np.full(start.shape[1] - 1, penalty), 0.0)
    coefficients, logits = start, objective.logits(start)
    loss, slopes = objective.loss(logits)
    gradient = objective.gradient(slopes) + penalties * start
    pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        # The mean of |p − y| is twice that of p (1 − p), which is the second derivative.
        curvatures = np.abs(slopes).sum(axis=0) / 2 + 1e-9 * objective.masses.sum()
        step = _direction(gradient, pairs, partial(spectrum.solve, curvatures=curvatures, penalty=penalty))
        shrinkage, descent = np.vdot(coefficients, penalties * coefficients) / 2, np.vdot(gradient, step)
        if not np.isfinite(descent):
            raise FloatingPointError("the features are too large for a logistic regression")
        if -descent <= tolerance * shrinkage + 1e-12 * loss:
            break
        # Logits are linear in the coefficients, so the search along the step reads no features.
        moves, before = objective.logits(step), loss + shrinkage
        for size in 0.5 ** np.arange(_MOST_HALVINGS):
            trial = coefficients + size * step
            loss, slopes = objective.loss(logits + size * moves)
            if loss + np.vdot(trial, penalties * trial) / 2 <= before + 0.1 * size * descent:
                break
        else:
            break  # Rounding hides any further gain.
        coefficients, logits = trial, logits + size * moves
        change = objective.gradient(slopes) + penalties * trial - gradient
        gradient = gradient + change
        # The focal loss is not convex everywhere.
        if (both := size * np.vdot(step, change)) > 0:
            pairs.append((size * step, change, both))
    return coefficients
