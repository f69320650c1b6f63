"""The unit of a sweep: one technique on one fold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats
from twostage._runtime.threads import one_thread
from twostage.evaluation.splits import Fold, SplitProtocol, assign, shares_of
from twostage.experiment.fitting import Skipped, TrainingData, compile_kernels, draw, fit, fit_samples
from twostage.experiment.projection import Projection
from twostage.heads.recipes import Recipe
from twostage.sampling.neighbors.graph import Compared, Graph, compare
from twostage.sampling.techniques import Technique

LEAKY_SPLIT = "80/20"
LEAKY = -1
"""Stands for a fold's position in the task that balances before it splits."""
_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class SweepContext:
    """All that the tasks of one sweep have in common."""

    training_data: TrainingData
    folds: list[Fold]
    recipe: Recipe
    protocol: SplitProtocol
    test_features: Floats | None = None
    """What the `test` rows point into, where they are in a cache of their own."""
    map: Projection | None = None


class TaskResult(NamedTuple):
    """What one task found: JSON, and scores by part."""

    record: dict[str, Any]
    arrays: dict[str, Any]


def _fit_fold(context: SweepContext, technique: Technique, position: int) -> TaskResult:
    training_data, fold = context.training_data, context.folds[position]
    fitted = fit(
        training_data,
        fold.training,
        technique,
        context.recipe,
        context.protocol.seed_of(position),
        fold.scored.get("validation"),
    )
    features = {} if context.test_features is None else {"test": context.test_features}
    scores = {
        part: fitted.model.outputs(features.get(part, training_data.view_features), rows).decision
        for part, rows in fold.scored.items()
    }
    record = {
        "notes": fitted.notes,
        "seconds": fitted.seconds,
        "history": fitted.history,
        "counts_after": fitted.sample.counts.tolist(),
    }
    if position == 0 and context.map and technique.sampler:
        record["map"] = context.map.change(training_data.sample(fold.training), fitted.sample)
    return TaskResult(record, scores)


def _leaky(context: SweepContext, technique: Technique) -> TaskResult:
    """Balance all rows, split what comes out with no regard for groups, and score the last part."""
    training_data, seed = context.training_data, context.protocol.seed
    pool = np.union1d(context.folds[0].training, context.folds[0].scored["validation"])
    if context.test_features is None:
        pool = np.union1d(pool, context.folds[0].scored.get("test", pool))
    # An ensemble draws its samples while it trains, so there is no balanced set to split beforehand.
    first, then = technique, replace(technique, sampler=None)
    if technique.members > 1:
        first, then = then, technique
    data = draw(training_data, training_data.sample(pool), first, seed)[0][0]
    parts = assign(
        data.labels,
        np.arange(len(data.labels)),
        shares_of(context.protocol.split or LEAKY_SPLIT),
        np.random.default_rng(seed),
    )
    training, held = data.keep(parts == 0), data.keep(parts == parts.max())
    model = fit_samples(
        training_data, training, draw(training_data, training, then, seed)[0], then, context.recipe, seed
    ).model
    blocks = (held.rows[start : start + _BLOCK].dense() for start in range(0, len(held.rows), _BLOCK))
    scores = np.concatenate([model.outputs(block[:, None]).decision for block in blocks])
    return TaskResult({}, {"leaky": scores, "labels": held.labels})


def compare_blocks(context: SweepContext, first: range, second: range) -> Compared:
    """Run one task of the search over all pairs."""
    with one_thread():
        compile_kernels(True)
        return compare(context.training_data.neighbor_index.basis, first, second)


def run_task(
    context: SweepContext, graph: Graph | None, technique: Technique, position: int
) -> tuple[str, int, TaskResult]:
    """Return the outcome of a task, under its technique's name and its fold's position. It never raises."""
    if graph:
        context.training_data.neighbor_index.adopt(graph)
    try:
        with one_thread(samplers=bool(technique.sampler)):
            outcome = _leaky(context, technique) if position == LEAKY else _fit_fold(context, technique, position)
        if graph and technique.all_pairs and position != LEAKY:
            outcome.record["seconds"] += graph.seconds / len(context.folds)
    except Skipped as reason:
        outcome = TaskResult({"status": "skipped", "notes": [str(reason)]}, {})
    except MemoryError as error:
        outcome = TaskResult({"status": "skipped", "notes": [f"it ran out of memory: {error}"]}, {})
    except Exception as error:  # A sampler may be anyone's code, and the sweep goes on without it.
        outcome = TaskResult({"status": "failed", "notes": [str(error).rstrip(".") or type(error).__name__]}, {})
    return technique.name, position, outcome
