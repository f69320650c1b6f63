"""Sharing a result between threads that ask for the same thing."""

import threading
from collections.abc import Callable, Hashable
from typing import Any


class Memo:
    """Keeps the latest results. A thread that asks for one being computed waits for it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._slots: dict[Hashable, tuple[threading.Lock, list[Any]]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """Send an empty memo when pickled for a worker."""
        return Memo, (self._size,)

    def __len__(self) -> int:
        """Return how many results are kept or under way."""
        return len(self._slots)

    def get[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the result for `key`, computing it if it is not kept."""
        with self._lock:
            lock, kept = self._slots[key] = self._slots.pop(key, (threading.Lock(), []))
            if len(self._slots) > self._size:
                del self._slots[next(iter(self._slots))]
        with lock:
            if not kept:
                kept.append(compute())
            return kept[0]
