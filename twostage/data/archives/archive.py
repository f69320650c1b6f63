"""What every kind of archive gives, and how one that can only be read from its start is shared by threads."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from twostage._runtime.arrays import Strings
from twostage._runtime.machine import cores

MEMBER = "packed file"
"""The column of an archive's own table that names its members."""

_BYTES_A_CORE = 128_000_000


class Archive(Protocol):
    """An open archive. Many threads may read it at once."""

    members: dict[str, int]
    """Each file's name, with "/" between its folders, and its place in the archive."""
    tables: list[dict[str, Strings]]
    """What the archive itself says of its images, as columns of which one is `MEMBER`."""

    def read(self, member: str, limit: int) -> bytes:
        """Return a file's bytes. Raise TooLarge where it is known beforehand that they are over the limit."""
        ...


class TooLarge(Exception):
    """A file of more bytes than its reader takes."""

    @classmethod
    def check(cls, size: int, limit: int) -> None:
        if size > limit:
            raise cls


def numbered(path: str, array: str, count: int) -> list[str]:
    """Return names for images that have none. They hold the archive's name, so that two archives' differ."""
    start = "_".join(filter(None, (Path(path).stem, array.replace("/", "_"))))
    return [f"{start}_{row:06}" for row in range(count)]


class Stream:
    """Items that can only be read in order. Those that are passed over are kept a while, for slower threads."""

    def __init__(self, start: Callable[[], Iterator[bytes]]) -> None:
        self._start, self._lock = start, threading.Lock()
        self._items: Iterator[bytes] | None = None
        self._passed: dict[int, bytes] = {}
        self._next = self._held = 0
        self._most = _BYTES_A_CORE * cores()

    def get(self, position: int) -> bytes:
        with self._lock:
            if position in self._passed:
                return self._forget(position)
            # An iterator that fails is spent, so it is put back only once it has given the item.
            items, self._items = self._items, None
            if items is None or position < self._next:
                items, self._passed, self._next, self._held = self._start(), {}, 0, 0
            for passed in range(self._next, position):
                self._passed[passed] = next(items)
                self._held += len(self._passed[passed])
                while self._held > self._most:
                    self._forget(next(iter(self._passed)))
            item = next(items)
            self._items, self._next = items, position + 1
            return item

    def _forget(self, position: int) -> bytes:
        item = self._passed.pop(position)
        self._held -= len(item)
        return item
