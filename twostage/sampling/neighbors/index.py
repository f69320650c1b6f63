"""The neighbour searches of one feature matrix, shared between techniques and folds."""

import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix

from twostage._runtime.arrays import Array, Floats, Ints
from twostage._runtime.memo import Memo
from twostage._runtime.messages import log
from twostage._runtime.workers import Pool
from twostage.sampling.neighbors import distances
from twostage.sampling.neighbors.graph import NEIGHBOURS, Graph, compare, neighbour_graph
from twostage.sampling.rows import VirtualRows

_LARGE_SHARE = 1 / 8
_LONG_SECONDS = 20


@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """Answers searches among rows of `basis`. An answer depends only on the rows that were asked about."""

    basis: Floats
    threads: int = 1
    _graph: Memo = field(default_factory=lambda: Memo(1))
    _answers: Memo = field(default_factory=lambda: Memo(96))
    _mixed_answers: Memo = field(default_factory=lambda: Memo(128))
    """Searches among interpolated rows are few and slow, so the many quick ones must not push them out."""

    def adopt(self, graph: Graph) -> None:
        """Use a graph that was found elsewhere."""
        self._graph.get(None, lambda: graph)

    def _own_graph(self) -> Graph:
        return neighbour_graph(self.basis, self.threads, Pool(self.threads), compare, self.basis)

    def nearest(self, query: VirtualRows, reference: VirtualRows, count: int, sign: float = 1.0) -> tuple[Floats, Ints]:
        """Return distances to, and positions of, the nearest reference rows; with a sign of -1, the farthest."""
        if count > len(reference):
            raise ValueError(f"it needs {count} training rows in a class that has {len(reference)}")
        key = query.digest(), reference.digest(), count, sign
        answers = self._answers if reference.real.all() else self._mixed_answers
        return answers.get(key, lambda: self._search(query, reference, count, sign))

    def _search(self, query: VirtualRows, reference: VirtualRows, count: int, sign: float) -> tuple[Floats, Ints]:
        found = distances.Nearest.empty(len(query), count + distances.SPARE)
        asking, among = np.flatnonzero(query.real), np.flatnonzero(reference.real)
        known = np.full((len(query), 0), -1)
        unanswered = asking
        # A large search is worth building the graph for. Once it exists, any search among most rows uses it too.
        share = len(among) / len(self.basis)
        worth = share * len(asking) / len(self.basis) > _LARGE_SHARE or (len(self._graph) and share > 0.5)
        # The graph breaks ties by position in the basis, which must agree with position in the reference.
        in_order = (np.diff(reference.left[among]) > 0).all()
        if worth and in_order and sign > 0 and count < NEIGHBOURS:
            known = np.full((len(query), count), -1)
            known[asking] = self._from_graph(query.left[asking], reference, among, count)
            unanswered = asking[known[asking, -1] < 0]
            known[unanswered] = -1
        mixed, mixed_among = np.flatnonzero(~query.real), np.flatnonzero(~reference.real)
        searches = (mixed, mixed_among), (mixed, among), (unanswered, among), (asking, mixed_among)
        seconds = sum(distances.rough_seconds(query[rows], reference[others]) for rows, others in searches)
        if seconds > _LONG_SECONDS:
            log.info(f"Finding neighbours of {len(query):,} rows for one fit, which takes roughly {seconds:.0f} s.")
        for rows, others in searches:
            distances.search(query, rows, reference, others, found, sign)
        return distances.best_of(query, reference, found, count, sign, known)

    def _from_graph(self, rows: Ints, reference: VirtualRows, among: Ints, count: int) -> Ints:
        """Return the first `count` neighbours in the whole matrix that are reference rows, padded with -1."""
        graph = self._graph.get(None, self._own_graph).neighbours
        position = np.full(len(self.basis) + 1, -1)
        position[reference.left[among]] = among
        listed = position[graph[rows]]
        return np.take_along_axis(listed, np.argsort(listed < 0, axis=1, kind="stable")[:, :count], 1)


class NeighborsEstimator:
    """A neighbours estimator for imbalanced-learn, whose inputs are the mixing matrices of `VirtualRows`."""

    def __init__(self, neighbor_index: NeighborIndex, n_neighbors: int, sign: float = 1.0) -> None:
        self.neighbor_index, self.n_neighbors, self.sign = neighbor_index, n_neighbors, sign

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def set_params(self, n_jobs: int | None = None) -> Self:
        """Accept the one setting that samplers pass on. Threads are the sweep's to hand out."""
        return self

    def fit(self, mixing: Any, labels: Array | None = None) -> Self:
        self.reference, self.labels = VirtualRows.from_mixing(self.neighbor_index.basis, mixing), np.asarray(labels)
        return self

    def kneighbors(self, mixing: Any, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        query = VirtualRows.from_mixing(self.neighbor_index.basis, mixing)
        found = self.neighbor_index.nearest(query, self.reference, n_neighbors or self.n_neighbors, self.sign)
        return found if return_distance else found[1]

    def kneighbors_graph(self, mixing: Any) -> Any:
        positions = self.kneighbors(mixing, return_distance=False).ravel()
        starts = np.arange(0, len(positions) + 1, self.n_neighbors)
        return csr_matrix((np.ones(len(positions)), positions, starts), shape=(mixing.shape[0], len(self.reference)))

    def predict(self, mixing: Any) -> Ints:
        """Return the commonest label among each row's neighbours, the lowest on a tie."""
        return np.asarray(self.kneighbors_graph(mixing) @ np.eye(self.labels.max() + 1)[self.labels]).argmax(axis=1)
