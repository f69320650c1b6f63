"""When two spellings of an id, a number or a column name mean the same."""

import re
import unicodedata
from collections.abc import Collection

IMAGE_SUFFIXES = frozenset({"jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "bmp", "gif", "webp"})
UNSUPPORTED_SUFFIXES = frozenset({"dcm", "heic", "heif", "avif", "jp2", "jxl", "dng", "cr2", "nef", "ppm", "pgm"})
TABLE_SUFFIXES = frozenset({"csv", "tsv", "xlsx", "xlsm", "jsonl", "ndjson", "parquet"})
PLACEHOLDERS = frozenset(
    {"", "-", "--", ".", "?", "-1", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unk", "unknown", "missing"}
)
"""What people write where a patient, lesion or group is not known."""

MARKS = frozenset("x×✓✔✗✘")
"""What people write in a cell to tick it."""

_FLAGS = dict.fromkeys(("", "0", "false", "no"), False) | dict.fromkeys(("1", "true", "yes", *MARKS), True)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019 \xa0\u202f])\d{3}(\1\d{3})*")
_WHOLE_NUMBER = re.compile(r"([-+]?\d+)[.,]0+")
_SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?[eE][-+]0\d")


def plain(text: str) -> str:
    """Return the text with single spaces, and a whole number without what spreadsheets and NumPy add to it."""
    text = " ".join(text.split())
    if "," in text and _THOUSANDS.fullmatch(text):
        return text.replace(",", "")
    if _SCIENTIFIC.fullmatch(text):
        text = str(number(text))
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def folded(text: str) -> str:
    """Return the text without differences of case or of how accents are stored (macOS splits them off)."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text.casefold())


def group_key(text: str) -> str:
    """Return what a patient, lesion or group id is compared by; blank if it is a placeholder.

    Spreadsheets drop a number's leading zeros and add separators of thousands, so neither counts.
    """
    key = text if text.isascii() and text.isdigit() else folded(plain(text))
    if key.isdigit():
        return key.lstrip("0") or "0"
    return "" if key in PLACEHOLDERS else key


def group_keys(values: Collection[str]) -> list[str]:
    """Return the `group_key` of each value."""
    return list(map({value: group_key(value) for value in set(values)}.__getitem__, values))


def whole_numbers(values: Collection[str]) -> dict[str, str]:
    """Return the digits of the cells that are whole numbers with separators of thousands, or with three decimals.

    The rest of the column tells which: 1.000 is a thousand beside 999, and 1,000 is one beside 0,000.
    """
    distinct = set(values) - {""}
    grouped = [value for value in distinct if value[-4:-3] and not value.isalnum() and _GROUPED.fullmatch(value)]
    if grouped and all(map(_WHOLE_NUMBER.fullmatch, distinct)) and not all(map(_THOUSANDS.fullmatch, distinct)):
        return {value: value[:-4] for value in grouped}
    are_whole = grouped and all(value.isdigit() or _GROUPED.fullmatch(value) for value in distinct)
    return {value: re.sub(r"\D", "", value) for value in grouped} if are_whole else {}


def flag(text: str) -> bool | None:
    """Return what a cell such as 1, 0.0, TRUE, X or a blank says, or None for other text."""
    return _FLAGS.get(folded(plain(text.replace(",", "."))))


def is_flag(text: str) -> bool:
    """Tell whether a cell says yes or no."""
    return flag(text) is not None


def stem(name: str) -> str:
    """Return the name without an image extension. Other dots stay: they are part of many ids."""
    start, dot, suffix = name.rpartition(".")
    return start if dot and ((suffix := suffix.lower()) in IMAGE_SUFFIXES or suffix in UNSUPPORTED_SUFFIXES) else name


def image_key(name: str) -> str:
    """Return what an image's id is compared by: no case, extension or `_downsampled`."""
    return folded(stem(name)).removesuffix("_downsampled")


def column_key(name: str) -> str:
    """Return what a column's name is compared by: `Image ID`, `image_id` and `imageId` are one."""
    return "".join(filter(str.isalnum, folded(name)))


def shape(text: str) -> str:
    """Return the text with each run of digits as one 0, which the members of a numbered series have in common."""
    return re.sub(r"\d+", "0", text)


def number(text: str) -> float | None:
    """Return the value of a number written with a decimal point or comma, or None for other text."""
    try:
        return None if "_" in text else float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
