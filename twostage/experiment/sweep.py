"""Every candidate on every fold, compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.files import relative_location
from twostage._runtime.messages import log, progress
from twostage._runtime.threads import one_thread
from twostage._runtime.workers import workers
from twostage.auditing.shortcuts import with_shortcuts
from twostage.errors import TwostageError
from twostage.evaluation.calibration import with_calibration
from twostage.evaluation.comparison import Evaluated, compare, metric_named, protocol_record
from twostage.evaluation.subgroups import subgroups_of
from twostage.experiment.candidates import Candidate
from twostage.experiment.fit_store import FitStore
from twostage.experiment.holding_out import keep_test_set
from twostage.experiment.preparation import Experiment
from twostage.experiment.projection import Projection
from twostage.experiment.tasks import LEAKY, LEAKY_SPLIT, SweepContext, TaskResult, compare_blocks, run_task
from twostage.formats.cache import Cache
from twostage.formats.predictions import Predictions
from twostage.formats.results import Results
from twostage.formats.schema import Entry, Part, ResultsRecord
from twostage.sampling.neighbors.graph import neighbour_graph
from twostage.sampling.techniques import BASELINES

TaskResults = dict[tuple[str, int], TaskResult]
"""By candidate's name and fold's position."""


def require_sweep_of(cache: Cache, earlier: Results) -> None:
    """Refuse to replace results unless they are a sweep of the same cache."""
    if earlier.data["stage"] != "balance-all":
        raise TwostageError(f"{earlier.folder} holds the results of `{earlier.data['stage']}`.")
    cache.require_source_of(earlier.folder, earlier.folder, earlier.data["cache"], earlier.data)


def _run(
    context: SweepContext, candidates: Sequence[Candidate], positions: list[int], store: FitStore, scheduler: str | None
) -> TaskResults:
    """Return every task's result, running only those that are not in the store."""
    done = {(c.name, at): kept for c in candidates for at in positions if (kept := store.get(c.name, at))}
    longest_first = sorted(candidates, key=lambda candidate: -candidate.technique.cost)
    tasks = [(candidate, at) for candidate in longest_first for at in positions if (candidate.name, at) not in done]
    if done:
        log.info(f"Reusing {len(done):,} finished fits; {len(tasks):,} to run.")
    data, graph, techniques = context.training_data, None, [candidate.technique for candidate, _ in tasks]
    with one_thread(samplers=any(t.sampler for t in techniques)), workers(data.threads, scheduler) as pool:
        pool.share(context)
        if any(technique.all_pairs for technique in techniques):
            basis = data.neighbor_index.basis
            graph = store.graph(lambda: neighbour_graph(basis, data.threads, pool, compare_blocks, context))
            pool.share(graph)
        with progress("Fitting", len(tasks), "fit") as bar:
            for name, at, result in pool.run(run_task, ((context, graph, *task) for task in tasks)):
                done[name, at] = result
                store.put(name, at, result)
                bar.update()
    return done


