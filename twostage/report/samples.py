"""Held-out images to look at: some of each class, and each class's mistakes."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from twostage.data.duplicates.sets import first_of_each
from twostage.data.images import UnreadableImage, file_hash, read_image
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


def picture_uri(path: str, digest: str) -> str:
    """Return the image if its hash is that of the embedded file, or a blank. A path alone could lead to any file."""
    try:
        if not Path(path).is_file() or file_hash(path) != digest:
            return ""
        pixels = read_image(path, _SIDE).pixels
    except (UnreadableImage, OSError):
        return ""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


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

    def sample(at: int) -> GalleryItem:
        path, classes = images.paths[rows.rows[at]], results.data["classes"]
        picture = picture_uri(path, images.hashes[rows.rows[at]]) if path else ""
        names = classes[rows.labels[at]], classes[predicted[at]]
        return GalleryItem(rows.ids[at], *names, float(top[at]), picture, bool(path) and not picture)

    shuffled = np.random.default_rng(0).permutation(len(rows))
    labels = np.unique(rows.labels)[:_SHOWN]
    drawn = [at for label in labels for at in shuffled[rows.labels[shuffled] == label][: _SHOWN // len(labels)]]
    wrong = chosen_mistakes(rows, results.data["classes"], results.data["positive"], _MOST_MISTAKES, _MOST_OF_A_CLASS)
    return list(map(sample, drawn)), list(map(sample, wrong))
