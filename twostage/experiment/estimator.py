"""The head as a scikit-learn classifier."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from twostage._runtime.arguments import converted
from twostage._runtime.arrays import Array, Floats
from twostage._runtime.threads import one_thread
from twostage.errors import blaming
from twostage.evaluation.absurd_values import beyond, find_absurd, warn_of_absurd
from twostage.experiment.candidates import Candidate
from twostage.experiment.fitting import fit
from twostage.experiment.training_data import TrainingData
from twostage.formats.embedder import Embedder
from twostage.formats.model import normalised
from twostage.heads.recipes import recipe_named
from twostage.sampling.specs import technique_from


class Head(ClassifierMixin, BaseEstimator):
    """The `mlp` head under any technique, for use in scikit-learn's and imbalanced-learn's pipelines.

    It is a dense layer with ReLU, then a sigmoid for two classes or a softmax for more. Training rows with absurdly
    scaled features are left out, and a warning gives their positions.

    Parameters
    ----------
    technique : str
        Any SPEC that needs no views, such as `logit-adjust`.
    recipe : {"tuned", "paper"}
    epochs, lr, batch_size, hidden : number, optional
        Changes to the recipe.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : ndarray
    history_ : dict
        The loss and accuracy of each epoch.

    Examples
    --------
    >>> features, labels = [[0.0], [0.1], [0.2], [0.9]], ["nevus", "nevus", "nevus", "melanoma"]
    >>> twostage.Head(technique="ros").fit(features, labels).predict([[1.0]]).tolist()
    ['melanoma']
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
        """Train on (rows, features) `X` with labels `y`, and return the estimator."""
        X, y = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("the head needs two classes, and y holds 1 class")
        settings = {name: converted(name, getattr(self, name)) for name in ("epochs", "lr", "batch_size", "hidden")}
        recipe = recipe_named(converted("recipe", self.recipe), **settings)
        with blaming("technique"):
            technique = technique_from(self.technique)
        absurd, limits = find_absurd(X[:, None], labels)
        if absurd.any() and len(np.unique(labels[~absurd])) == len(self.classes_):
            warn_of_absurd(np.flatnonzero(absurd), "are left out")
            X, labels = X[~absurd], labels[~absurd]
        training_data = TrainingData(
            Embedder.imported("unnamed", X.shape[1]), tuple(map(str, self.classes_)), X[:, None], labels
        )
        seed = check_random_state(self.random_state).randint(2**31 - 1000)
        with one_thread(samplers=bool(technique.sampler)):
            fitted = fit(training_data, np.arange(len(X)), Candidate(technique.name, technique, recipe), seed)
        self.model_, self.history_ = replace(fitted.model, limits=limits), fitted.history
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return the (rows, classes) decision scores. They sum to one, but are not calibrated."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if limits := self.model_.limits:
            warn_of_absurd(np.flatnonzero(beyond(limits, X[:, None])), "get scores that mean nothing")
        return normalised(self.model_.outputs(X[:, None]).decision.astype(np.float64))

    def predict(self, X: Any) -> Array:
        """Return the class with the largest decision score for each row."""
        labels = self.predict_proba(X).argmax(axis=1)
        return self.classes_[labels]
