"""`--merge` for a trained model. It may name the model's classes, the labels of the data, or both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.data.records import Dataset
from twostage.errors import ArgumentError
from twostage.evaluation.classes import Merges, check_names, merged, positive_of, renumbered
from twostage.formats.model import Model, normalised


class ClassMerge:
    """The classes in which a model's outputs are given and the data's labels are read."""

    def __init__(self, model: Model, dataset: Dataset, merge: Merges) -> None:
        check_names([replace(dataset, classes=model.classes), dataset], merge, ())
        self._dataset, self._merge, self._trained_merge = dataset, merge, model.card.get("merge", {})
        targets = self._renamed(model.classes, merge)
        self.classes = tuple(dict.fromkeys(targets))
        if len(self.classes) < 2:
            raise ArgumentError("--merge puts all of the model's classes in one. Keep two or more.")
        self._members = [np.flatnonzero([target == name for target in targets]) for name in self.classes]
        if positive := model.card.get("positive"):
            self.positive: int | None = self.classes.index(targets[model.classes.index(positive)])
        else:
            counts = np.array([model.card["training_data"]["counts"][name] for name in model.classes])
            self.positive = positive_of(self.classes, np.array([counts[own].sum() for own in self._members]), None)

    def _renamed(self, names: Sequence[str], merge: Merges) -> list[str]:
        one_each = merged(replace(self._dataset, labels=np.arange(len(names)), classes=tuple(names)), merge)
        return [one_each.classes[label] for label in one_each.labels]

    def probabilities(self, probabilities: Floats) -> Floats:
        """Return the sum over each class's members."""
        return np.stack([probabilities[:, own].sum(axis=1) for own in self._members], axis=1)

    def decision(self, decision: Floats) -> Floats:
        """Return scores whose largest is the merged name of the class that the model's own rule chose."""
        if len(self.classes) == decision.shape[1]:
            return decision
        return normalised(np.stack([decision[:, own].max(axis=1) for own in self._members], axis=1))

    def dataset(self) -> Dataset:
        """Return the data with its labels merged, also as in training unless `--merge` says otherwise."""
        given = self._renamed(self._dataset.classes, self._merge)
        as_trained = self._renamed(self._renamed(given, self._trained_merge), self._merge)
        known = {name.casefold() for name in self.classes}
        names = [
            new if new != old and new.casefold() in known else trained
            for old, new, trained in zip(self._dataset.classes, given, as_trained, strict=True)
        ]
        return renumbered(self._dataset, names)
