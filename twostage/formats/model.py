"""A trained model: its record, how it scores features, and its HDF5 layout."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Array, Floats, Mask
from twostage.data.records import Fingerprints
from twostage.errors import TwostageError
from twostage.formats import hdf5
from twostage.formats.embedder import Embedder
from twostage.formats.familiarity import Familiarity, Limits
from twostage.formats.fingerprints import fingerprint_arrays, read_fingerprints

FOLDER = Path("models")
TINY = 1e-12
"""Keeps the logarithm of a score finite."""
_BLOCK = 2048
_SMALL_BLOCK = 128
"""Few enough rows to stay in the processor's cache through several passes."""


class Layer(NamedTuple):
    """A dense layer, laid out as in Keras."""

    kernel: Floats
    bias: Floats


type Layers = tuple[Layer, ...]
"""A head: dense layers with ReLU between them. A last layer of one unit is a sigmoid."""

type FittedHead = Layers | Callable[[Floats], Floats]
"""Layers, or a user's classifier as a function from (N, width) features to scores. That lives in memory only."""

type History = dict[str, list[float]]
"""Learning curves: a value of each name for each epoch."""


class Calibration(NamedTuple):
    """Probabilities are softmax(slope × log(mean score) + shifts)."""

    slope: float
    shifts: Floats


class Outputs(NamedTuple):
    """A model's outputs, each (N, classes) with rows that sum to one."""

    mean: Any
    """The mean over heads, before the decision rule or the calibration."""
    decision: Any
    """The largest is the predicted class."""
    probabilities: Any


def _dense(inputs: Floats, layer: Layer) -> Floats:
    return (inputs.reshape(-1, inputs.shape[-1]) @ layer.kernel + layer.bias).reshape(*inputs.shape[:-1], -1)


def softmax(logits: Any, xp: Any = np) -> Any:
    """Return exp(z) / Σ exp(z) over the last axis."""
    return normalised(xp.exp(logits - xp.max(logits, axis=-1, keepdims=True)), xp)


def normalised(scores: Any, xp: Any = np) -> Any:
    """Return the scores divided by their sum over the last axis."""
    return scores / xp.sum(scores, axis=-1, keepdims=True)


def head_scores(layers: FittedHead, inputs: Any, xp: Any = np, dense: Callable[[Any, Layer], Any] = _dense) -> Any:
    """Return a head's score for each class."""
    if callable(layers):
        return layers(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)
    for layer in layers[:-1]:
        inputs = xp.maximum(dense(inputs, layer), 0.0)
    logits = dense(inputs, layers[-1])
    if len(layers[-1].bias) == 1:
        logits = xp.concatenate([logits * 0.0, logits], axis=-1)
    return softmax(logits, xp)


def fit_of(scores: Floats, labels: Array) -> dict[str, float]:
    """Return the plain cross-entropy and the accuracy of validation scores: one point of the learning curves."""
    loss = -np.log(scores[np.arange(len(labels)), labels] + TINY).mean()
    return {"val_loss": float(loss), "val_accuracy": float((scores.argmax(axis=1) == labels).mean())}


