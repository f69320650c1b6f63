"""Running a sweep's fits, with the features of one cache in memory at a time."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from twostage._runtime.messages import log, progress
from twostage._runtime.threads import one_thread
from twostage._runtime.workers import Pool
from twostage.evaluation.splits import Fold
from twostage.experiment.candidates import Candidate
from twostage.experiment.fit_store import FitStore, stores_of
from twostage.experiment.lineup import FeatureSet, Lineup
from twostage.experiment.projection import Projection
from twostage.experiment.tasks import SweepContext, TaskResult, compare_blocks, run_task
from twostage.sampling.neighbors.graph import neighbour_graph

TaskResults = dict[tuple[str, int], TaskResult]
"""By candidate's name and fold's position."""


class _Loaded(NamedTuple):
    name: str
    context: SweepContext


class Runner:
    """Runs candidates on `folds`, which are the plan's and then any others."""

    def __init__(
        self, lineup: Lineup, candidates: Sequence[Candidate], folds: list[Fold], folder: Path, pool: Pool
    ) -> None:
        self._design, self._folds, self._pool = lineup.design, folds, pool
        self._sets = {own.name: own for own in lineup.sets}
        self._stores = stores_of(folder, lineup, candidates)
        self._loaded: _Loaded | None = None
        self.maps: dict[str, list[list[float]]] = {}
        """For each cache that has been run on, some rows in two dimensions."""

    def _context(self, features: FeatureSet) -> SweepContext:
        if self._loaded and self._loaded.name == features.name:
            return self._loaded.context
        self._loaded = None
        self._pool.release()
        experiment, plan = features.load(), self._design.plan
        data = experiment.training_data
        first = data.sample(plan.folds[0].training)
        with one_thread():
            projection = Projection.of(first)
            shown = projection.shown
            self.maps[features.name] = projection.points(first.rows.basis[shown], data.labels[shown])
        context = SweepContext(
            data,
            self._folds,
            len(plan.folds),
            experiment.protocol,
            plan.cohort.pictures,
            experiment.test_features,
            projection,
        )
        self._loaded = _Loaded(features.name, context)
        self._pool.share(context)
        return context

    def run(self, candidates: Sequence[Candidate], positions: Iterable[int]) -> TaskResults:
        """Return the results of some candidates of one cache, running only the fits that are not stored."""
        name, positions = candidates[0].features, list(positions)
        store, title = self._stores[name], f"Fitting on {name}" if len(self._sets) > 1 else "Fitting"
        done = {(c.name, at): kept for c in candidates for at in positions if (kept := store.get(c.name, at))}
        longest_first = sorted(candidates, key=lambda candidate: -candidate.technique.cost)
        tasks = [(own, at) for own in longest_first for at in positions if (own.name, at) not in done]
        if done:
            log.info(f"Reusing {len(done):,} finished fits; {len(tasks):,} to run.")
        if tasks or name not in self.maps:
            done |= self._fit(self._context(self._sets[name]), tasks, store, title)
        return done

    def _fit(
        self, context: SweepContext, tasks: list[tuple[Candidate, int]], store: FitStore, title: str
    ) -> TaskResults:
        data, pool, techniques = context.training_data, self._pool, [candidate.technique for candidate, _ in tasks]
        done, graph = {}, None
        with one_thread(samplers=any(technique.sampler for technique in techniques)):
            if any(technique.all_pairs for technique in techniques):
                basis = data.neighbor_index.basis
                graph = store.graph(lambda: neighbour_graph(basis, data.threads, pool, compare_blocks, context))
                pool.share(graph)
            with progress(title, len(tasks), "fit") as bar:
                for name, at, result in pool.run(run_task, ((context, graph, *task) for task in tasks)):
                    done[name, at] = result
                    store.put(name, at, result)
                    bar.update()
        return done
