"""Reading an image file: its hash, the pixels that a backbone sees, and its thumbnails."""

import hashlib
import io
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from twostage._runtime.arrays import Array, Pixels
from twostage.data import archives
from twostage.data.acquisition import acquisition_of
from twostage.data.depth import grey_or_rgb, has_deep_colour, with_low_bytes
from twostage.data.duplicates.keypoints import appearances_of
from twostage.data.resizing import resized
from twostage.data.signatures import SIGNATURE

MAX_BYTES = 500_000_000
MAX_PIXELS = 80_000_000
MAX_SIDE = 65_535
THUMBNAIL = (32, 32)

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Threads take turns with large images, so that memory does not grow with the number of cores.
_LARGE_PIXELS = 16_000_000
_large_turn = threading.Lock()


class UnreadableImage(Exception):
    """A file that cannot be decoded. The message is a short cause."""


class Picture(NamedTuple):
    """A decoded image file."""

    hash: str
    pixels: Pixels
    """(size, size, 3) RGB."""
    thumbnail: Pixels
    """(2, 32, 32) grey: the whole image and its centre square."""
    signature: Array


def file_hash(path: str) -> str:
    """Return the hash by which the file is known: the first 32 hexadecimal digits of its SHA-256."""
    return _digest(_content(path))


def read_image(path: str, size: int) -> Picture:
    """Return the whole image, upright and resized to a square. Safe to call from many threads."""
    (picture,) = read_images([path], size)
    if isinstance(picture, str):
        raise UnreadableImage(picture)
    return picture


def read_images(paths: Sequence[str], size: int) -> list[Picture | str]:
    """Return each file's picture, or the reason why it cannot be read.

    All are decoded before any is measured, which keeps each step in the processor's caches.
    """
    files = [_opened(path, size) for path in paths]
    read = [file for file in files if not isinstance(file, str)]
    pixels = [np.frombuffer(file.image.tobytes("raw", "RGB"), np.uint8).reshape(size, size, 3) for file in read]
    greys, aspects = [file.image.convert("L") for file in read], [file.aspect for file in read]
    thumbnails, signatures = list(map(_thumbnail, greys, aspects, strict=True)), np.zeros(len(read), SIGNATURE)
    for row, file in enumerate(read):
        signatures["acquisition"][row] = acquisition_of(file.source, file.full_size, pixels[row])
    signatures["appearance"] = appearances_of(list(map(np.asarray, greys)), aspects)
    pictures = (Picture(file.hash, pixels[row], thumbnails[row], signatures[row, ...]) for row, file in enumerate(read))
    return [file if isinstance(file, str) else next(pictures) for file in files]


class _Opened(NamedTuple):
    hash: str
    image: Image.Image
    aspect: float
    source: Image.Image
    full_size: tuple[int, int]


def _opened(path: str, size: int) -> _Opened | str:
    try:
        content = _content(path)
        return _Opened(_digest(content), *_decode(content, size))
    except UnidentifiedImageError:
        return "not a JPEG, PNG, TIFF, BMP, GIF or WebP image"
    except Exception as error:  # Pillow's decoders raise a dozen kinds of error on damaged files.
        return str(error) or type(error).__name__


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _content(path: str) -> bytes:
    try:
        content = archives.read_file(path, MAX_BYTES)
    except archives.TooLarge as error:
        raise UnreadableImage(f"larger than the limit of {MAX_BYTES // 10**6} MB") from error
    except OSError as error:
        raise UnreadableImage((error.strerror or str(error)).lower()) from error
    if not content:
        raise UnreadableImage("empty file")
    return content


def _decode(content: bytes, size: int) -> tuple[Image.Image, float, Image.Image, tuple[int, int]]:
    """Return the resized RGB or RGBX image, its upright width over its height, and the original with its size."""
    source = Image.open(io.BytesIO(content), formats=_FORMATS)
    width, height = source.size
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise UnreadableImage(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels or {MAX_SIDE:,} a side")
    # Decode the file as one block, so that the GIL is released once for the whole image.
    source.decodermaxblock = len(content)
    drafted = source.draft(None, (size, size))
    # A progressive JPEG is held at full size even when it is decoded at a reduced one.
    held = width * height if source.info.get("progressive") else source.width * source.height
    with _large_turn if held > _LARGE_PIXELS else nullcontext():
        is_deep = source.format != "JPEG" and has_deep_colour(source)
        source.load()
        plain = grey_or_rgb(with_low_bytes(source, content) if is_deep else source)
        image = resized(plain, size, Image.Resampling.BICUBIC, drafted[1] if drafted else (0, 0, *source.size))
        del plain
        aspect, orientation = source.width / source.height, _orientation(source)
        if image is not source:
            source.close()
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        aspect = aspect if orientation < 5 else 1 / aspect
    return image.convert("RGB") if image.mode == "L" else image, aspect, source, (width, height)


def _orientation(image: Image.Image) -> int:
    """Return the EXIF turn still to be made. Pillow has already made a TIFF's while loading it."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF does not harm the pixels.
        return 1


def _thumbnail(grey: Image.Image, aspect: float) -> Pixels:
    side = grey.width
    left, top = side * max(0, 1 - 1 / aspect) / 2, side * max(0, 1 - aspect) / 2
    boxes = (0, 0, side, side), (left, top, side - left, side - top)
    small = {box: resized(grey, THUMBNAIL[0], Image.Resampling.BILINEAR, box).tobytes() for box in set(boxes)}
    both = b"".join(small[box] for box in boxes)
    return np.frombuffer(both, np.uint8).reshape(2, *THUMBNAIL)
