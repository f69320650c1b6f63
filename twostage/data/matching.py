"""Which row of a table describes which image."""

# ruff: noqa: PTH100, PTH118, PTH120, PTH208 (paths are compared as text)

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Ints, Strings
from twostage.data.names import folded, image_key, plain, stem, whole_numbers
from twostage.data.records import PART_NAMES, part_named_in
from twostage.data.tables import Table
from twostage.errors import TwostageError


class Role(Enum):
    """How a table came to be read."""

    LABELS = auto()
    METADATA = auto()
    OFFERED = auto()
    """It came with the images in a layout that is known to hold their labels."""
    FOUND = auto()
    """It lay among the images."""


class Match(NamedTuple):
    """A table joined to the images by one of its columns. A row that describes several images stands once for each."""

    table: Table
    column: str
    images: Ints
    """The image of each row, or -1."""
    role: Role = Role.METADATA
    file_rows: Ints | None = None
    """Where one row of the file describes several images, which row each is."""

    @property
    def found(self) -> bool:
        """Whether the table was not named by the user."""
        return self.role in (Role.OFFERED, Role.FOUND)

    def spread(self, values: Strings, count: int) -> tuple[Strings, dict[int, list[str]]]:
        """Return a column's value for each of `count` images, and the values of each image whose rows disagree."""
        rows = np.flatnonzero((self.images >= 0) & (values != ""))
        images, values = self.images[rows], values[rows]
        spread = np.full(count, "", dtype=object)
        spread[images] = values
        rivals: dict[int, set[str]] = {}
        for row in np.flatnonzero(spread[images] != values):
            rivals.setdefault(images[row], {spread[images[row]]}).add(values[row])
        disputes = {image: sorted(rivals[image]) for image in sorted(rivals)}
        for image, choices in disputes.items():
            spread[image] = choices[0]
        return spread, disputes


