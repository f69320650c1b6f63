"""What is known of a set of images apart from their features."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from twostage._runtime.arrays import Array, Ints, Pixels, Strings, strings
from twostage._runtime.messages import log

SPLIT_COLUMN = "folder_split"
"""The metadata column that holds `train`, `validation` or `test` for images found under such folders."""

PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The usual lower-case spellings of a split's parts."""


class Links(NamedTuple):
    """Three ways to number the rows, in order of first appearance. Linked rows share a number."""

    pictures: Ints
    """Copies of one picture."""
    groups: Ints
    """Rows joined by any chain of pictures, look-alikes, patients, lesions and other ids."""
    lookalikes: Ints
    """Copies, and photographs that seem from their pixels to show one lesion."""

    def take(self, rows: Array) -> Links:
        return Links(*(numbers[rows] for numbers in self))


class EarlierSearch(NamedTuple):
    """What an earlier search of the pixels found."""

    hashes: Strings
    links: Links


class LeftOut(NamedTuple):
    """A file or table row that is not used. Items left out for one cause share the same `reason`."""

    name: str
    reason: str
    detail: str = ""


def announce(left_out: Iterable[LeftOut]) -> None:
    """Count on stderr what is left out, a line for each reason."""
    items = list(left_out)
    first = {item.reason: item for item in reversed(items)}
    for reason, count in Counter(item.reason for item in items).items():
        example = first[reason].name + (f": {first[reason].detail}" if first[reason].detail else "")
        log.warning(f"Left out {count:,}: {reason} ({'such as ' if count > 1 else ''}{example}).")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """One row per image. Text that is not known is blank."""

    ids: Strings
    paths: Strings
    labels: Ints
    """Positions in `classes`, or -1 where unlabelled."""
    classes: tuple[str, ...]
    patients: Strings
    lesions: Strings
    links: Strings
    """The values of the group column that the user named."""
    metadata: dict[str, Strings] = field(default_factory=dict)
    left_out: tuple[LeftOut, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def counts(self) -> Ints:
        """The number of images of each class."""
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))

    def take(self, rows: Array) -> Self:
        """Return the given rows, with the same classes."""
        columns = {
            name: getattr(self, name)[rows] for name in ("ids", "paths", "labels", "patients", "lesions", "links")
        }
        return replace(self, **columns, metadata={name: values[rows] for name, values in self.metadata.items()})


def parts_of(values: Strings) -> Strings:
    """Return `train`, `validation`, `test` or a blank for each value of a split column."""
    parts = {value: PART_NAMES.get(value.strip().lower(), "") for value in set(values)}
    return strings(map(parts.__getitem__, values))


def part_named_in(name: str) -> str:
    """Return the one part of a split that a name such as `train-00001.parquet` mentions, or a blank."""
    parts = {PART_NAMES[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in PART_NAMES}
    return parts.pop() if len(parts) == 1 else ""


def split_columns(dataset: Dataset) -> list[str]:
    """Return the metadata columns that mark some rows for training, and others for validation or testing."""
    found = {name: set(parts_of(strings(set(values)))) - {""} for name, values in dataset.metadata.items()}
    return [name for name, parts in found.items() if "train" in parts and len(parts) > 1]


@dataclass(frozen=True, kw_only=True)
class Fingerprints:
    """What is needed to recognise a set of images, their lesions and their patients in another set."""

    ids: Strings
    hashes: Strings
    """Hexadecimal digests of each file's bytes, or of each row of imported features."""
    thumbnails: Pixels
    """(N, 2, 32, 32) grey: the whole image and its centre square. (N, 0, 32, 32) where there are no images."""
    patients: Strings
    lesions: Strings
    links: Strings
    signatures: Array | None = None
    """A `SIGNATURE` for each image. Imported features have none, and nor have files from before release 0.2."""

    @classmethod
    def of(cls, dataset: Dataset, hashes: Strings, thumbnails: Pixels, signatures: Array | None = None) -> Self:
        """Return the fingerprints of a dataset whose files have been read."""
        return cls(
            ids=dataset.ids,
            hashes=hashes,
            thumbnails=thumbnails,
            signatures=signatures,
            patients=dataset.patients,
            lesions=dataset.lesions,
            links=dataset.links,
        )

    @property
    def lacks_keypoints(self) -> bool:
        """Whether these are images in which only resized copies can be found."""
        return self.signatures is None and self.thumbnails.shape[1] > 0

    def take(self, rows: Array) -> Self:
        """Return the given rows."""
        return replace(self, **{name: values[rows] for name, values in vars(self).items() if values is not None})
