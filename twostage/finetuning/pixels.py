"""Images decoded once into a uint8 file, and read from it a batch at a time."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Array, Ints, Pixels, Strings
from twostage._runtime.checkpoints import Checkpoints, digest_of
from twostage._runtime.files import replacing
from twostage.data.images import THUMBNAIL
from twostage.data.records import Dataset, Fingerprints
from twostage.data.signatures import SIGNATURE
from twostage.embedding.images import decoded, readable


@dataclass(frozen=True)
class PixelFile:
    """Decoded images on disk. It is read, not mapped, so the process's memory does not grow with it."""

    path: Path
    places: Ints
    size: int

    def take(self, rows: Ints) -> PixelFile:
        return replace(self, places=self.places[rows])

    def read(self, rows: Ints) -> Pixels:
        pixels = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for image, place in zip(pixels, self.places[rows].tolist(), strict=True):
                file.seek(place * image.nbytes)
                file.readinto(image.data)
        return pixels


def _write(paths: list[str], size: int, pixels: Path) -> dict[str, Array]:
    """Decode the images into the file. Return their thumbnails and signatures, and why any could not be read."""
    thumbnails, causes = np.zeros((len(paths), 2, *THUMBNAIL), np.uint8), np.full(len(paths), "", object)
    signatures = np.zeros(len(paths), SIGNATURE)
    with replacing(pixels) as draft, draft.open("wb") as file:
        for row, picture in decoded(paths, size):
            if isinstance(picture, str):
                causes[row] = picture
            else:
                thumbnails[row], signatures[row] = picture.thumbnail, picture.signature
                file.seek(row * picture.pixels.nbytes)
                file.write(picture.pixels.data)
    return {"thumbnails": thumbnails, "signatures": signatures, "causes": causes.astype(str)}


def decode_once(
    dataset: Dataset, hashes: Strings, size: int, folder: Path, prefix: str = ".pixels-"
) -> tuple[Dataset, Fingerprints, PixelFile]:
    """Return the readable images, decoded into `folder` unless the same files are there already."""
    store = Checkpoints(folder, prefix, digest_of(hashes, size))
    store.discard_others()
    pixels, index = store.path("rgb", ".u8"), store.load("index", "thumbnails", "signatures", "causes")
    if not (index and pixels.exists()):
        store.save("index", index := _write(dataset.paths.tolist(), size, pixels))
    dataset, kept = readable(dataset, {row: cause for row, cause in enumerate(index["causes"].tolist()) if cause})
    fingerprints = Fingerprints.of(dataset, hashes[kept], index["thumbnails"][kept], index["signatures"][kept])
    return dataset, fingerprints, PixelFile(pixels, np.array(kept), size)
