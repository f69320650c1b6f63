"""The `linear` head: a logistic regression that picks its own penalty inside the training rows."""

import numpy as np

from twostage.formats.model import History, Layer, Layers
from twostage.heads.linear_kernels import compile_kernels
from twostage.heads.penalty import choose_penalty
from twostage.heads.protocol import Examples, Head
from twostage.heads.recipes import Recipe
from twostage.heads.regression import Objective, Spectrum, minimise

_TOLERANCE = 1e-4


def regress(examples: Examples, seed: int) -> tuple[Layer, float]:
    """Return the regression, and the penalty that it chose."""
    random = np.random.default_rng(seed)
    objective = Objective(examples.rows, examples.labels, examples.scaler, examples.loss)
    spectrum = Spectrum.of(examples.rows, examples.scaler, random)
    penalty, start = choose_penalty(examples, objective, spectrum, random)
    coefficients = minimise(objective, penalty, start, spectrum, _TOLERANCE).astype(np.float32)
    return Layer(coefficients[:, :-1].T.copy(), coefficients[:, -1].copy()), penalty


class Linear(Head):
    """One sigmoid unit for two classes, or a softmax for more. It takes nothing from the recipe, and has no epochs."""

    name = "linear"

    def fit(self, examples: Examples, recipe: Recipe, seed: int) -> tuple[Layers, History]:
        return (regress(examples, seed)[0],), {}

    def standardises(self, recipe: Recipe) -> bool:
        return True

    def load(self) -> None:
        compile_kernels()

    def describe(self, recipe: Recipe, classes: int) -> str:
        return (
            f"The linear classifier was a {'multinomial ' * (classes > 2)}logistic regression on standardised "
            "features. Each fit chose its L2 penalty by the loss of groups held out of its own training images."
        )
