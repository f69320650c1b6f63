"""Scored rows: the only input to evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Strings
from twostage.evaluation.cohorts import Cohort


@dataclass(frozen=True, eq=False)
class Predictions:
    """What one technique made of one part. A label past the last score is a class that training lacked."""

    ids: Strings
    rows: Ints
    """Positions in the cohort."""
    groups: Ints
    repeat: Ints
    fold: Ints
    labels: Ints
    scores: Floats
    """(N, classes) decision scores."""

    @classmethod
    def of(cls, cohort: Cohort, rows: Ints, scores: Floats, repeat: int = 0, fold: int = 0) -> Self:
        """Return one fit's scores for some rows of a cohort."""
        dataset = cohort.dataset
        repeats, folds = (np.full(len(rows), number, np.int16) for number in (repeat, fold))
        return cls(dataset.ids[rows], rows, cohort.groups[rows], repeats, folds, dataset.labels[rows], scores)

    @classmethod
    def ungrouped(cls, labels: Ints, scores: Floats) -> Self:
        """Return scores for rows that are not images, such as interpolated ones."""
        rows, zeros = np.arange(len(labels)), np.zeros(len(labels), np.int16)
        return cls(np.full(len(labels), "", object), rows, rows, zeros, zeros, labels, scores)

    @classmethod
    def pooled(cls, pieces: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(piece, column.name) for piece in pieces]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Array) -> Self:
        return type(self)(*(getattr(self, column.name)[which] for column in fields(self)))

    @property
    def predicted(self) -> Ints:
        return self.scores.argmax(axis=1)

    @property
    def known(self) -> Self:
        """The rows whose class could have been predicted."""
        known = self.labels < self.scores.shape[1]
        return self if known.all() else self[known]
