"""Every candidate on every fold, compared."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.messages import log, progress
from twostage._runtime.threads import one_thread
from twostage._runtime.workers import Pool, workers
from twostage.auditing.shortcuts import with_shortcuts
from twostage.errors import TwostageError
from twostage.evaluation.calibration import with_calibration
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.comparison import Evaluated, compare, metric_named
from twostage.evaluation.splits import Fold
from twostage.evaluation.subgroups import subgroups_of
from twostage.evaluation.units import counting_lesions, pooled_by_lesion
from twostage.experiment.candidates import Candidate
from twostage.experiment.fit_store import FitStore
from twostage.experiment.header import header_of
from twostage.experiment.holding_out import keep_test_set
from twostage.experiment.learning_curve import first_folds, learning_curve, smaller_folds
from twostage.experiment.preparation import Experiment
from twostage.experiment.projection import Projection
from twostage.experiment.tasks import LEAKY, SweepContext, TaskResult, compare_blocks, run_task
from twostage.formats.cache import Cache
from twostage.formats.predictions import Predictions
from twostage.formats.results import Results
from twostage.formats.schema import Entry, Part
from twostage.sampling.neighbors.graph import neighbour_graph
from twostage.sampling.techniques import BASELINES, SIMPLEST_FIRST

TaskResults = dict[tuple[str, int], TaskResult]
"""By candidate's name and fold's position."""
Lesions = list[Cohort]
"""An experiment's cohorts, with each lesion as one picture."""


def require_sweep_of(cache: Cache, earlier: Results) -> None:
    """Refuse to replace results unless they are a sweep of the same cache."""
    if earlier.data["stage"] != "balance-all":
        raise TwostageError(f"{earlier.folder} holds the results of `{earlier.data['stage']}`.")
    cache.require_source_of(earlier.folder, earlier.folder, earlier.data["cache"], earlier.data)


def _run(
    context: SweepContext, candidates: Sequence[Candidate], positions: list[int], store: FitStore, pool: Pool
) -> TaskResults:
    """Return every task's result, running only those that are not in the store."""
    done = {(c.name, at): kept for c in candidates for at in positions if (kept := store.get(c.name, at))}
    longest_first = sorted(candidates, key=lambda candidate: -candidate.technique.cost)
    tasks = [(candidate, at) for candidate in longest_first for at in positions if (candidate.name, at) not in done]
    if done:
        log.info(f"Reusing {len(done):,} finished fits; {len(tasks):,} to run.")
    data, graph, techniques = context.training_data, None, [candidate.technique for candidate, _ in tasks]
    with one_thread(samplers=any(t.sampler for t in techniques)):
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


def _parts(
    experiment: Experiment, folds: list[Fold], results: list[TaskResult], lesions: Lesions | None
) -> dict[Part, Predictions]:
    """Return the scores of one candidate's folds, pooled and calibrated."""
    pieces: dict[Part, list[Predictions]] = {}
    for fold, result in zip(folds, results, strict=True):
        for part, rows in fold.scored.items():
            is_apart = part == "test" and experiment.test is not None
            decision, mean = result.arrays[part]
            own = experiment.cohorts[is_apart].predictions(rows, decision, mean, fold.repeat, fold.number)
            pieces.setdefault(part, []).append(pooled_by_lesion(own, lesions[is_apart].pictures) if lesions else own)
    with one_thread():
        parts = with_calibration({part: Predictions.pooled(listed) for part, listed in pieces.items()})
    if apart := [experiment.training_data.classes.index(name) for name in experiment.unvalidated]:
        parts["validation"] = parts["validation"][~np.isin(parts["validation"].labels, apart)]
    return parts


def _pooled(experiment: Experiment, candidate: Candidate, results: TaskResults, lesions: Lesions | None) -> Evaluated:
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
    parts = _parts(experiment, folds, [results.pop((candidate.name, at)) for at in range(len(folds))], lesions)
    if leaky := results.get((candidate.name, LEAKY)):
        if leaky.arrays:
            parts["leaky"] = Predictions.ungrouped(leaky.arrays["labels"], leaky.arrays["leaky"])
        else:
            notes.append(f"no leaky score: {leaky.record['notes'][0]}")
    return Evaluated({**entry, "note": "; ".join(notes)}, parts)


def _add_curve(
    results: Results,
    experiment: Experiment,
    smaller: dict[float, list[Fold]],
    fits: list[TaskResult],
    lesions: Lesions | None,
) -> None:
    """Add the recommended candidate's learning curve, from its `fits` on each share's folds in turn."""
    name, whole = str(results.recommended), first_folds(experiment.plan)
    scored = {}
    for at, (share, folds) in enumerate(smaller.items()):
        own = fits[at * len(whole) : (at + 1) * len(whole)]
        # A sampler may need more rows than a share has.
        if all(fit.arrays for fit in own):
            scored[share] = folds, _parts(experiment, folds, own, lesions)["validation"]
    if scored:
        rows, metric = results.predictions[name]["validation"], results.data["protocol"]["rank_by"]
        scored[1] = whole, rows[rows.repeat == 0]
        curve = learning_curve(name, scored, metric, experiment.positive, experiment.protocol.seed)
        results.data["learning_curve"] = curve
        results.data["advice"].append(curve["statement"])


def _complexity(candidate: Candidate) -> int:
    return SIMPLEST_FIRST.index(candidate.spec) if candidate.spec in SIMPLEST_FIRST else len(SIMPLEST_FIRST)


def sweep(
    experiment: Experiment,
    candidates: Sequence[Candidate],
    folder: Path,
    *,
    rank_by: str,
    by: Sequence[str],
    unit: str,
    with_curve: bool,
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
    smaller = smaller_folds(plan, experiment.protocol.seed) if with_curve else {}
    folds, count = [*plan.folds, *chain(*smaller.values())], len(plan.folds)
    context = SweepContext(data, folds, count, experiment.protocol, plan.cohort.pictures, test_features, projection)
    store = FitStore(folder, experiment, candidates)
    with workers(data.threads, scheduler) as pool:
        pool.share(context)
        done = _run(context, candidates, [*range(count), LEAKY] if leaky else [*range(count)], store, pool)
        lesions = list(map(counting_lesions, experiment.cohorts)) if unit == "lesion" else None
        cohorts, names = lesions or experiment.cohorts, {c.technique.name: c.name for c in reversed(candidates)}
        results = compare(
            [_pooled(experiment, candidate, done, lesions) for candidate in candidates],
            cohorts[0],
            cohorts[1] if test else None,
            header={**header_of(experiment, candidates, folder, rank_by, lesions, leaky), "map": points},
            positive=experiment.positive,
            baselines=[names[baseline] for baseline in BASELINES if baseline in names],
            unbalanced=names.get("none"),
            simplest_first=[candidate.name for candidate in sorted(candidates, key=_complexity)],
            by=by,
            threads=data.threads,
        )
        results = with_shortcuts(results, plan, experiment.positive)
        chosen = next((candidate for candidate in candidates if candidate.name == results.recommended), None)
        positions = range(count, len(folds))
        done = _run(context, [chosen], [*positions], store, pool) if chosen and smaller else {}
    if chosen:
        _add_curve(results, experiment, smaller, [done[chosen.name, at] for at in positions], lesions)
        command = shlex.join(["twostage", "train", str(experiment.cache.path), "--from", str(folder)])
        results.data["advice"].append(f"Next, make the model: `{command}`")
    held_out = keep_test_set(experiment)
    return replace(results, load_held_out=lambda: held_out)
