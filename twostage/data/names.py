"""When two spellings of an id, a number or a column name mean the same."""

import re
import unicodedata

IMAGE_SUFFIXES = frozenset({"jpg", "jpeg", "jpe", "jfif", "png", "tif", "tiff", "bmp", "gif", "webp"})
UNSUPPORTED_SUFFIXES = frozenset({"dcm", "heic", "heif", "avif", "jp2", "jxl", "dng", "cr2", "nef", "ppm", "pgm"})
PLACEHOLDERS = frozenset(
    {"", "-", "--", ".", "?", "-1", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unk", "unknown", "missing"}
)
"""What people write where a patient, lesion or group is not known."""

_WHOLE_NUMBER = re.compile(r"([-+]?\d+)[.,]0+")
_SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?[eE][-+]0\d")


def plain(text: str) -> str:
    """Return the text with single spaces, and a whole number without the decimals that spreadsheets and NumPy add."""
    text = " ".join(text.split())
    if _SCIENTIFIC.fullmatch(text):
        text = str(number(text))
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def folded(text: str) -> str:
    """Return the text without differences of case or of how accents are stored (macOS splits them off)."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text.casefold())


def group_key(text: str) -> str:
    """Return what a patient, lesion or group id is compared by; blank if it is a placeholder."""
    key = folded(plain(text))
    return "" if key in PLACEHOLDERS else key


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
        return None if "_" in text else float(text.replace(",", "."))
    except ValueError:
        return None
