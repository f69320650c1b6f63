"""The losses of both training stages, as numbers derived from the class counts."""

from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints


class Loss(NamedTuple):
    """weights[y] × (1 − p)^γ × −log p, where p = softmax(logits + shifts)[y]."""

    weights: Floats
    shifts: Floats
    gamma: float

    @property
    def is_weighted(self) -> bool:
        """Whether some classes weigh more than others."""
        return not np.allclose(self.weights, 1)

    @property
    def is_shifted(self) -> bool:
        """Whether some classes' logits are shifted more than others'."""
        return bool(np.ptp(self.shifts))


def cross_entropy(counts: Ints) -> Loss:
    """Return −log p."""
    return Loss(np.ones(len(counts)), np.zeros(len(counts)), 0.0)


def class_weighted(counts: Ints, *, power: float = 1.0) -> Loss:
    """Return cross-entropy with weights in proportion to count^−power, whose mean over rows is one."""
    weights = counts ** -float(power)
    return cross_entropy(counts)._replace(weights=weights * counts.sum() / (weights @ counts))


def focal(counts: Ints, *, gamma: float = 2.0, power: float = 1.0) -> Loss:
    """Return the class-weighted focal loss (Lin et al. 2017)."""
    return class_weighted(counts, power=power)._replace(gamma=float(gamma))


def logit_adjusted(counts: Ints, *, tau: float = 1.0) -> Loss:
    """Return cross-entropy on logits + τ log prior (Menon et al. 2021). Predictions use the bare logits."""
    return cross_entropy(counts)._replace(shifts=tau * np.log(counts / counts.sum()))
