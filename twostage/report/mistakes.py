"""Which mistakes to show, so that no kind crowds out another and missed cancers come first."""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from twostage._runtime.arrays import Ints
from twostage.formats.predictions import Predictions

_MELANOMA = re.compile(r"\b(mel|mm|melanomas?)\b")
_OTHER_CANCER = re.compile(r"\b(bcc|scc|akiec|malignant|malignancy|cancers?|cancerous|carcinomas?)\b")
_DENIED = re.compile(r"\b(non?|not|benign)\b")


def gravity(name: str, positive: str | None) -> int:
    """Return, from a class's name, 3 for melanoma, 2 for another cancer, 1 for another positive class, or 0."""
    words = re.sub("[^a-z]+", " ", name.lower())
    if not _DENIED.search(words) and (_MELANOMA.search(words) or _OTHER_CANCER.search(words)):
        return 3 if _MELANOMA.search(words) else 2
    return int(name == positive)


def gravest_first(rows: Predictions, classes: Sequence[str], positive: str | None) -> list[int]:
    """Return the labels that the rows hold: cancers, then the positive class, then the rest from the rarest."""
    counts = np.bincount(rows.labels, minlength=len(classes))
    return sorted(np.flatnonzero(counts).tolist(), key=lambda at: (-gravity(classes[at], positive), counts[at]))


def chosen_mistakes(rows: Predictions, classes: Sequence[str], positive: str | None, most: int, each: int) -> list[int]:
    """Return the positions of up to `most` mistakes, with an equal share, of up to `each`, for every true class.

    Within a class, the classes that were called take turns, harmless ones first, each with its surest mistake.
    """
    predicted = rows.predicted
    wrong = np.flatnonzero(predicted != rows.labels)
    wrong = wrong[np.argsort(-rows.scores[wrong].max(axis=1), kind="stable")]
    labels = [label for label in gravest_first(rows, classes, positive) if label in rows.labels[wrong]][:most]
    share = min(each, most // max(len(labels), 1))

    def in_turns(own: Ints) -> list[int]:
        kinds = [own[predicted[own] == called] for called in np.unique(predicted[own])]
        kinds.sort(key=lambda kind: (gravity(classes[predicted[kind[0]]], positive) > 0, -len(kind)))
        return [int(at) for at in chain(*zip_longest(*(kind[:share] for kind in kinds))) if at is not None][:share]

    return [at for label in labels for at in in_turns(wrong[rows.labels[wrong] == label])]
