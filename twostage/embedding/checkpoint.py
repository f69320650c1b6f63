"""Embedded images, saved beside a cache as they come, so that a stopped run loses only seconds of work."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from twostage._runtime.checkpoints import Checkpoints, digest_of
from twostage.formats.cache import Embedded
from twostage.formats.embedder import Embedder

_SECONDS = 5


class EmbeddingCheckpoint:
    """The images that one embedder has finished for one cache, and that the cache does not hold yet."""

    def __init__(self, cache: Path, embedder: Embedder) -> None:
        self._store = Checkpoints(cache.with_name(f".{cache.name}.pieces"), "", digest_of(embedder, embedder.precision))
        self._waiting: list[Embedded] = []
        self._saved_at = time.monotonic()

    def __iter__(self) -> Iterator[Embedded]:
        for name in self._store.names():
            if saved := self._store.load(name, *Embedded._fields):
                yield from map(Embedded, saved.pop("hash").tolist(), *saved.values(), strict=True)

    def add(self, image: Embedded) -> None:
        self._waiting.append(image)
        if time.monotonic() - self._saved_at > _SECONDS:
            self.save()

    def save(self) -> None:
        waiting, self._waiting, self._saved_at = self._waiting, [], time.monotonic()
        if waiting:
            self._store.save(str(time.time_ns()), dict(zip(Embedded._fields, zip(*waiting, strict=True), strict=True)))

    def clear(self) -> None:
        shutil.rmtree(self._store.folder, ignore_errors=True)