def _pooled(experiment: Experiment, candidate: Candidate, results: TaskResults) -> Evaluated:
    """Return one candidate's folds as one entry. Counts and curves are means over the folds that are validated."""
    data, folds = experiment.training_data, experiment.plan.folds
    records = [results[candidate.name, at].record for at in range(len(folds))]
    validated = [at for at, fold in enumerate(folds) if "validation" in fold.scored]

    def mean_counts(counts: list[Any]) -> dict[str, int]:
        return dict(zip(data.classes, np.mean(counts, axis=0).round().astype(int).tolist(), strict=True))

    entry: Entry = {
        **candidate.entry(),
        "status": "ok",
        "seconds": sum(record.get("seconds", 0.0) for record in records),
        "counts_before": mean_counts([data.sample(folds[at].training).counts for at in validated]),
        "counts_after": None,
        "history": None,
    }
    if stopped := next((record for record in records if "status" in record), None):
        return Evaluated({**entry, "status": stopped["status"], "note": stopped["notes"][0]})
    times = Counter(note for record in records for note in record["notes"])
    notes = [note if n == len(folds) else f"{note} (in {n} of {len(folds)} fits)" for note, n in times.items()]
    histories = [records[at]["history"] for at in validated]
    entry["counts_after"] = mean_counts([records[at]["counts_after"] for at in validated])
    entry["history"] = {key: np.mean([one[key] for one in histories], axis=0).tolist() for key in histories[0]}
    entry["map"] = records[0].get("map")
    pieces: dict[Part, list[Predictions]] = {}
    for at, fold in enumerate(folds):
        scores = results.pop((candidate.name, at)).arrays
        for part, rows in fold.scored.items():
            cohort = experiment.test.cohort if part == "test" and experiment.test else experiment.plan.cohort
            decision, mean = scores[part]
            pieces.setdefault(part, []).append(cohort.predictions(rows, decision, mean, fold.repeat, fold.number))
    with one_thread():
        parts = with_calibration({part: Predictions.pooled(listed) for part, listed in pieces.items()})
    if leaky := results.get((candidate.name, LEAKY)):
        if leaky.arrays:
            parts["leaky"] = Predictions.ungrouped(leaky.arrays["labels"], leaky.arrays["leaky"])
        else:
            notes.append(f"no leaky score: {leaky.record['notes'][0]}")
    return Evaluated({**entry, "note": "; ".join(notes)}, parts)


def _header(
    experiment: Experiment, candidates: Sequence[Candidate], folder: Path, rank_by: str, leaky: bool
) -> ResultsRecord:
    cache, classes = experiment.cache, len(experiment.training_data.classes)
    protocol = protocol_record(experiment.plan, experiment.protocol, rank_by)
    protocol["merge"], protocol["drop"] = dict(experiment.classes.merge), list(experiment.classes.drop)
    protocol["recipe"] = asdict(candidates[0].recipe)
    protocol["training"] = " ".join(dict.fromkeys(c.head.describe(c.recipe, classes) for c in candidates))
    protocol["leaky_split"] = (experiment.protocol.split or LEAKY_SPLIT) if leaky else None
    header: ResultsRecord = {
        "stage": "balance-all",
        "cache": str(cache.path),
        "cache_digest": cache.digest,
        "cache_location": relative_location(cache, folder),
        "embedder": cache.embedder.attribute(),
        "protocol": protocol,
    }
    if experiment.test:
        header["test_cache"], header["test_digest"] = str(experiment.test.cache.path), experiment.test.cache.digest
    return header


def sweep(
    experiment: Experiment,
    candidates: Sequence[Candidate],
    folder: Path,
    *,
    rank_by: str,
    by: Sequence[str],
    leaky: bool,
    scheduler: str | None,
) -> Results:
    """Run the fits that `folder` does not hold yet, and compare the candidates."""
    data, plan, test = experiment.training_data, experiment.plan, experiment.test
    rank_by = metric_named(rank_by, len(data.classes))
    for column in by:  # So that a wrong name is refused before the work.
        subgroups_of(plan.cohort.dataset, column)
    first = data.sample(plan.folds[0].training)
    with one_thread():
        projection = Projection.of(first)
        points = projection.points(first.rows.basis[projection.shown], data.labels[projection.shown])
    test_features = test.features if test else None
    context = SweepContext(data, plan.folds, experiment.protocol, plan.cohort.pictures, test_features, projection)
    positions = list(range(len(plan.folds)))
    if leaky:
        positions.append(LEAKY)
    done = _run(context, candidates, positions, FitStore(folder, experiment, candidates), scheduler)
    names = {c.technique.name: c.name for c in reversed(candidates)}
    results = compare(
        [_pooled(experiment, candidate, done) for candidate in candidates],
        plan.cohort,
        test.cohort if test else None,
        header={**_header(experiment, candidates, folder, rank_by, leaky), "map": points},
        positive=experiment.positive,
        baselines=[names[baseline] for baseline in BASELINES if baseline in names],
        by=by,
        threads=data.threads,
    )
    held_out = keep_test_set(experiment)
    return replace(with_shortcuts(results, plan, experiment.positive), load_held_out=lambda: held_out)
