"""Telling the masks that datasets ship from the images to classify."""

import os
import re
from collections.abc import Collection

from twostage.data.names import image_key

_ISIC = re.compile(r"_(superpixels|segmentation|attribute_[a-z_]+)\.\w+$", re.IGNORECASE)
# A photograph may be called "lesion" too, but is then seldom stored without loss.
_ENDING = re.compile(
    r"[-_ ](?:(?:mask|seg|gt)\.\w+|(?:lesion|roi|r\d+_label\d+)\.(?:bmp|png|gif|tiff?))$", re.IGNORECASE
)
_FOLDER = re.compile(r"(.*[\W_])?(masks?|segmentations?|gt|ground[\W_]?truths?)", re.IGNORECASE)


def masks_among(paths: Collection[str]) -> set[str]:
    """Return ISIC's masks, and the files that are named or filed as the mask of another among the paths."""
    masks = {path for path in paths if _ISIC.search(path, len(path) - 40)}
    names = {path: path[: found.start()] for path in paths if (found := _ENDING.search(path, len(path) - 24))}
    folders = {path.rpartition(os.sep)[0] for path in paths}
    if filed := {folder for folder in folders if _FOLDER.fullmatch(folder.rpartition(os.sep)[2])}:
        names = {path: path for path in paths if path.rpartition(os.sep)[0] in filed} | names
    images = {_key(path) for path in paths if path not in names and path not in masks} if names else set()
    return masks | {path for path, name in names.items() if _key(name) in images}


def _key(path: str) -> str:
    return image_key(path.rpartition(os.sep)[2])