def calibrated(mean: Any, calibration: Calibration, xp: Any = np) -> Any:
    """Return the probabilities that a calibration gives to mean scores."""
    return softmax(xp.log(mean + TINY) * calibration.slope + calibration.shifts, xp)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """A trained classifier, from features to a decision and a probability. It can be passed as a path.

    Attributes
    ----------
    path : Path
        The model's file.
    classes : tuple of str
        In the order of the scores.
    card : dict
        How the model was made, and its held-out metrics.
    embedder : Embedder
        The features that it takes.

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", technique="focal", output="models/focal.model")
    >>> model.classes, model.card["technique"]
    (('even', 'ragged', 'veiled'), 'focal')
    """

    embedder: Embedder
    classes: tuple[str, ...]
    centre: Floats
    scale: Floats
    """Features enter the heads as (features − centre) / scale."""
    heads: tuple[FittedHead, ...]
    """Several heads vote, and their mean score breaks ties."""
    single_views: bool = False
    """Whether the heads score each view, in place of the mean of the views."""
    decision_weights: Floats
    """The decision rule: the predicted class has the largest score × weight."""
    calibration: Calibration
    limits: Limits | None = None
    """Features are held within these, so that an absurd value cannot overflow."""
    familiarity: Familiarity | None = None
    """None for a model from before release 0.2, or of very few images."""
    trained_on: Fingerprints | None = None
    """The images that the heads were trained on, so that they are never scored as new."""
    card: dict[str, Any] = field(default_factory=dict)
    """Provenance and held-out metrics."""
    path: Path | None = None

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Model({self.card.get('technique')} on {self.embedder}; classes {', '.join(self.classes)})"

    def layers(self) -> list[Layers]:
        """Return each head's layers. A scikit-learn classifier has none, and raises `TwostageError`."""
        found = [head for head in self.heads if not callable(head)]
        if len(found) < len(self.heads):
            raise TwostageError("a model's file cannot hold a scikit-learn classifier. Train the mlp or linear head.")
        return found

    def in_float32(self) -> Model:
        """Return the model with float32 constants, which is all that a LiteRT graph may hold."""
        calibration = self.calibration._replace(shifts=self.calibration.shifts.astype(np.float32))
        return replace(self, decision_weights=self.decision_weights.astype(np.float32), calibration=calibration)

    def trace(self, view_features: Any, xp: Any = np, dense: Callable[[Any, Layer], Any] = _dense) -> Outputs:
        """Return the outputs in the array library `xp`, so that NumPy and an exported graph share this code."""
        view_features = self._within_limits(view_features, xp)
        if not self.single_views and view_features.shape[1] > 1:
            view_features = xp.mean(view_features, axis=1, keepdims=True)
        inputs = (view_features - self.centre) / self.scale
        each = xp.stack([xp.mean(head_scores(head, inputs, xp, dense), axis=1) for head in self.heads], axis=1)
        scores = mean = xp.mean(each, axis=1)
        if len(self.heads) > 1:
            votes = xp.sign(each - xp.max(each, axis=-1, keepdims=True)) + 1.0
            scores = xp.sum(votes, axis=1) + mean * 0.5
        decision = normalised((scores + TINY) * self.decision_weights, xp)
        return Outputs(mean, decision, calibrated(mean, self.calibration, xp))

    def outputs(self, view_features: Floats, rows: Array | None = None) -> Outputs:
        """Return the outputs for (N, views, width) features, or for some of their rows."""
        rows = np.arange(len(view_features)) if rows is None else rows
        blocks = [self.trace(view_features[rows[start : start + _BLOCK]]) for start in range(0, len(rows), _BLOCK)]
        return Outputs(*(np.concatenate(column).astype(np.float32) for column in zip(*blocks, strict=True)))

    def trace_unfamiliar(self, view_features: Any, xp: Any = np) -> Any:
        """Return which rows are unlike the training set, in the array library `xp`."""
        if not self.familiarity:
            return xp.zeros_like(view_features[:, 0, 0], dtype="bool")
        flags = self.familiarity.flags(xp.mean(self._within_limits(view_features, xp), axis=1), xp)
        return xp.logical_or(flags, self.limits.exceeded(view_features, xp)) if self.limits else flags

    def unfamiliar(self, view_features: Floats) -> Mask:
        """Return which rows of (N, views, width) features are unlike the training set's. `predict` adds blanks."""
        starts = range(0, len(view_features), _SMALL_BLOCK)
        return np.concatenate([self.trace_unfamiliar(view_features[start : start + _SMALL_BLOCK]) for start in starts])

    def _within_limits(self, view_features: Any, xp: Any) -> Any:
        if not self.limits:
            return view_features
        return xp.minimum(xp.maximum(view_features, self.limits.low), self.limits.high)


