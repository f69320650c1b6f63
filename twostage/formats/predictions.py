"""Scored rows, which are the only input to evaluation, and predictions.csv, which stores them."""

import csv
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Strings, strings
from twostage._runtime.csv_text import csv_cell, without_formula


@dataclass(frozen=True, eq=False)
class Predictions:
    """One candidate's scores for one part. A label beyond the last score is a class that training lacked."""

    ids: Strings
    rows: Ints
    """Positions among the images of the cohort."""
    groups: Ints
    pictures: Ints
    """Copies of one picture share a number."""
    repeat: Ints
    fold: Ints
    labels: Ints
    scores: Floats
    """(N, classes) decision scores. The largest is the predicted class."""
    probabilities: Floats
    """(N, classes), as a model would give them. AUC, average precision and calibration error describe these."""

    @classmethod
    def ungrouped(cls, labels: Ints, scores: Floats) -> Self:
        """Return scores for rows that are not images, such as interpolated ones."""
        rows, zeros = np.arange(len(labels)), np.zeros(len(labels), np.int16)
        return cls(np.full(len(labels), "", object), rows, rows, rows, zeros, zeros, labels, scores, scores)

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
    def weights(self) -> Floats:
        """How much each row counts. In each repeat, the copies of a picture that are here share a weight of one."""
        pictures = self.pictures + self.repeat.astype(np.int64) * (self.pictures.max(initial=0) + 1)
        return 1 / np.bincount(pictures)[pictures]

    @property
    def known(self) -> Self:
        """The rows whose class could have been predicted."""
        known = self.labels < self.scores.shape[1]
        return self if known.all() else self[known]


class Images(NamedTuple):
    """The images that `Predictions.rows` point into."""

    ids: Strings
    paths: Strings
    hashes: Strings
    groups: Ints
    classes: Strings
    """Those of training, and then any that only the test set has."""
    pictures: Ints


AllPredictions = dict[str, dict[str, Predictions]]
"""By candidate, then by part: `validation`, and `test` where there is one."""
_COLUMNS = ("technique", "part", "repeat", "fold", "image", "label", "predicted")
MOST_STORED_IN_FULL = 200
"""With more classes than this, every score of every row would take gigabytes."""
_HIGHEST = 10
_NUMBER = "%.9g"
"""Nine digits give back exactly the float32 that was scored."""


def _cells(values: Floats, labels: Ints, whole: Collection[int]) -> Iterator[str]:
    """Yield each row's scores. Of many classes, all but the highest, the true one and those `whole` are blank."""
    count = values.shape[1]
    if count <= MOST_STORED_IN_FULL:
        yield from map(",".join([_NUMBER] * count).__mod__, zip(*values.T.tolist(), strict=True))
        return
    kept = values >= np.partition(values, -_HIGHEST, axis=1)[:, [-_HIGHEST]]
    kept |= labels[:, None] == np.arange(count)
    kept[:, list(whole)] = True
    for row, own in zip(values, kept & (values != 0), strict=True):
        cells, places = [""] * count, np.flatnonzero(own)
        for place, value in zip(places.tolist(), row[places].tolist(), strict=True):
            cells[place] = _NUMBER % value
        yield ",".join(cells)


def _scores(columns: Sequence[Sequence[str]]) -> Floats:
    """Return the scores that `_cells` wrote, with 0 for a blank."""
    if len(columns) > MOST_STORED_IN_FULL:
        return np.array([[float(cell) if cell else 0.0 for cell in column] for column in columns], np.float32).T
    return np.array(columns, np.float32).T


def prediction_lines(
    predictions: AllPredictions, images: Mapping[str, Images], classes: list[str], whole: Collection[int]
) -> Iterator[str]:
    """Yield the lines of predictions.csv. However many classes there are, those `whole` have a score in every row."""
    headings = [*_COLUMNS, *classes, "group", *(f"probability_{name}" for name in classes)]
    yield ",".join(map(csv_cell, headings)) + "\n"
    ids = {part: strings(map(csv_cell, own.ids)) for part, own in images.items()}
    layout = "%s,%d,%d,%s,%s,%s,%s,%d,%s\n"
    for candidate, parts in predictions.items():
        for part, rows in parts.items():
            names = strings(map(csv_cell, images[part].classes))
            columns = [rows.repeat, rows.fold, ids[part][rows.rows], names[rows.labels], names[rows.predicted]]
            scores, probabilities = (_cells(own, rows.labels, whole) for own in (rows.scores, rows.probabilities))
            start = [f"{csv_cell(candidate)},{part}"] * len(rows)
            cells = *(column.tolist() for column in columns), scores, rows.groups.tolist(), probabilities
            yield from map(layout.__mod__, zip(start, *cells, strict=True))


def _blocks(path: Path) -> Iterator[tuple[str, str, list[tuple[str, ...]]]]:
    """Yield each candidate and part of predictions.csv, with the rest of its columns."""
    with path.open(encoding="utf-8", newline="") as file:
        lines = csv.reader(file)
        next(lines, None)
        for (candidate, part), block in groupby(lines, key=lambda line: line[:2]):
            yield candidate, part, list(zip(*block, strict=True))[2:]


def _positions(cells: Iterable[str], names: Iterable[str]) -> Ints:
    """Return which of the names each cell was written for."""
    written = (without_formula(name).encode(errors="backslashreplace").decode() for name in names)
    position = {text: at for at, text in enumerate(written)}
    return np.array([position[cell] for cell in cells], np.int64)


def read_predictions(path: Path, candidates: list[str], images: Mapping[str, Images], classes: int) -> AllPredictions:
    """Return the predictions that `prediction_lines` wrote. Before release 0.2, the scores stood for probabilities."""
    found: AllPredictions = {}
    for candidate, part, (repeats, folds, ids, labels, _, *numbers) in _blocks(path):
        own = images[part]
        rows = _positions(ids, own.ids)
        found.setdefault(candidates[_positions([candidate], candidates)[0]], {})[part] = Predictions(
            own.ids[rows],
            rows,
            own.groups[rows],
            own.pictures[rows],
            np.array(repeats, np.int16),
            np.array(folds, np.int16),
            _positions(labels, own.classes),
            _scores(numbers[:classes]),
            _scores(numbers[-classes:]),
        )
    return found


def images_named_in(path: Path, classes: list[str]) -> dict[str, Images]:
    """Return what predictions.csv alone says of the images: their ids, and not their files or groups."""
    found = {}
    for _, part, (_, _, cells, labels, *_) in _blocks(path):
        if part in found:
            break
        ids = strings(dict.fromkeys(cells))
        others = sorted(set(labels) - set(map(without_formula, classes)))
        blank, apart = np.full(len(ids), "", object), np.arange(len(ids))
        found[part] = Images(ids, blank, blank, apart, strings([*classes, *others]), apart)
    return found