class ImageLookup:
    """Finds images by the ids that tables use for them. It is given their paths, or their ids if they have none."""

    def __init__(self, names: Sequence[str], hash_of: Callable[[int], str]) -> None:
        self.names, self._hash_of = names, cache(hash_of)
        self._keys = list(map(bare_name, names))
        self._by_key = dict(zip(self._keys, range(len(names)), strict=True))
        self._repeated = _repeated(self._keys)

    def __contains__(self, cell: str) -> bool:
        return bare_name(cell) in self._by_key

    def images(self, ids: Strings, table: str) -> Ints:
        """Return the image that each id names, or -1. `table` is the path of the file that they stand in."""
        keys, digits = list(map(bare_name, ids)), whole_numbers(ids)
        for row, text in enumerate(ids if digits else ()):
            # A file may be called 1.001, but one called 1 is not meant by 1.000.
            if text in digits and (keys[row] != folded(text) or keys[row] not in self._by_key):
                keys[row] = digits[text]
        images = np.array([self._by_key.get(key, -1) if key else -1 for key in keys], np.int64)
        contested = (self._repeated | _repeated(keys)) & (self._by_key.keys() - {""})
        for row, text in enumerate(ids):
            if ("/" in text or "\\" in text) and images[row] >= 0 and _other_part(text, self.names[images[row]]):
                images[row] = -1
        if contested:
            rows = [row for row, key in enumerate(keys) if key in contested]
            texts = [keys[row] if ids[row] in digits else ids[row] for row in rows]
            images[rows] = self._closest(texts, contested, table)
        images[self._of_another_part(ids, keys, images, table)] = -1
        return images

    def twins(self, images: Ints) -> list[tuple[int, int]]:
        """Return rows and further images for them: files that no row names, with the name and bytes of the row's."""
        spare, named = defaultdict(list), set(images.tolist())
        for image, key in enumerate(self._keys if self._repeated else ()):
            if key in self._repeated and image not in named:
                spare[key].append(image)
        return [
            (row, other)
            for row, image in enumerate(images.tolist() if spare else ())
            for other in (spare.get(self._keys[image], ()) if image >= 0 else ())
            if self._are_same([image, other])
        ]

    def _are_same(self, images: list[int]) -> bool:
        return bool(first := self._hash_of(images[0])) and all(self._hash_of(image) == first for image in images[1:])

    def _of_another_part(self, ids: Strings, keys: list[str], images: Ints, table: str) -> list[int]:
        """Return the rows of a table such as train/labels.csv that found a test image of the same name.

        Where names do not repeat, that is the image: it was moved after the table was written.
        """
        if not (part := part_of_table(table)):
            return []
        rows = [
            row
            for row, image in enumerate(images.tolist())
            if image >= 0 and _other_part(f"{part}/", self.names[image]) and not parts_on(ids[row])
        ]
        if not rows or not self._repeated.isdisjoint(keys):
            return rows
        with suppress(OSError):
            beside = set(map(bare_name, os.listdir(os.path.dirname(os.path.abspath(table)))))
            return [row for row in rows if keys[row] in beside]
        return []

    def _beside(self, found: list[int], folders: list[str], table: str) -> list[int]:
        """Return those of several images that lie where the id leads from its table, below it, or in its part."""
        home, part = os.path.dirname(os.path.abspath(table)), part_of_table(table)
        target = os.path.normpath(os.path.join(home, *folders))
        return [image for image in found if os.path.dirname(self.names[image]) == target] or _narrowed(
            _narrowed(found, lambda image: self.names[image].startswith(home + os.sep)),
            lambda image: part in parts_on(self.names[image]),
        )

    def _closest(self, ids: list[str], contested: set[str], table: str) -> list[int]:
        """Return the images of ids whose bare names repeat, told apart by their folders and exact spelling."""
        by_ending = defaultdict(list)
        for image, key in enumerate(self._keys):
            if key in contested:
                for ending in _endings(self.names[image]):
                    by_ending[ending].append(image)
        claims: list[tuple[int, tuple[int, bool]]] = []
        best: dict[int, tuple[int, bool]] = {}
        for text in ids:
            *folders, name = _parts(exact := text.removeprefix("./"))
            ending = next(ending for ending in _endings(text) if ending in by_ending)
            # A name that is spelt exactly so is no rival of those that merely end like it, or differ in case.
            if len(found := by_ending[ending]) > 1:
                spelt = [image for image in found if folders and self.names[image].endswith(f"/{exact}")]
                found = [image for image in found if self.names[image] == exact] or spelt or found
            is_elsewhere = set(folders) - {".."} and len(ending) == 1 and len(found) > 1
            found = self._beside(found, folders, table) if len(found) > 1 else found
            if is_elsewhere or _other_part(text, self.names[found[0]]):
                claims.append((-1, (0, False)))
                continue
            for form in (str, stem, _folded_stem):
                found = [image for image in found if form(_parts(self.names[image])[-1]) == form(name)] or found
            if len(found) > 1 and not self._are_same(found):
                raise TwostageError(
                    f'the id "{text}" in {table} fits both {self.names[found[0]]} and {self.names[found[1]]}. '
                    "Write the folder and extension in the table, or name only one of the folders."
                )
            fit = len(ending), _folded_stem(name) == _folded_stem(_parts(self.names[found[0]])[-1])
            claims.append((found[0], fit))
            best[found[0]] = max(fit, best.get(found[0], fit))
        return [image if fit == best.get(image) else -1 for image, fit in claims]


def _narrowed(images: list[int], test: Callable[[int], bool]) -> list[int]:
    return list(filter(test, images)) or images


def _repeated(keys: list[str]) -> set[str]:
    return {key for key, count in Counter(keys).items() if count > 1}


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")


def _folded_stem(name: str) -> str:
    return folded(stem(name))


def bare_name(path: str) -> str:
    """Return the file's bare name. Spreadsheets drop a number's leading zeros, so those do not count."""
    key = image_key(path.rpartition("/")[2].rpartition("\\")[2]).strip()
    return (key.lstrip("0") or "0") if key[:1].isdigit() and (key := plain(key)).isdigit() else key


def _endings(path: str) -> list[tuple[str, ...]]:
    """Return the key with all its folders, then with one fewer, down to none."""
    parts = (*map(folded, _parts(path)[:-1]), bare_name(path))
    return [parts[start:] for start in range(len(parts))]


def parts_on(path: str) -> set[str]:
    """Return the parts of a split that the two folders above a file are called after."""
    return {PART_NAMES[name] for name in map(str.lower, _parts(path)[-3:-1]) if name in PART_NAMES}


def part_of_table(path: str) -> str:
    """Return the part of a split that a table's name or its folder's gives, or a blank."""
    *_, folder, name = "", *_parts(os.path.abspath(path))
    return part_named_in(name) or PART_NAMES.get(folder.lower(), "")


def _other_part(left: str, right: str) -> bool:
    """Tell whether two paths lie in different parts of a split, as train/1.jpg and test/1.jpg do."""
    ours, theirs = parts_on(left), parts_on(right)
    return bool(ours and theirs) and ours.isdisjoint(theirs)
