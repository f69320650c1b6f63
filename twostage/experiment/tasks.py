"""The unit of a sweep: one candidate on one fold."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.threads import one_thread
from twostage.data.duplicates.sets import first_of_each
from twostage.evaluation.splits import Fold, SplitProtocol, assign, shares_of
from twostage.experiment.candidates import Candidate
from twostage.experiment.fitting import compile_search, draw, fit, fit_samples
from twostage.experiment.projection import Projection
from twostage.experiment.training_data import Skipped, TrainingData
from twostage.sampling.neighbors.graph import Compared, Graph, compare

LEAKY_SPLIT = "80/20"
LEAKY = -1
"""The position given to the task that balances before it splits, which has no fold."""
_BLOCK = 4096
_FEW_ROWS = 7


@dataclass(frozen=True, eq=False)
class SweepContext:
    """All that the tasks of one sweep have in common."""

    training_data: TrainingData
    folds: list[Fold]
    """Those of the plan, and then the smaller ones of the learning curve."""
    fold_count: int
    """The number that are the plan's."""
    protocol: SplitProtocol
    pictures: Ints
    test_features: Floats | None = None
    """The features of a separate test cache."""
    projection: Projection | None = None


class TaskResult(NamedTuple):
    """A task's notes, time and curves, which JSON can hold, and by part its decision and mean scores."""

    record: dict[str, Any]
    arrays: dict[str, Any]


def _fit_fold(context: SweepContext, candidate: Candidate, position: int) -> TaskResult:
    training_data, fold = context.training_data, context.folds[position]
    seed = context.protocol.seed_of(position)
    validation = fold.scored.get("validation")
    watched = None if validation is None else validation[first_of_each(context.pictures[validation])]
    fitted = fit(training_data, fold.training, candidate, seed, watched)
    features = {} if context.test_features is None else {"test": context.test_features}
    scores: dict[str, Any] = {}
    for part, rows in fold.scored.items():
        outputs = fitted.model.outputs(features.get(part, training_data.view_features), rows)
        scores[part] = np.stack([outputs.decision, outputs.mean])
    record = {
        "notes": fitted.notes,
        "seconds": fitted.seconds,
        "history": fitted.history,
        "counts_after": fitted.sample.counts.tolist(),
    }
    if position == 0 and context.projection and candidate.technique.sampler:
        record["map"] = context.projection.change(training_data.sample(fold.training), fitted.sample)
    return TaskResult(record, scores)


def _leaky(context: SweepContext, candidate: Candidate) -> TaskResult:
    """Balance all rows, split what comes out with no regard for groups, and score the last part."""
    training_data, seed, technique = context.training_data, context.protocol.seed, candidate.technique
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
    samples = draw(training_data, training, then, seed)[0]
    model = fit_samples(training_data, training, samples, replace(candidate, technique=then), seed).model
    blocks = (held.rows[start : start + _BLOCK].dense() for start in range(0, len(held.rows), _BLOCK))
    scores = np.concatenate([model.outputs(block[:, None]).decision for block in blocks])
    return TaskResult({}, {"leaky": scores, "labels": held.labels})


def compare_blocks(context: SweepContext, first: range, second: range) -> Compared:
    """Run one task of the search over all pairs."""
    with one_thread():
        compile_search()
        return compare(context.training_data.neighbor_index.basis, first, second)


def _smallest_class(context: SweepContext, position: int) -> str:
    """Return a remark on a class that has too few training rows for a sampler's neighbours, or nothing."""
    data = context.training_data
    counts = np.bincount(data.labels[context.folds[max(position, 0)].training], minlength=len(data.classes))
    return (
        f"; {data.classes[counts.argmin()]} has only {counts.min()} training images" if counts.min() < _FEW_ROWS else ""
    )


def run_task(
    context: SweepContext, graph: Graph | None, candidate: Candidate, position: int
) -> tuple[str, int, TaskResult]:
    """Return a task's result, with its candidate's name and its fold's position. It never raises."""
    technique = candidate.technique
    if graph:
        context.training_data.neighbor_index.adopt(graph)
    try:
        with one_thread(samplers=bool(technique.sampler)):
            result = _leaky(context, candidate) if position == LEAKY else _fit_fold(context, candidate, position)
        if graph and technique.all_pairs and position != LEAKY:
            result.record["seconds"] += graph.seconds / context.fold_count
    except Skipped as reason:
        result = TaskResult({"status": "skipped", "notes": [str(reason)]}, {})
    except MemoryError as error:
        result = TaskResult({"status": "skipped", "notes": [f"it ran out of memory: {error}"]}, {})
    except Exception as error:  # A sampler may be anyone's code, and the sweep goes on without it.
        cause = str(error).rstrip(".") or type(error).__name__
        result = TaskResult({"status": "failed", "notes": [cause + _smallest_class(context, position)]}, {})
    return candidate.name, position, result