def write_model(model: Model, path: Path) -> None:
    """Replace `path` with the model."""
    arrays: dict[str, Array] = {name: getattr(model, name) for name in ("centre", "scale", "decision_weights")}
    arrays["calibration_shifts"] = model.calibration.shifts
    for number, head in enumerate(model.layers()):
        for depth, layer in enumerate(head):
            arrays |= {f"heads/{number}/{depth}/{name}": values for name, values in layer._asdict().items()}
    if model.trained_on:
        arrays |= fingerprint_arrays(model.trained_on, "trained_on/")
    if model.limits:
        arrays |= {f"limits/{name}": values for name, values in model.limits._asdict().items()}
    if model.familiarity:
        arrays |= {f"familiarity/{name}": np.atleast_1d(own) for name, own in model.familiarity._asdict().items()}
    attributes = {
        "embedder": model.embedder.attribute(),
        "classes": model.classes,
        "single_views": model.single_views,
        "calibration_slope": model.calibration.slope,
        "card": model.card,
    }
    hdf5.write(path, "model", arrays | model.embedder.arrays(), attributes)


def _read_familiarity(file: hdf5.Reader) -> Familiarity:
    prototypes, class_means, *numbers = (file.array(f"familiarity/{name}") for name in Familiarity._fields)
    return Familiarity(prototypes, class_means, *(number.item() for number in numbers))


def read_model(path: Path, *, with_training_images: bool = True) -> Model:
    """Return the model at `path`, checked. Its training images are most of the file, and only scoring needs them."""
    with hdf5.reading(path, "model") as file:

        def head(group: str) -> Layers:
            depths = range(len(file.names(group)))
            return tuple(Layer(*(file.array(f"{group}/{depth}/{name}") for name in Layer._fields)) for depth in depths)

        model = Model(
            embedder=Embedder.read(file),
            classes=tuple(file.attribute("classes")),
            centre=file.array("centre"),
            scale=file.array("scale"),
            heads=tuple(head(f"heads/{number}") for number in range(len(file.names("heads")))),
            single_views=file.attribute("single_views"),
            decision_weights=file.array("decision_weights"),
            calibration=Calibration(file.attribute("calibration_slope"), file.array("calibration_shifts")),
            limits=Limits(file.array("limits/low"), file.array("limits/high")) if "limits" in file else None,
            familiarity=_read_familiarity(file) if "familiarity" in file else None,
            trained_on=read_training_images(path) if with_training_images else None,
            card=file.attribute("card"),
            path=path,
        )
        blank = np.zeros((1, 1, model.embedder.width), np.float32)
        if model.trace(blank).decision.shape != (len(model.unfamiliar(blank)), len(model.classes)):
            raise ValueError("its heads do not match its classes")
        return model


def read_training_images(path: Path) -> Fingerprints | None:
    """Return the `trained_on` of the model at `path`."""
    with hdf5.reading(path, "model") as file:
        return read_fingerprints(file, "trained_on/") if "trained_on" in file else None


def describe_model(model: Model) -> dict[str, Any]:
    """Return the model card."""
    metrics = model.card["metrics"]
    if metrics.get("calibrated_ece", metrics["ece"]) != metrics["ece"]:
        # Before release 0.2, `ece` and its interval described the decision scores.
        metrics = metrics | {"ece": metrics["calibrated_ece"], "intervals": metrics["intervals"] | {"ece": None}}
    return {
        "kind": "model",
        "path": str(model.path),
        "format_version": hdf5.FORMAT_VERSION,
        "embedder": model.embedder.attribute(),
        "classes": list(model.classes),
        "heads": len(model.heads),
        "decision_weights": dict(zip(model.classes, model.decision_weights.tolist(), strict=True)),
        "flags_unfamiliar": model.familiarity is not None,
        **model.card,
        "metrics": metrics,
    }
