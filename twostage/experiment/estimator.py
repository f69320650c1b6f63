"""The head as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from twostage._runtime.arrays import Array, Floats
from twostage._runtime.threads import one_thread
from twostage.experiment.fitting import TrainingData, fit
from twostage.formats.embedder import Embedder
from twostage.formats.model import normalised
from twostage.heads.recipes import recipe_named
from twostage.sampling.specs import technique_from


class Head(ClassifierMixin, BaseEstimator):
    """A dense layer with ReLU, then a sigmoid for two classes or a softmax for more.

    `technique` is any SPEC that needs no views, such as `logit-adjust`. Settings left at None are the recipe's.
    `predict_proba` gives the decision scores, which are not calibrated.
    """

    def __init__(
        self,
        *,
        technique: str = "none",
        recipe: str = "tuned",
        epochs: int | None = None,
        lr: float | None = None,
        batch_size: int | None = None,
        hidden: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.technique = technique
        self.recipe = recipe
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size
        self.hidden = hidden
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("the head needs two classes, and y holds 1 class")
        recipe = recipe_named(
            self.recipe, epochs=self.epochs, lr=self.lr, batch_size=self.batch_size, hidden=self.hidden
        )
        training_data = TrainingData(
            Embedder.imported("unnamed", X.shape[1]), tuple(map(str, self.classes_)), X[:, None], labels
        )
        technique, seed = technique_from(self.technique), check_random_state(self.random_state).randint(2**31 - 1000)
        with one_thread(samplers=bool(technique.sampler)):
            fitted = fit(training_data, np.arange(len(X)), technique, recipe, seed)
        self.model_, self.history_ = fitted.model, fitted.history
        return self

    def predict_proba(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return normalised(self.model_.outputs(X[:, None]).decision.astype(np.float64))

    def predict(self, X: Any) -> Array:
        labels = self.predict_proba(X).argmax(axis=1)
        return self.classes_[labels]
