"""Every row's nearest rows: the one search over all pairs, cut into tasks for threads or for a cluster."""

import math
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.messages import log, progress
from twostage._runtime.workers import Pool
from twostage.sampling.neighbors.distances import SPARE, Nearest, best_of, mutual_search
from twostage.sampling.rows import VirtualRows

NEIGHBOURS = 24
_BLOCK, _MOST_BLOCKS = 16_384, 16
"""Each pair of blocks is a task. Smaller blocks would use more cores, but each task finds its candidates anew."""
_TIMED_ROWS = 1024
_WITH_SCANNING = 1.15
_ORDERED_AT_ONCE = 2048
_LONG_SECONDS = 10


class Graph(NamedTuple):
    """Each row's nearest rows, itself included, and the time that one core needs to find them."""

    neighbours: Ints
    seconds: float


class Compared(NamedTuple):
    """The candidates that one task found for some rows."""

    rows: Ints
    found: Nearest
    seconds: float


def compare(basis: Floats, first: range, second: range) -> Compared:
    """Return, for the rows of two blocks, the nearest in the other. A block may be compared with itself."""
    started = time.perf_counter()
    rows = np.union1d(first, second)
    found = mutual_search(VirtualRows.of(basis, rows), len(first), NEIGHBOURS + SPARE)
    positions = np.append(rows, -1).astype(np.int32)[found.positions]
    return Compared(rows, Nearest(found.distances, positions), time.perf_counter() - started)


def _expected_seconds(basis: Floats, threads: int) -> float:
    if len(basis) <= _BLOCK:
        return 0.0
    one, other = basis[:_TIMED_ROWS], basis[:_TIMED_ROWS].copy()
    # The first product also pays for BLAS's buffers.
    fastest = min(timeit.repeat(lambda: one @ other.T, repeat=3, number=1))
    return fastest * _WITH_SCANNING * (len(basis) / len(one)) ** 2 / 2 / threads


def neighbour_graph(basis: Floats, threads: int, pool: Pool, work: Callable[..., Compared], source: Any) -> Graph:
    """Return the graph of `basis`. The pool runs work(source, first, second), which is `compare` on that basis."""
    size = math.ceil(len(basis) / min(max(2, math.ceil(len(basis) / _BLOCK)), _MOST_BLOCKS))
    blocks = [range(start, min(start + size, len(basis))) for start in range(0, len(basis), size)]
    pairs = [(source, blocks[at - gap], blocks[at]) for gap in range(len(blocks)) for at in range(gap, len(blocks))]
    expected = _expected_seconds(basis, min(pool.threads, len(pairs)))
    if expected > _LONG_SECONDS:
        log.info(f"Comparing all pairs of {len(basis):,} rows, once for all folds: about {expected / 60:.1f} minutes.")
    found, seconds = Nearest.empty(len(basis), NEIGHBOURS + SPARE), 0.0
    with progress("Comparing", len(pairs), "block", hidden=expected <= _LONG_SECONDS) as bar:
        # A block against itself is half the work, so those go last and the threads finish together.
        for compared in pool.run(work, reversed(pairs)):
            found.merge(compared.rows, compared.found)
            seconds += compared.seconds
            bar.update()
    rows, neighbours = VirtualRows.of(basis), np.empty((len(basis), NEIGHBOURS), np.int32)

    def order(some: slice) -> None:
        neighbours[some] = best_of(rows[some], rows, Nearest(found.distances[some], found.positions[some]), NEIGHBOURS)[
            1
        ]

    starts = range(0, len(basis), _ORDERED_AT_ONCE)
    list(Pool(threads).run(order, ((slice(start, start + _ORDERED_AT_ONCE),) for start in starts)))
    return Graph(neighbours, seconds)
