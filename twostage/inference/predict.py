"""A model applied to images or to a cache."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Mask, Strings, strings
from twostage._runtime.csv_text import csv_cell
from twostage._runtime.files import write_text
from twostage._runtime.messages import log
from twostage.errors import TwostageError
from twostage.evaluation.classes import Merges
from twostage.formats.model import Model
from twostage.inference.inputs import Inputs
from twostage.inference.merging import ClassMerge
from twostage.inference.unfamiliar import check_familiarity, flag_name

FORMATS = ("table", "isic")
_ISIC_2019 = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")
_ISIC_2018 = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")


@dataclass(frozen=True, eq=False, repr=False)
class Predicted:
    """A model's output for each image, as `predict` returns it.

    Attributes
    ----------
    ids, predicted : ndarray of str
        Each image's id, and the class that the decision rule gives it, or `unfamiliar`.
    classes : tuple of str
    probabilities : ndarray of shape (images, classes)
        Calibrated.
    decision : ndarray of shape (images, classes)
        The largest is the predicted class, which may be a less probable but rarer one.
    unfamiliar : ndarray of bool
        Which images are unlike those that the model was trained on.
    shift_warning : str
        Empty, unless the set as a whole is unlike the training set.
    metrics : dict or None
        Of the labelled images that are new to the model. Unfamiliar ones count, by their largest decision score.
    seen : int
        How many labelled images it was trained on, or on their pictures, lesions or patients.
    metrics_with_seen : dict or None
        Of all labelled images, where some were seen. These are too high.

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", technique="focal", output="models/focal.model")
    >>> predicted = twostage.predict(model, "cache/demo.h5")
    >>> predicted.probabilities.shape, predicted.seen
    ((960, 3), 960)
    """

    ids: Strings
    classes: tuple[str, ...]
    probabilities: Floats
    decision: Floats
    unfamiliar: Mask
    shift_warning: str = ""
    metrics: dict[str, Any] | None = None
    seen: int = 0
    metrics_with_seen: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Predicted({len(self.ids):,} images; classes {', '.join(self.classes)})"

    @property
    def predicted(self) -> Strings:
        names = strings([*self.classes, flag_name(self.classes)])
        return names[np.where(self.unfamiliar, len(self.classes), self.decision.argmax(axis=1))]

    def csv(self, layout: str = "table") -> str:
        """Return `image,predicted` and the probabilities, or the ISIC challenge's layout of the decision scores."""
        texts, names, numbers = {"image": self.ids, "predicted": self.predicted}, self.classes, self.probabilities
        if layout == "isic":
            del texts["predicted"]
            upper = [name.upper() for name in self.classes]
            published = (
                columns for columns in (_ISIC_2019, _ISIC_2018) if len(upper) > 2 and set(upper) <= set(columns)
            )
            names = next(published, self.classes)
            numbers = self.decision @ np.array([[own == name.upper() for name in names] for own in upper], np.float32)
        lines = [",".join(map(csv_cell, [*texts, *names]))]
        for *words, values in zip(*texts.values(), numbers.tolist(), strict=True):
            lines.append(",".join([*map(csv_cell, words), *(f"{value:#.7g}" for value in values)]))
        return "\n".join(lines) + "\n"

    def write(self, path: Path, layout: str = "table") -> None:
        """Write `csv(layout)` to a file."""
        write_text(path, self.csv(layout))


def require_predictions(path: Path) -> None:
    """Refuse to write predictions over anything but earlier predictions. A truth table has their ISIC header too."""
    with path.open("rb") as file:
        header, row = file.readline(100_000), file.readline(100_000)
    if header and not (header.startswith(b"image,") and re.search(rb",\d\.\d{6,}(e-\d+)?\n$", row)):
        raise TwostageError(f"{path} holds something other than predictions.")


def apply_model(model: Model, inputs: Inputs, merge: ClassMerge) -> Predicted:
    """Return the model's output for each row, in the merged classes and not yet scored."""
    outputs = model.outputs(inputs.view_features)
    probabilities, decision = merge.probabilities(outputs.probabilities), merge.decision(outputs.decision)
    return Predicted(inputs.dataset.ids, merge.classes, probabilities, decision, *check_familiarity(model, inputs))


def _scored(model: Model, predicted: Predicted, inputs: Inputs, merge: ClassMerge) -> Predicted:
    from twostage.evaluation.intervals import score
    from twostage.inference.scoring import scorable

    rows = scorable(model, inputs, merge, predicted.decision, predicted.probabilities)
    seen = len(rows.with_seen) - len(rows.new)
    return replace(
        predicted,
        metrics=score(rows.new, merge.classes, merge.positive) if len(rows.new) else None,
        seen=seen,
        metrics_with_seen=score(rows.with_seen, merge.classes, merge.positive) if seen else None,
    )


def predict(model: Model, inputs: Inputs, merges: Merges, *, labels_given: bool) -> Predicted:
    """Return the model's output for each row, scored if the rows have labels of its classes."""
    merge = ClassMerge(model, inputs.dataset, merges)
    predicted = apply_model(model, inputs, merge)
    try:
        return _scored(model, predicted, inputs, merge) if inputs.dataset.classes else predicted
    except TwostageError as error:
        # Folder names and a cache's old labels need not be the model's classes, and prediction does not need them.
        if labels_given:
            raise
        log.warning(f"Not scored: {error}")
        return predicted
