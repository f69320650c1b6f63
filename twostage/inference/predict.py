"""A model applied to images or to a cache."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Strings, strings
from twostage._runtime.csv_text import csv_cell
from twostage._runtime.files import StrPath, write_text
from twostage._runtime.messages import log
from twostage.data.records import Dataset, EarlierSearch, Fingerprints
from twostage.errors import TwostageError, blaming
from twostage.formats import hdf5
from twostage.formats.cache import read_cache
from twostage.formats.model import Model, read_training_images

FORMATS = ("table", "isic")
_ISIC_2019 = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")
_ISIC_2018 = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")


@dataclass(frozen=True, eq=False, repr=False)
class Predicted:
    """A model's output for each image, as `predict` returns it.

    Attributes
    ----------
    ids, predicted : ndarray of str
        Each image's id, and the class that the decision rule gives it.
    classes : tuple of str
    probabilities : ndarray of shape (images, classes)
        Calibrated.
    decision : ndarray of shape (images, classes)
        The largest is the predicted class, which may be a less probable but rarer one.
    metrics : dict or None
        Of the labelled images that are new to the model.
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
    metrics: dict[str, Any] | None = None
    seen: int = 0
    metrics_with_seen: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Predicted({len(self.ids):,} images; classes {', '.join(self.classes)})"

    @property
    def predicted(self) -> Strings:
        return strings(self.classes)[self.decision.argmax(axis=1)]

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


def _scored(
    model: Model, predicted: Predicted, dataset: Dataset, fingerprints: Fingerprints, earlier: EarlierSearch | None
) -> Predicted:
    from twostage.evaluation.classes import aligned, merged
    from twostage.evaluation.cohorts import Cohort
    from twostage.evaluation.intervals import score

    positive = model.classes.index(model.card["positive"]) if model.card.get("positive") else None
    linked = lru_cache(partial(Cohort.of, dataset, fingerprints, earlier))
    dataset = aligned(merged(dataset, model.card.get("merge", {})), lambda: linked().pictures, model.classes, positive)
    if unknown := {
        name: n for name, n in zip(dataset.classes, dataset.counts, strict=True) if name not in model.classes
    }:
        listed = ", ".join(f"{name} ({count:,})" for name, count in unknown.items())
        log.warning(f"The model lacks these classes, so their images are not scored: {listed}.")
    labelled = np.flatnonzero(dataset.labels >= 0)
    cohort = replace(linked(), dataset=dataset)
    rows = cohort.predictions(labelled, predicted.decision[labelled], predicted.probabilities[labelled]).known
    seen = np.zeros(len(dataset), bool)
    for trained in filter(None, (read_training_images(Path(model)), model.embedder.seen)):
        seen |= cohort.shared_with(trained) != ""
    fresh = rows[~seen[rows.rows]]
    return replace(
        predicted,
        metrics=score(fresh, model.classes, positive) if len(fresh) else None,
        seen=len(rows) - len(fresh),
        metrics_with_seen=score(rows, model.classes, positive) if len(fresh) < len(rows) else None,
    )


def _apply(
    model: Model,
    dataset: Dataset,
    fingerprints: Fingerprints,
    view_features: Floats,
    earlier: EarlierSearch | None,
    *,
    labels_given: bool,
) -> Predicted:
    """Return the model's output for each row, scored if the rows have labels of its classes."""
    outputs = model.outputs(view_features)
    predicted = Predicted(dataset.ids, model.classes, outputs.probabilities, outputs.decision)
    try:
        return _scored(model, predicted, dataset, fingerprints, earlier) if dataset.classes else predicted
    except TwostageError as error:
        # Folder names and a cache's old labels need not be the model's classes, and prediction does not need them.
        if labels_given:
            raise
        log.warning(f"Not scored: {error}")
        return predicted


def predict(
    model: Model,
    sources: list[Path],
    engine: str,
    *,
    labels: StrPath | None,
    id_column: str | None,
    label_column: str | None,
) -> Predicted:
    """Return a saved model's output for one cache, or for image files and folders."""
    from twostage.backbones.presets import backbone_of
    from twostage.data.dataset import load_dataset, relabel
    from twostage.embedding.images import embed_dataset

    if len(sources) == 1 and hdf5.looks_like(sources[0]):
        with blaming("inputs"):
            cache = read_cache(sources[0])
            model.embedder.require_same(cache.embedder, model.path, cache.path)
        dataset = relabel(cache.dataset, labels=labels, id_column=id_column, label_column=label_column, ask=False)
        fingerprints = Fingerprints.of(
            dataset, cache.fingerprints.hashes, cache.fingerprints.thumbnails, cache.fingerprints.signatures
        )
        return _apply(model, dataset, fingerprints, cache.view_features, cache.searched, labels_given=bool(labels))
    backbone_of(model.embedder, model.path)
    dataset = load_dataset(
        sources, labels=labels, parameter="inputs", id_column=id_column, label_column=label_column, ask=False
    )
    dataset, fingerprints, features, _ = embed_dataset(dataset, model.embedder, engine)
    return _apply(model, dataset, fingerprints, features, None, labels_given=bool(labels))
