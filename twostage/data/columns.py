"""What a table's columns are for, judged by their names."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile

from twostage._runtime.arrays import Strings
from twostage.data.names import column_key
from twostage.data.tables import Table, unnamed
from twostage.errors import ArgumentError

# Each pattern is matched against a whole `column_key`.
IMAGE = re.compile(r"(image|img|isic|file|photo|picture)s?(id|name|file|filename|path)?|path")
MASK = re.compile(
    r".*(mask|segmentation|annotation|superpixel)s?(id|name|file|filename|path)?|(seg|gt|roi)(path|file)?"
)
ID = re.compile(r"(sample|case)?(id|name)s?|sample")
LABEL = re.compile(
    r"(true|class)?(labels?|class(es)?|targets?|category|dx|diagnosis|diagnostic)(name|id|idx|index|code|\d+)?"
    r"|y|ytrue|gt|truth|groundtruth|benignmalignant"
)
PATIENT_OR_LESION = re.compile(r"(patient|subject|participant|lesion)(id|no|nr|number|code)?")
GROUP = re.compile(r"groups?(id)?")
DESCRIPTIVE = re.compile(
    r"age(approx|years)?|sex|gender|anatomsite.*|locali[sz]ation|site|split|set|subset|k?fold|dxtype|notes?|comments?"
    r"|date|attribution|copyrightlicense|(score|validation|sample)?weight|width|height"
)
"""Columns that are never taken for the label or for a feature."""

NUMBERED_IMAGE = re.compile(
    r"(image|img|isic|file|photo|picture|duplicate)(id|name|path)?([1-9ab]|left|right)(id|name|path)?"
    r"|(first|second|left|right)(image|img|file)(id|name)?"
)
ORIGINAL = re.compile(r"(original|kept)(image|file)?(id|name)?")
DUPLICATE = re.compile(r"(duplicate|dup)(of|image|file)?(id|name)?|copyof|(image|isic)(id|name)?(paired|duplicate)")
SAME = re.compile(r"(is)?(duplicate|same|match)")
"""In a list of pairs, a column that says whether a row's two files are one picture."""

METADATA, LINKED = "metadata: ", "linked by: "
"""What an audit's corrections put before the heading of a column whose role is settled: metadata, or a kind of id."""
AUDIT_NOTES = "audit_found"

_INDEX = re.compile(r"|index|idx|row|no|(index)?level0")
_ROLES = (IMAGE, ID, LABEL, PATIENT_OR_LESION, NUMBERED_IMAGE)


def named(table: Table, *patterns: re.Pattern[str]) -> list[str]:
    """Return the columns whose names fit any of the patterns."""
    return [name for name in table.columns if any(pattern.fullmatch(column_key(name)) for pattern in patterns)]


def is_heading(cell: str, given: Iterable[str | None] = ()) -> bool:
    """Tell whether a cell is a usual column name, or one that the user gave."""
    key = column_key(cell)
    return any(role.fullmatch(key) for role in _ROLES) or any(
        column_key(name) == key for names in given if names for name in (names, *names.split(","))
    )


def is_settled(heading: str) -> bool:
    """Tell whether a column's role is written in its heading, and so is not to be judged."""
    return heading.lower().startswith((METADATA, LINKED))


def index_columns(table: Table) -> list[str]:
    """Return the columns of row numbers, as pandas and R write them."""
    names = list(table.columns)
    leading = list(takewhile(unnamed, names))
    if leading == names:
        # Without a header only the values tell: a first column that counts, beside an id and a label.
        first = table.columns[names[0]].tolist()
        counts = (list(map(str, range(start, start + len(first)))) for start in (0, 1))
        leading = names[:1] if len(names) > 2 and first in counts else []
    candidates = (name for name in names if name in leading or _INDEX.fullmatch(column_key(name)))
    return [name for name in candidates if all(map(str.isdigit, table.columns[name]))]


def file_names_in(columns: Mapping[str, Strings]) -> list[str] | None:
    """Return the file names in the first column that is headed like an image's and gives each row its own."""
    for heading, values in columns.items():
        # Rows that are merely numbered would have the same names in every archive.
        if IMAGE.fullmatch(key := column_key(heading)) or (ID.fullmatch(key) and not all(map(str.isdigit, values))):
            names = [value.replace("\\", "/").rpartition("/")[2] for value in values]
            if len(set(names) - {"", ".", ".."}) == len(names):
                return names
    return None


def listing(names: Iterable[str], most: int = 12) -> str:
    """Return the first few names, quoted, for a message."""
    quoted = [f'"{name[:60]}"' for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def locate(tables: list[Table], wanted: str, option: str) -> tuple[Table, str]:
    """Return the first table that has the column which an option names, and the column's own spelling."""
    for table in tables:
        if name := table.find(wanted):
            return table, name
    if not tables:
        raise ArgumentError(f'{option} names the column "{wanted}", but there is no table. Give one with --labels.')
    raise ArgumentError(
        f'there is no column "{wanted}" in {" or ".join(table.name for table in tables)}. '
        f"Give {option} one of {listing(dict.fromkeys(name for table in tables for name in table.columns), 60)}."
    )
