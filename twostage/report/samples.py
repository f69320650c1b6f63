"""Held-out images to look at: some of each class, and the most confident mistakes."""

import base64
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from twostage.data.images import UnreadableImage, file_hash, read_image
from twostage.evaluation.copies import first_copies
from twostage.formats.results import Results

_SHOWN = 16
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


def galleries(results: Results) -> tuple[list[GalleryItem], list[GalleryItem]]:
    """Return the best entry's predictions for random validation images, and its most confident mistakes."""
    rows, images = results.predictions[results.best]["validation"].known, results.images["validation"]
    rows = rows[rows.repeat == rows.repeat.min()]
    rows = rows[first_copies(rows.pictures)]
    predicted, top = rows.predicted, rows.scores.max(axis=1)

    def sample(at: int) -> GalleryItem:
        path, classes = images.paths[rows.rows[at]], images.classes
        picture = picture_uri(path, images.hashes[rows.rows[at]]) if path else ""
        names = classes[rows.labels[at]], classes[predicted[at]]
        return GalleryItem(rows.ids[at], *names, float(top[at]), picture, bool(path) and not picture)

    shuffled = np.random.default_rng(0).permutation(len(rows))
    labels = np.unique(rows.labels)[:_SHOWN]
    drawn = [at for label in labels for at in shuffled[rows.labels[shuffled] == label][: _SHOWN // len(labels)]]
    wrong = np.flatnonzero(predicted != rows.labels)
    return list(map(sample, drawn)), list(map(sample, wrong[np.argsort(-top[wrong], kind="stable")][:_SHOWN]))
