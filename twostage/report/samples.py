"""Held-out images to look at: some of each class, and each class's mistakes."""

import base64
import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from twostage._runtime.machine import cores
from twostage._runtime.workers import Pool
from twostage.data.archives import on_disk, reading_order
from twostage.data.duplicates.sets import first_of_each
from twostage.data.images import UnreadableImage, read_image
from twostage.formats.predictions import Predictions
from twostage.formats.results import Results
from twostage.report.mistakes import chosen_mistakes, gravest_first
from twostage.report.terms import featured

_SHOWN = 16
_MOST_MISTAKES, _MOST_OF_A_CLASS = 24, 8
_SIDE = 160


class GalleryItem(NamedTuple):
    name: str
    label: str
    predicted: str
    score: float
    picture: str
    """A data URI, or blank where there is no image to show."""
    lost: bool
    """Whether there was an image, which can no longer be read."""


def picture_uris(files: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Return each path's image if it has the hash of the embedded file, or a blank. A path could lead to any file."""
    wanted = sorted({(path, digest) for path, digest in files if path})
    order = reading_order([path for path, _ in wanted])
    return dict(Pool(cores()).run(_picture_uri, [wanted[row] for row in order]))


def _picture_uri(path: str, digest: str) -> tuple[tuple[str, str], str]:
    with suppress(UnreadableImage, OSError):
        if Path(on_disk(path)).is_file() and (picture := read_image(path, _SIDE)).hash == digest:
            Image.fromarray(picture.pixels).save(file := io.BytesIO(), "JPEG", quality=82)
            return (path, digest), "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
    return (path, digest), ""


def _once_each(results: Results) -> Predictions:
    """Return the featured entry's first prediction for each validation picture."""
    rows = results.predictions[featured(results)["name"]]["validation"].known
    rows = rows[rows.repeat == rows.repeat.min()]
    return rows[first_of_each(rows.pictures)]


def mistake_counts(results: Results) -> dict[str, tuple[int, int]]:
    """Return how many validation pictures of each class were got wrong, and of how many, in the gallery's order."""
    rows, classes = _once_each(results), results.data["classes"]
    wrong, total = np.bincount(rows.labels, rows.predicted != rows.labels), np.bincount(rows.labels)
    order = gravest_first(rows, classes, results.data["positive"])
    return {classes[at]: (int(wrong[at]), int(total[at])) for at in order}


def galleries(results: Results) -> tuple[list[GalleryItem], list[GalleryItem]]:
    """Return the featured entry's predictions for random validation images, and some mistakes of each class."""
    rows, images = _once_each(results), results.images["validation"]
    predicted, top = rows.predicted, rows.scores.max(axis=1)

    def file_of(at: int) -> tuple[str, str]:
        return images.paths[rows.rows[at]], images.hashes[rows.rows[at]]

    def sample(at: int) -> GalleryItem:
        classes, picture = results.data["classes"], pictures.get(file_of(at))
        names = classes[rows.labels[at]], classes[predicted[at]]
        return GalleryItem(rows.ids[at], *names, float(top[at]), picture or "", picture == "")

    shuffled = np.random.default_rng(0).permutation(len(rows))
    labels = np.unique(rows.labels)[:_SHOWN]
    drawn = [at for label in labels for at in shuffled[rows.labels[shuffled] == label][: _SHOWN // len(labels)]]
    wrong = chosen_mistakes(rows, results.data["classes"], results.data["positive"], _MOST_MISTAKES, _MOST_OF_A_CLASS)
    pictures = picture_uris(map(file_of, [*drawn, *wrong]))
    return list(map(sample, drawn)), list(map(sample, wrong))
