"""The unit of a sweep: one technique on one fold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats
from twostage._runtime.threads import one_thread
from twostage.evaluation.splits import Fold, Protocol, assign, shares_of
from twostage.experiment.fitting import Bench, Skipped, compile_kernels, draw, fit, fit_samples
from twostage.experiment.projection import Map
from twostage.heads.recipes import Recipe
from twostage.sampling.neighbors.graph import Compared, Graph, compare
from twostage.sampling.techniques import Technique

LEAKY_SPLIT = "80/20"
LEAKY = -1
"""Stands for a fold's position in the task that balances before it splits."""
_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class Job:
    """All that the tasks of one sweep have in common."""

    bench: Bench
    folds: list[Fold]
    recipe: Recipe
    protocol: Protocol
    test_features: Floats | None = None
    """What the `test` rows point into, where they are in a cache of their own."""
    map: Map | None = None


class Outcome(NamedTuple):
    """What one task found: JSON, and scores by part."""

    record: dict[str, Any]
    arrays: dict[str, Any]


def _honest(job: Job, technique: Technique, position: int) -> Outcome:
    bench, fold = job.bench, job.folds[position]
    fitted = fit(
        bench, fold.training, technique, job.recipe, job.protocol.seed_of(position), fold.scored.get("validation")
    )
    features = {} if job.test_features is None else {"test": job.test_features}
    scores = {
        part: fitted.model.outputs(features.get(part, bench.view_features), rows).decision
        for part, rows in fold.scored.items()
    }
    record = {
        "notes": fitted.notes,
        "seconds": fitted.seconds,
        "history": fitted.history,
        "counts_after": fitted.sample.counts.tolist(),
    }
    if position == 0 and job.map and technique.sampler:
        record["map"] = job.map.change(bench.sample(fold.training), fitted.sample)
    return Outcome(record, scores)


def _leaky(job: Job, technique: Technique) -> Outcome:
    """Balance all rows, split what comes out with no regard for groups, and score the last part."""
    bench, seed = job.bench, job.protocol.seed
    pool = np.union1d(job.folds[0].training, job.folds[0].scored["validation"])
    if job.test_features is None:
        pool = np.union1d(pool, job.folds[0].scored.get("test", pool))
    # An ensemble draws its samples while it trains, so there is no balanced set to split beforehand.
    first, then = technique, replace(technique, sampler=None)
    if technique.members > 1:
        first, then = then, technique
    data = draw(bench, bench.sample(pool), first, seed)[0][0]
    parts = assign(
        data.labels,
        np.arange(len(data.labels)),
        shares_of(job.protocol.split or LEAKY_SPLIT),
        np.random.default_rng(seed),
    )
    training, held = data.keep(parts == 0), data.keep(parts == parts.max())
    model = fit_samples(bench, training, draw(bench, training, then, seed)[0], then, job.recipe, seed).model
    blocks = (held.rows[start : start + _BLOCK].dense() for start in range(0, len(held.rows), _BLOCK))
    scores = np.concatenate([model.outputs(block[:, None]).decision for block in blocks])
    return Outcome({}, {"leaky": scores, "labels": held.labels})


def compare_blocks(job: Job, first: range, second: range) -> Compared:
    """Run one task of the search over all pairs."""
    with one_thread():
        compile_kernels(True)
        return compare(job.bench.space.basis, first, second)


def run_task(job: Job, graph: Graph | None, technique: Technique, position: int) -> tuple[str, int, Outcome]:
    """Return the outcome of a task, under its technique's name and its fold's position. It never raises."""
    if graph:
        job.bench.space.adopt(graph)
    try:
        with one_thread(samplers=bool(technique.sampler)):
            outcome = _leaky(job, technique) if position == LEAKY else _honest(job, technique, position)
        if graph and technique.all_pairs and position != LEAKY:
            outcome.record["seconds"] += graph.seconds / len(job.folds)
    except Skipped as reason:
        outcome = Outcome({"status": "skipped", "notes": [str(reason)]}, {})
    except MemoryError as error:
        outcome = Outcome({"status": "skipped", "notes": [f"it ran out of memory: {error}"]}, {})
    except Exception as error:  # A sampler may be anyone's code, and the sweep goes on without it.
        outcome = Outcome({"status": "failed", "notes": [str(error).rstrip(".") or type(error).__name__]}, {})
    return technique.name, position, outcome
