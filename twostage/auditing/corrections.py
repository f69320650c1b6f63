"""corrections.csv: a cache's rows as a label table to edit, and what is undone when it is given back.

The table is read as any other label table is. Its headings and image names are chosen so that nothing is in doubt.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.csv_text import csv_cell, without_formula
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.id_columns import Verdict, judge
from twostage.data.labels import encode, tidy
from twostage.data.linking import over
from twostage.data.names import column_key, folded, image_key
from twostage.data.packed_ids import GROUP_COLUMN, pack, unpack
from twostage.data.records import Dataset
from twostage.errors import ArgumentError
from twostage.formats.cache import stored_classes

_LABEL, _SUGGESTED, _FOUND = "label", "audit_suggests", columns.AUDIT_NOTES
_HELPER_KEYS = column_key(_SUGGESTED), column_key(_FOUND)
_GROUP = "group column"


def _looks_like_formula(text: str) -> bool:
    bare = text.lstrip("'")
    return without_formula(bare) != bare


def _cell(text: str) -> str:
    """Return text as a cell. Text that looks escaped already is escaped again, so that `_unescaped` restores it."""
    return csv_cell("'" + text if _looks_like_formula(text) else text)


def _unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _looks_like_formula(text) else text


def _each(change: Callable[[str], str], values: Strings) -> Strings:
    return strings(map({value: change(value) for value in set(values)}.__getitem__, values))


def _start_of_names(folders: set[str]) -> int:
    """Return where the last folder starts that holds all these, and whose name does not recur below it.

    Beside set/set/1.jpg, the name set/1.jpg would fit two files.
    """
    above = os.path.commonprefix(list(folders)).rpartition("/")[0]  # noqa: RUF071 (it copes with two drives)
    while above:
        below = {folded(folder[len(above) :]) for folder in folders}
        above, _, top = above.rpartition("/")
        if not any(f"/{folded(top)}/" in folder for folder in below):
            return len(above) + 1 if above else 0
    return 0


def _image_names(dataset: Dataset) -> Strings:
    """Return each file's path from the folder that holds them all, or the ids of imported features.

    A folder and an extension tell repeated names apart, and stop a spreadsheet from making 007 or 1-2 a number.
    """
    names = dataset.ids
    if dataset.paths.all():
        paths = [path.replace(os.sep, "/") for path in dataset.paths]
        start = _start_of_names({path.rpartition("/")[0] + "/" for path in paths})
        names = strings(path[start:] for path in paths)
    return strings("./" + name if _looks_like_formula(name) else name for name in names)


def _own_heading(heading: str, images: set[str]) -> str:
    """Return a heading that is no image's name. A first row that names one is read as data."""
    while image_key(heading) in images:
        heading += "_"
    return heading


def _metadata_heading(name: str, values: Strings, images: set[str]) -> str:
    has_role = columns.is_heading(name) or judge(name, values) is not Verdict.IGNORE or column_key(name) in _HELPER_KEYS
    return columns.METADATA + name if has_role or columns.is_settled(name) or image_key(name) in images else name


def corrections_table(dataset: Dataset, suggestions: Mapping[str, str], notes: Mapping[str, str]) -> bytes:
    """Return a CSV file with a row for every image, starting with those that have `notes`, in that order."""
    names = _image_names(dataset)
    ids = {"patient_id": dataset.patients, "lesion_id": dataset.lesions}
    ids |= {columns.LINKED + (kind or _GROUP): values for kind, values in unpack(dataset.links).items()}
    own = {
        "image": names,
        _LABEL: strings([*dataset.classes, ""])[dataset.labels],
        _SUGGESTED: strings(suggestions.get(image, "") for image in dataset.ids),
        _FOUND: strings(notes.get(image, "") for image in dataset.ids),
        **{heading: values for heading, values in ids.items() if any(values)},
    }
    images = {image_key(name.rpartition("/")[2]) for name in names}
    table = {_own_heading(heading, images): values for heading, values in own.items()}
    rank = {image: position for position, image in enumerate(notes)}
    order = np.argsort([rank.get(image, len(rank)) for image in dataset.ids], kind="stable")
    table |= {_metadata_heading(name, values[order], images): values for name, values in dataset.metadata.items()}
    rows = zip(*(_each(_cell, values)[order] for values in table.values()), strict=True)
    text = "\n".join([",".join(map(_cell, table)), *map(",".join, rows), ""])
    if text.isascii():
        return text.encode()
    text, lost = re.subn("[\ud800-\udfff]", "\ufffd", text)
    if lost:
        log.warning("Some names are not UTF-8, so the table cannot give them. Rename those files and embed again.")
    return text.encode("utf-8-sig")  # Without the mark, Excel misreads accents.


def _with_classes(dataset: Dataset, cache: Path | None) -> Dataset:
    """Return the classes unescaped and in the order of the cache, on which the folds and the heads depend."""
    names = tidy(strings([*map(_unescaped, dataset.classes), ""])[dataset.labels])
    known = stored_classes(cache) if cache else ()
    new = sorted(set(names) - {"", *known})
    if known and new:
        log.warning(f"The corrections add classes that {cache} did not have: {columns.listing(new)}.")
    labels, classes = encode(names, "the corrections", () if new else known)
    return replace(dataset, labels=labels, classes=classes)


def _links(linked: dict[str, Strings], read: Strings) -> Strings:
    """Return the ids of the `columns.LINKED` columns, under those that were read from other columns."""
    kinds = {GROUP_COLUMN if kind == _GROUP else kind: values for kind, values in linked.items()}
    kinds |= {kind: over(values, kinds.get(kind)) for kind, values in unpack(read).items()}
    return pack(kinds, len(read))


def given_back(dataset: Dataset, cache: Path | None = None) -> Dataset:
    """Return a dataset that was read from corrections.csv without what the audit added, and any other as it is.

    `cache` is the one that the corrections are for, if it is known.
    """
    kept = {name: values for name, values in dataset.metadata.items() if column_key(name) not in _HELPER_KEYS}
    if len(kept) == len(dataset.metadata) and not any(map(columns.is_settled, kept)):
        return dataset
    if any(column_key(name) == _LABEL and not any(values) for name, values in kept.items()):
        raise ArgumentError(f'the column "{_LABEL}" of the corrections is empty. Write the labels there.', "labels")
    metadata, linked = {}, {}
    for name, values in kept.items():
        if name.lower().startswith(columns.LINKED):
            linked[name.lower().removeprefix(columns.LINKED)] = _each(_unescaped, values)
        else:
            metadata[re.sub(f"(?i)^{columns.METADATA}", "", _unescaped(name))] = _each(_unescaped, values)
    return replace(
        _with_classes(dataset, cache),
        patients=_each(_unescaped, dataset.patients),
        lesions=_each(_unescaped, dataset.lesions),
        links=_links(linked, dataset.links),
        metadata=metadata,
    )
