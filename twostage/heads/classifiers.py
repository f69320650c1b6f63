"""A user's scikit-learn classifier as a head. scikit-learn is imported only once there is one."""

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from twostage._runtime.arrays import Floats
from twostage.formats.model import FittedHead, History, normalised, softmax
from twostage.heads.losses import Loss
from twostage.heads.protocol import Examples, Head
from twostage.heads.recipes import Recipe

_SCALED_ON = 1000
_SHARED_GENERATOR = threading.Lock()
"""liblinear and libsvm each draw from one random generator for the whole process, so their fits take turns."""


def is_classifier(item: Any) -> bool:
    """Return whether something is an instance of a classifier. One that does not say what it is counts as one."""
    from sklearn import base

    if isinstance(item, type) or not all(hasattr(item, method) for method in ("fit", "predict", "get_params")):
        return False
    try:
        return bool(base.is_classifier(item))
    except AttributeError:
        return True


def _weight_keyword(estimator: Any) -> str | None:
    """Return the keyword by which `fit` hands rows' weights to the classifier itself, if there is one."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.utils.validation import has_fit_parameter

    if steps := getattr(estimator, "steps", None):
        name, last = steps[-1]
        # After a sampler, the weights would no longer match the rows.
        inner = None if any(hasattr(step, "fit_resample") for _, step in steps) else _weight_keyword(last)
        return inner and f"{name}__{inner}"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # A search hands its keywords on.
        return _weight_keyword(estimator.estimator)
    wrapped = estimator.estimator if isinstance(estimator, CalibratedClassifierCV) else None
    if wrapped is not None and not has_fit_parameter(wrapped, "sample_weight"):
        return None  # It would accept the weights, and train without them.
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def _fresh_copy(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every part has a seed, and gives one margin for each class."""
    from sklearn.base import clone

    copy, changes = clone(estimator), dict[str, Any]()
    for key, value in copy.get_params().items():
        if key.split("__")[-1] == "random_state" and value is None:
            changes[key] = (seed + len(changes)) % 2**32
        elif key.split("__")[-1] == "decision_function_shape":
            changes[key] = "ovr"
    return copy.set_params(**changes) if changes else copy


def _shares_generator(estimator: Any) -> bool:
    parts = [estimator, *estimator.get_params().values()]
    if any(isinstance(part, str) and part == "liblinear" for part in parts):
        return True
    # A calibrator's default classifier is liblinear's.
    return any(type(part).__module__.startswith(("sklearn.svm", "sklearn.calibration")) for part in parts)


@dataclass(frozen=True, eq=False)
class _Scorer:
    """A fitted classifier, as a function from features to scores that sum to one."""

    estimator: Any
    shifts: Floats
    margin_scale: float

    def __call__(self, features: Floats) -> Floats:
        with threadpool_limits(1, "openmp"):
            scores = self._scores(features)
        if scores.shape != (len(features), len(self.shifts)) or not np.isfinite(scores).all():
            raise ValueError("the classifier did not return a finite score for each row and class")
        return normalised(scores * np.exp(self.shifts.min() - self.shifts))

    def _scores(self, features: Floats) -> Floats:
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(features), np.float64)
        if not hasattr(self.estimator, "decision_function"):
            return np.eye(len(self.shifts))[np.ravel(self.estimator.predict(features)).astype(int)]
        margins = np.asarray(self.estimator.decision_function(features), np.float64).reshape(len(features), -1)
        return softmax(np.pad(margins, ((0, 0), (int(margins.shape[1] == 1), 0))) / self.margin_scale)


class Classifier(Head):
    """Any scikit-learn classifier. It gets the features as they are cached, and takes nothing from the recipe."""

    copies = 4

    def __init__(self, name: str, estimator: Any) -> None:
        self.name, self.estimator = name, estimator

    def __repr__(self) -> str:
        return " ".join(repr(self.estimator).split())

    @property
    def spec(self) -> None:
        return None

    def fit(self, examples: Examples, recipe: Recipe, seed: int) -> tuple[FittedHead, History]:
        from sklearn import config_context

        estimator, loss = _fresh_copy(self.estimator, seed), examples.loss
        weights = {str(_weight_keyword(estimator)): loss.weights[examples.labels]} if loss.is_weighted else {}
        turn = _SHARED_GENERATOR if _shares_generator(estimator) else nullcontext()
        with turn, threadpool_limits(1, "openmp"), config_context(enable_metadata_routing=False):
            estimator.fit(examples.rows.dense(), examples.labels.copy(), **weights)
            scale = 1.0
            if not hasattr(estimator, "predict_proba") and hasattr(estimator, "decision_function"):
                # Margins may be in the thousands, where a softmax would round them all to 0 or 1 and lose their order.
                some = examples.rows[:: len(examples.rows) // _SCALED_ON + 1].dense()
                scale = max(scale, float(np.abs(estimator.decision_function(some)).mean()))
        return _Scorer(estimator, loss.shifts, scale), {}

    def standardises(self, recipe: Recipe) -> bool:
        return False

    def refusal(self, loss: Loss, *, needs_probabilities: bool) -> str:
        if loss.gamma:
            return f"{self.name} has its own loss, and cannot be trained with the focal one"
        if loss.is_weighted and not _weight_keyword(self.estimator):
            return f"{self.name} takes no sample_weight, which class weights need"
        if (needs_probabilities or loss.is_shifted) and not hasattr(self.estimator, "predict_proba"):
            return f"{self.name} gives no probabilities to divide by the priors; wrap it in CalibratedClassifierCV"
        return ""

    def remark(self, loss: Loss) -> str:
        return "the logits were shifted after training, as `threshold` does" if loss.is_shifted else ""

    def describe(self, recipe: Recipe, classes: int) -> str:
        return f"The classifier {self.name} was {self!r}, fitted on the features as cached."
