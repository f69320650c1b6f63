"""Embedded images saved beside a cache as they come, so that a stopped run loses seconds at most."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from twostage.backbones.engines import Embedded
from twostage.embedder import Embedder
from twostage.files import replacing

_SECONDS = 5


class Pieces:
    """The unfinished work on one cache with one embedder."""

    def __init__(self, cache: Path, embedder: Embedder) -> None:
        self._folder = cache.with_name(f".{cache.name}.pieces")
        self._prefix = hashlib.sha256(repr(embedder).encode()).hexdigest()[:16]
        self._waiting: list[Embedded] = []
        self._saved_at = time.monotonic()

    def __iter__(self) -> Iterator[Embedded]:
        for path in sorted(self._folder.glob(f"{self._prefix}-*.npz")):
            with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(path) as file:
                yield from map(Embedded, file["hashes"].tolist(), file["thumbnails"], file["features"])

    def add(self, image: Embedded) -> None:
        self._waiting.append(image)
        if time.monotonic() - self._saved_at > _SECONDS:
            self.save()

    def save(self) -> None:
        waiting, self._waiting, self._saved_at = self._waiting, [], time.monotonic()
        if waiting:
            hashes, thumbnails, features = map(np.array, zip(*waiting, strict=True))
            with replacing(self._folder / f"{self._prefix}-{time.time_ns()}.npz") as draft:
                np.savez(draft, hashes=hashes, thumbnails=thumbnails, features=features)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
