"""What a file's name tells: the picture that it was made from, or its patient and lesion."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twostage.data.names import IMAGE_SUFFIXES, folded, image_key

_EXTENSION = f"(?:{'|'.join(sorted(IMAGE_SUFFIXES | {'heic', 'avif'}))})"
# Roboflow turns the dots of an uploaded name into hyphens, those of its own and Augmentor's earlier names too.
_ROBOFLOW = re.compile(rf"(.*)(?:\.rf\.[0-9a-z]+|-rf-[0-9a-z]{{20,}})(?:[ _(-].*)?|(.*_{_EXTENSION})_rf_[0-9a-z]+")
_AUGMENTOR = re.compile(r"(.*?)_original_(.+)_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:[ _(-].*)?")
_OLD_EXTENSIONS = re.compile(rf"(?:[._-]{_EXTENSION})+$")
_PUNCTUATION = re.compile(r"\W+")
_PAD_UFES = re.compile(r"(pat_\d+)_(\d+)_\d+(?:[\W_].*)?")

_STOCK_WORDS = "images?|img|download|unnamed|untitled|photo|picture|pic|file|th|oip|index|capture|screenshot"
_STOCK_NAME = re.compile(rf"(?:{_STOCK_WORDS})?(?:-\d{{1,3}})?")
_NUMBERED_NAME = re.compile(rf"(?:{_STOCK_WORDS}|dscn?|frame)?[_-]*\d{{1,5}}(?:-\d+)?")


class _Name(NamedTuple):
    row: int
    is_copy: bool
    folders: frozenset[str]
    """Folders that the source is known to lie in."""


class Family(NamedTuple):
    """Rows whose names point to one source file."""

    rows: list[int]
    certain: bool
    """False where different pictures may well have had the source's name, as with `1.jpg`."""
    stock: bool
    """Whether that name is one that browsers give to any download, such as `images (3).jpg`."""


def families(ids: Sequence[str]) -> Iterator[Family]:
    """Yield the copies that Roboflow or Augmentor made of each file, together with that file if it is among the ids."""
    sources = {row: source for row, name in enumerate(ids) if (source := _source(name))}
    if not sources:
        return
    by_source: dict[str, list[_Name]] = defaultdict(list)
    for row, (name, folder) in sources.items():
        by_source[_key(name)].append(_Name(row, True, frozenset([_key(folder)] if folder else [])))
    for row, path in enumerate(ids):
        *folders, name = path.split("/")
        if name and row not in sources and (key := _key(image_key(name))) in by_source:
            by_source[key].append(_Name(row, False, frozenset(map(_key, folders))))
    for key, names in by_source.items():
        stock = bool(_STOCK_NAME.fullmatch(key))
        telling = not stock and not _NUMBERED_NAME.fullmatch(key) and _originals(names) < 2
        parts = [] if telling else _by_folder(names)
        for part in parts or [names]:
            certain = telling or (bool(parts) and _originals(part) < 2)
            yield Family(sorted(name.row for name in part), certain, stock)


def is_common_name(name: str) -> bool:
    """Tell whether different pictures may well have this id, as with `1`, `mel/12` or `IMG_0412`."""
    key = _key(image_key(name.rpartition("/")[2]))
    return bool(_STOCK_NAME.fullmatch(key) or _NUMBERED_NAME.fullmatch(key))


def patient_and_lesion(name: str) -> tuple[str, str]:
    """Return the ids in a name such as PAD-UFES-20's `PAT_46_881_939`, spelt as in its table; blanks for others."""
    if "pat_" not in name.lower():
        return "", ""
    source, _ = _source(name) or (image_key(name.rpartition("/")[2]), "")
    found = _PAD_UFES.fullmatch(source)
    return (found[1].upper(), found[2]) if found else ("", "")


def _source(path: str) -> tuple[str, str] | None:
    """Return the name of the file that a copy was first made from, and its folder if the name tells it."""
    if len(path) < 12 or ("rf" not in (lower := path.lower()) and "_original_" not in lower):
        return None
    name = given = image_key(path.rpartition("/")[2])
    folder = ""
    while True:
        if found := _AUGMENTOR.fullmatch(name):
            folder, name = found.groups()
        elif found := _ROBOFLOW.fullmatch(name):
            name = found[1] or found[2] or ""
        else:
            return None if name == given else (name, folder)
        name = image_key(_OLD_EXTENSIONS.sub("", name))


def _key(name: str) -> str:
    """Return a name as it is after Roboflow has replaced its spaces, dots and brackets."""
    return _PUNCTUATION.sub("-", folded(name)).strip("-")


def _originals(names: list[_Name]) -> int:
    return sum(not name.is_copy for name in names)


def _by_folder(names: list[_Name]) -> list[list[_Name]]:
    """Return the names divided by the source's folder, or nothing if that is not known for all of them."""
    copies = [name for name in names if name.is_copy]
    if not all(name.folders for name in copies):
        return []
    folders = sorted({folder for name in copies for folder in name.folders})
    if len(folders) > 1 and not all(name.folders for name in names):
        return []
    parts = [[name for name in names if folder in name.folders or not name.folders] for folder in folders]
    # Originals that lie in none of the folders have been moved, and any of them may be the source.
    return [] if _originals(names) and not any(map(_originals, parts)) else parts
