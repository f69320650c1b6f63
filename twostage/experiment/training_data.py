"""The features and labels that all the fits of a sweep share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.machine import cores, free_memory
from twostage._runtime.memo import Memo
from twostage.formats.cache import mean_over_views
from twostage.formats.embedder import Embedder
from twostage.sampling.neighbors.index import NeighborIndex
from twostage.sampling.rows import VirtualRows
from twostage.sampling.samplers import LabelledRows


class Skipped(Exception):
    """A technique that cannot be tried on this cache, this machine or this head."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Labelled features, and the searches, scalers and heads that candidates share. It is sent to each worker once."""

    embedder: Embedder
    classes: tuple[str, ...]
    view_features: Floats
    labels: Ints
    threads: int = 1
    groups: Ints | None = None
    """Rows of one patient, lesion or picture have one number. If None, every row stands alone."""
    scalers: Memo = field(default_factory=lambda: Memo(64))
    heads: Memo = field(default_factory=lambda: Memo(128))
    _singletons: Memo = field(default_factory=lambda: Memo(2))

    @property
    def neighbor_index(self) -> NeighborIndex:
        return self._singletons.get("index", lambda: NeighborIndex(mean_over_views(self.view_features), self.threads))

    def sample(self, rows: Ints) -> LabelledRows:
        """Return the given rows, before any sampling."""
        neighbor_index = self.neighbor_index
        return LabelledRows(
            VirtualRows.of(neighbor_index.basis, rows),
            self.labels[rows],
            len(self.classes),
            neighbor_index,
            self.view_features,
        )

    @contextmanager
    def room_for(self, copies: int, rows: int) -> Iterator[None]:
        """Reserve memory for dense copies of some rows. Fits that need much of it run one at a time."""
        need = copies * rows * self.view_features[0, 0].nbytes
        budget, turn = self._singletons.get("memory", lambda: (free_memory() * 0.8, threading.Lock()))
        if need > budget:
            raise Skipped(f"it needs about {need / 1e9:.1f} GB of memory, and {budget / 1e9:.1f} GB is free")
        # On a cluster, `threads` is the client's number, and a worker may run far more.
        with turn if need * max(self.threads, cores()) > budget / 4 else threading.Lock():
            yield
