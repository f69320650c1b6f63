"""Images decoded once into a uint8 file, and read from it a batch at a time."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Ints, Pixels, strings
from twostage._runtime.files import replacing
from twostage._runtime.machine import cores
from twostage._runtime.messages import progress
from twostage._runtime.workers import Pool
from twostage.backbones.presets import SIZE
from twostage.data.images import THUMBNAIL, Picture, UnreadableImage, read_image
from twostage.data.records import Dataset, Fingerprints
from twostage.embedding.stage import file_hashes, readable
from twostage.formats import hdf5

_SHAPE = (SIZE, SIZE, 3)
_BYTES = SIZE * SIZE * 3
_AT_ONCE = 512


@dataclass(frozen=True)
class PixelFile:
    """Decoded images on disk. It is read, not mapped, so the process's memory does not grow with it."""

    path: Path
    places: Ints

    def read(self, rows: Ints) -> Pixels:
        pixels = np.empty((len(rows), *_SHAPE), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for image, place in zip(pixels, self.places[rows].tolist(), strict=True):
                file.seek(place * _BYTES)
                file.readinto(image.data)
        return pixels


def _decoded(first: int, paths: list[str]) -> list[tuple[int, Picture | str]]:
    found: list[tuple[int, Picture | str]] = []
    for row, path in enumerate(paths, first):
        try:
            found.append((row, read_image(path, SIZE)))
        except UnreadableImage as cause:
            found.append((row, str(cause)))
    return found


def _write(paths: list[str], pixels: Path, index: Path) -> None:
    thumbnails, causes = np.zeros((len(paths), 2, *THUMBNAIL), np.uint8), np.full(len(paths), "", object)
    with replacing(pixels) as draft, draft.open("wb") as file, progress("Decoding", len(paths), "image") as bar:
        # A bounded run at a time, or decoded images would pile up in front of a slow disk.
        for start in range(0, len(paths), _AT_ONCE):
            tasks = [(first, paths[first : first + 8]) for first in range(start, min(start + _AT_ONCE, len(paths)), 8)]
            for found in Pool(cores()).run(_decoded, tasks):
                for row, picture in found:
                    if isinstance(picture, str):
                        causes[row] = picture
                    else:
                        thumbnails[row] = picture.thumbnail
                        file.seek(row * _BYTES)
                        file.write(picture.pixels.data)
                bar.update(len(found))
    hdf5.write(index, "pixel index", {"thumbnails": thumbnails, "causes": causes}, {})


def decode_once(dataset: Dataset, folder: Path) -> tuple[Dataset, Fingerprints, PixelFile]:
    """Return the readable images, decoded into `folder` unless these very files are there already."""
    hashes = file_hashes(dataset.paths)
    name = hashlib.sha256(" ".join(hashes).encode()).hexdigest()[:16]
    pixels, index = folder / f".pixels-{name}.u8", folder / f".pixels-{name}.h5"
    for stale in set(folder.glob(".pixels-*")) - {pixels, index}:
        stale.unlink()
    if not (pixels.exists() and index.exists()):
        _write(dataset.paths.tolist(), pixels, index)
    with hdf5.reading(index, "pixel index") as file:
        thumbnails, causes = file.array("thumbnails"), file.array("causes")
    dataset, kept = readable(dataset, {row: cause for row, cause in enumerate(causes) if cause})
    return dataset, Fingerprints.of(dataset, strings(hashes[kept]), thumbnails[kept]), PixelFile(pixels, np.array(kept))
