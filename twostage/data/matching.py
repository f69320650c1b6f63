"""Which row of a table describes which image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Ints, Strings
from twostage.data import columns
from twostage.data.names import folded, image_key, plain, stem
from twostage.data.records import PART_NAMES
from twostage.data.tables import Table, unnamed
from twostage.errors import TwostageError


class Match(NamedTuple):
    """A table joined to the images by one of its columns."""

    table: Table
    column: str
    images: Ints
    """The image of each row, or -1."""
    found: bool = False
    """Whether the table lay among the images, and was not named by the user."""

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

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._keys = list(map(bare_name, names))
        self._by_key = dict(zip(self._keys, range(len(names)), strict=True))
        self._repeated = _repeated(self._keys)

    def __contains__(self, cell: str) -> bool:
        return bare_name(cell) in self._by_key

    def match(self, table: Table, column: str | None) -> Match:
        """Join the table by the given column, or by the one that names the images."""
        candidates = [columns.locate([table], column, "--id-column")[1]] if column else _id_candidates(table)
        if len(candidates) > 1:
            counts = {name: sum(map(self.__contains__, set(table.columns[name]))) for name in candidates}
            most = max(counts.values())
            candidates = [name for name in candidates if counts[name] == most][: None if most else 1]
        best, *rivals = (Match(table, name, self.images(table, name)) for name in candidates)
        if any(not np.array_equal(best.images, rival.images) for rival in rivals):
            raise TwostageError(
                f"{table.name} has several columns that name the images: {columns.listing(candidates)}. "
                "Choose one with --id-column."
            )
        if best.images.max() < 0:
            ids = table.columns[best.column]
            raise TwostageError(
                f'none of the {len(ids):,} ids in {table.name} (column "{best.column}") matches an image. '
                f"The first id is {ids[0] or 'blank'}; the first image is {_parts(self._names[0])[-1]}. "
                "Check that the table belongs to these images, or pick another column with --id-column."
            )
        return best

    def images(self, table: Table, column: str) -> Ints:
        """Return the image that each cell of the column names, or -1."""
        ids = table.columns[column]
        keys = list(map(bare_name, ids))
        images = np.array([self._by_key.get(key, -1) if key else -1 for key in keys])
        contested = (self._repeated | _repeated(keys)) & (self._by_key.keys() - {""})
        for row, text in enumerate(ids):
            if ("/" in text or "\\" in text) and images[row] >= 0 and _other_part(text, self._names[images[row]]):
                images[row] = -1
        if contested:
            rows = [row for row, key in enumerate(keys) if key in contested]
            images[rows] = self._closest(ids[rows], contested, table.name)
        return images

    def _closest(self, ids: Strings, contested: set[str], source: str) -> list[int]:
        """Return the images of ids whose bare names repeat, told apart by their folders and exact spelling."""
        by_ending = defaultdict(list)
        for image, key in enumerate(self._keys):
            if key in contested:
                for ending in _endings(self._names[image]):
                    by_ending[ending].append(image)
        claims: list[tuple[int, tuple[int, bool]]] = []
        best: dict[int, tuple[int, bool]] = {}
        for text in ids:
            *folders, name = _parts(text)
            ending = next(ending for ending in _endings(text) if ending in by_ending)
            # A name that is spelt exactly so is no rival of those that merely end like it, or differ in case.
            found, exact = by_ending[ending], text.removeprefix("./")
            if len(found) > 1:
                spelt = [image for image in found if folders and self._names[image].endswith(f"/{exact}")]
                found = [image for image in found if self._names[image] == exact] or spelt or found
            if (folders and len(ending) == 1 and len(found) > 1) or _other_part(text, self._names[found[0]]):
                claims.append((-1, (0, False)))
                continue
            for form in (str, stem, _folded_stem):
                found = [image for image in found if form(_parts(self._names[image])[-1]) == form(name)] or found
            if len(found) > 1:
                raise TwostageError(
                    f'the id "{text}" in {source} fits both {self._names[found[0]]} and {self._names[found[1]]}. '
                    "Write the folder and extension in the table, or name only one of the folders."
                )
            fit = len(ending), _folded_stem(name) == _folded_stem(_parts(self._names[found[0]])[-1])
            claims.append((found[0], fit))
            best[found[0]] = max(fit, best.get(found[0], fit))
        return [image if fit == best.get(image) else -1 for image, fit in claims]


def _id_candidates(table: Table) -> list[str]:
    """Return the columns that may hold ids. Row numbers come last, since they match numbered files by accident."""
    if candidates := columns.named(table, columns.IMAGE):
        return candidates
    if all(map(unnamed, table.columns)):
        return list(table.columns)
    index = columns.index_columns(table)
    excluded = {*index, *columns.named(table, columns.LABEL, columns.DESCRIPTIVE)}
    rest = {name: values for name, values in table.columns.items() if name not in excluded}
    varied = [name for name, values in rest.items() if unnamed(name) or 2 * len(set(values)) > len(values)]
    return list(dict.fromkeys(columns.named(table, columns.ID) + varied)) or index or list(table.columns)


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


def _other_part(left: str, right: str) -> bool:
    """Tell whether two paths lie in different parts of a split, as train/1.jpg and test/1.jpg do."""
    parts = [{PART_NAMES.get(folder.lower()) for folder in _parts(path)[-3:-1]} - {None} for path in (left, right)]
    return all(parts) and parts[0].isdisjoint(parts[1])
