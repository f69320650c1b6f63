"""Every technique on every fold, compared."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.messages import log, progress
from twostage._runtime.threads import one_thread
from twostage._runtime.workers import workers
from twostage.evaluation.comparison import Entry, compare, metric_named, protocol_record, subgroups_of
from twostage.evaluation.predictions import Predictions
from twostage.experiment.fit_store import FitStore
from twostage.experiment.preparation import Experiment
from twostage.experiment.projection import Projection
from twostage.experiment.tasks import LEAKY, LEAKY_SPLIT, SweepContext, TaskResult, compare_blocks, run_task
from twostage.formats.results import Results
from twostage.heads.recipes import Recipe
from twostage.sampling.neighbors.graph import neighbour_graph
from twostage.sampling.specs import is_spec
from twostage.sampling.techniques import BASELINES, Technique

TaskResults = dict[tuple[str, int], TaskResult]


def _run(
    context: SweepContext, techniques: Sequence[Technique], positions: list[int], store: FitStore, scheduler: str | None
) -> TaskResults:
    """Return every task's outcome, from the shelf where it is there."""
    storable = {technique.name for technique in techniques if is_spec(technique)}
    done = {(name, at): kept for name in storable for at in positions if (kept := store.get(name, at))}
    longest_first = sorted(techniques, key=lambda technique: -technique.cost)
    tasks = [(technique, at) for technique in longest_first for at in positions if (technique.name, at) not in done]
    if done:
        log.info(f"Reusing {len(done):,} finished fits; {len(tasks):,} to run.")
    training_data, graph = context.training_data, None
    with (
        one_thread(samplers=any(technique.sampler for technique, _ in tasks)),
        workers(training_data.threads, scheduler) as pool,
    ):
        pool.share(context)
        if any(technique.all_pairs for technique, _ in tasks):
            graph = store.graph(
                lambda: neighbour_graph(
                    training_data.neighbor_index.basis, training_data.threads, pool, compare_blocks, context
                )
            )
            pool.share(graph)
        with progress("Fitting", len(tasks), "fit") as bar:
            for name, at, outcome in pool.run(run_task, ((context, graph, *task) for task in tasks)):
                done[name, at] = outcome
                # What was skipped or failed may have lacked only memory, so it is tried again.
                if name in storable and "status" not in outcome.record:
                    store.put(name, at, outcome)
                bar.update()
    return done


def _entry(experiment: Experiment, technique: Technique, outcomes: TaskResults) -> Entry:
    """Return one technique's folds, pooled. Counts and curves are means over the folds that are validated."""
    cohort, folds, classes = experiment.plan.cohort, experiment.plan.folds, experiment.training_data.classes
    records = [outcomes[technique.name, at].record for at in range(len(folds))]
    validated = [at for at, fold in enumerate(folds) if "validation" in fold.scored]

    def mean_counts(counts: list[Any]) -> dict[str, int]:
        return dict(zip(classes, np.mean(counts, axis=0).round().astype(int).tolist(), strict=True))

    record: dict[str, Any] = {
        "name": technique.name,
        "family": str(technique.family),
        "strength": technique.strength,
        "weakness": technique.weakness,
        "options": technique.options,
        "status": "ok",
        "seconds": sum(record.get("seconds", 0.0) for record in records),
        "counts_before": mean_counts([experiment.training_data.sample(folds[at].training).counts for at in validated]),
        "counts_after": None,
        "history": None,
    }
    if stopped := next((record for record in records if "status" in record), None):
        return Entry(record | {"status": stopped["status"], "note": stopped["notes"][0]})
    notes = [note for record in records for note in record["notes"]]
    shares = {
        note: f" (in {notes.count(note)} of {len(folds)} fits)" * (notes.count(note) < len(folds)) for note in notes
    }
    histories = [records[at]["history"] for at in validated]
    record |= {
        "counts_after": mean_counts([records[at]["counts_after"] for at in validated]),
        "history": {key: np.mean([history[key] for history in histories], axis=0).tolist() for key in histories[0]},
        "map": records[0].get("map"),
    }
    pieces: dict[str, list[Predictions]] = {}
    for at, fold in enumerate(folds):
        for part, scores in outcomes.pop((technique.name, at)).arrays.items():
            source = experiment.test if part == "test" and experiment.test else cohort
            pieces.setdefault(part, []).append(
                Predictions.of(source, fold.scored[part], scores, fold.repeat, fold.number)
            )
    parts = {part: Predictions.pooled(listed) for part, listed in pieces.items()}
    if leaky := outcomes.get((technique.name, LEAKY)):
        if leaky.arrays:
            parts["leaky"] = Predictions.ungrouped(leaky.arrays["labels"], leaky.arrays["leaky"])
        else:
            shares[f"no leaky score: {leaky.record['notes'][0]}"] = ""
    return Entry(record | {"note": "; ".join(note + share for note, share in shares.items())}, parts)


def sweep(
    experiment: Experiment,
    techniques: Sequence[Technique],
    recipe: Recipe,
    folder: Path,
    *,
    rank_by: str,
    by: Sequence[str],
    leaky: bool,
    scheduler: str | None,
) -> Results:
    """Run what is not yet on the shelf in `folder`, and compare the techniques."""
    training_data, plan, protocol = experiment.training_data, experiment.plan, experiment.protocol
    rank_by = metric_named(rank_by, len(training_data.classes))
    for column in by:
        subgroups_of(plan.cohort.dataset, column)
    first = training_data.sample(plan.folds[0].training)
    with one_thread():
        flat = Projection.of(first)
        points = flat.points(first.rows.basis[flat.shown], training_data.labels[flat.shown])
    context = SweepContext(training_data, plan.folds, recipe, protocol, experiment.test_features, flat)
    tested = experiment.test and (experiment.source["test_digest"], experiment.test.rows.tobytes())
    store = FitStore.open(
        folder,
        context,
        (experiment.source["cache_digest"], plan.cohort.rows.tobytes()),
        (tested, training_data.classes),
    )
    outcomes = _run(context, techniques, [*range(len(plan.folds)), *[LEAKY] * leaky], store, scheduler)
    settings = experiment.classes.record() | {
        "recipe": asdict(recipe),
        "leaky_split": (protocol.split or LEAKY_SPLIT) if leaky else None,
    }
    return compare(
        [_entry(experiment, technique, outcomes) for technique in techniques],
        plan.cohort,
        experiment.test,
        header={
            "stage": "balance-all",
            **experiment.source,
            "protocol": protocol_record(plan, protocol, rank_by) | settings,
            "map": points,
        },
        positive=experiment.positive,
        baselines=BASELINES,
        by=by,
        threads=training_data.threads,
    )
