"""Telling the user which images, and which whole sets, are unlike those that a model was trained on."""

from collections.abc import Sequence

import numpy as np

from twostage._runtime.arrays import Mask
from twostage._runtime.messages import log
from twostage.evaluation.absurd_values import beyond, some_of, warn_of_absurd
from twostage.evaluation.familiarity import is_shifted
from twostage.formats.familiarity import contrast
from twostage.formats.model import Model
from twostage.inference.inputs import Inputs

CANNOT_FLAG = "This model cannot flag unfamiliar images: it is from before release 0.2, or of very few images."
_SHIFTED = (
    "As a whole, these images are unlike those that the model was trained on, as with another camera, clinic or "
    "preparation. The sensitivity, specificity and probabilities on its card may not hold here, even for images that "
    "are not flagged. Check it on labelled images from this source."
)


def flag_name(classes: Sequence[str]) -> str:
    """Return what an unfamiliar image is called: `unfamiliar`, with a ? added for as long as that names a class."""
    name, taken = "unfamiliar", {own.casefold() for own in classes}
    while name in taken:
        name += "?"
    return name


def _group_count(inputs: Inputs) -> int:
    """Return the most groups that the images can lie in, by what is known without a search of their pixels."""
    counts = [
        len(set(ids) - {""}) + int((ids == "").sum()) for ids in (inputs.dataset.patients, inputs.dataset.lesions)
    ]
    return min(*counts, len(np.unique(inputs.searched.links.groups))) if inputs.searched else min(counts)


def check_familiarity(model: Model, inputs: Inputs) -> tuple[Mask, str]:
    """Return which images are unfamiliar, and a warning if the whole set is. Both are announced."""
    ids, features = inputs.dataset.ids, inputs.view_features
    if not model.familiarity:
        log.info(CANNOT_FLAG)
        return np.zeros(len(ids), bool), ""
    flags = model.unfamiliar(features)
    if (thumbnails := inputs.fingerprints.thumbnails).size:
        flags |= contrast(thumbnails[:, 0]) < model.familiarity.least_contrast
    if flags.any():
        log.warning(f"Unlike the training images: {flags.sum():,} of {len(ids):,} ({some_of(ids[flags])}).")
        if model.limits:
            warn_of_absurd(ids[flags][beyond(model.limits, features[flags])], "get scores that mean nothing")
    if not is_shifted(model.familiarity, features, _group_count(inputs)):
        return flags, ""
    log.warning(f"Warning: {_SHIFTED}")
    return flags, _SHIFTED
