"""Embedded images saved beside a cache as they come, so that a stopped run loses seconds at most."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from twostage._runtime.checkpoints import save_work, saved_work
from twostage.backbones.engines import Embedded
from twostage.formats.embedder import Embedder

_SECONDS = 5
_COLUMNS = "hashes", "thumbnails", "features"


class EmbeddingCheckpoint:
    """The unfinished work on one cache with one embedder."""

    def __init__(self, cache: Path, embedder: Embedder) -> None:
        self._folder = cache.with_name(f".{cache.name}.pieces")
        self._prefix = hashlib.sha256(repr(embedder).encode()).hexdigest()[:16]
        self._waiting: list[Embedded] = []
        self._saved_at = time.monotonic()

    def __iter__(self) -> Iterator[Embedded]:
        for path in sorted(self._folder.glob(f"{self._prefix}-*.npz")):
            if piece := saved_work(path, *_COLUMNS):
                yield from map(Embedded, piece["hashes"].tolist(), piece["thumbnails"], piece["features"])

    def add(self, image: Embedded) -> None:
        self._waiting.append(image)
        if time.monotonic() - self._saved_at > _SECONDS:
            self.save()

    def save(self) -> None:
        waiting, self._waiting, self._saved_at = self._waiting, [], time.monotonic()
        if waiting:
            columns = dict(zip(_COLUMNS, zip(*waiting, strict=True), strict=True))
            save_work(self._folder / f"{self._prefix}-{time.time_ns()}.npz", columns)

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
