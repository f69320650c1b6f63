"""Fitting one candidate on one set of training rows. Every model of stage two is made here."""

import math
import time
from contextlib import nullcontext
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from twostage._runtime.arrays import Ints
from twostage._runtime.checkpoints import digest_of
from twostage.experiment.candidates import Candidate
from twostage.experiment.inner_folds import InnerSplit
from twostage.experiment.training_data import Skipped, TrainingData
from twostage.formats.model import Calibration, FittedHead, History, Model
from twostage.heads.losses import Loss, cross_entropy
from twostage.heads.protocol import Examples
from twostage.heads.scaling import Scaler
from twostage.sampling.neighbors.index import NeighborIndex
from twostage.sampling.rows import VirtualRows
from twostage.sampling.samplers import LabelledRows
from twostage.sampling.techniques import Technique, options_of

_MOST_WATCHED = 1000
_NEARLY = 0.9


class Fit(NamedTuple):
    """A model, and the record of its training."""

    model: Model
    sample: LabelledRows
    """What the first head was trained on."""
    history: History
    notes: list[str]
    seconds: float
    """The time that it would take alone. A head that was shared with another candidate counts in full."""


def _notes(before: LabelledRows, after: LabelledRows, technique: Technique, classes: tuple[str, ...]) -> list[str]:
    """Return what a reader should know of a sampler's output. An emptied class is an error."""
    old, new = before.counts, after.counts
    if not new.all():
        raise ValueError(f"the sampler left no row of {classes[new.argmin()]}, which had {old[new.argmin()]:,}")
    notes = [after.note] if after.note else []
    ratio = options_of(technique.sampler).get("ratio", 0)
    if (old == new).all():
        notes.append("changed no class's count")
    elif old.max() > old.min() and new[old.argmax()] < _NEARLY * new[old.argmin()]:
        notes.append(f"inverted the classes: {classes[old.argmax()]} has fewer rows than {classes[old.argmin()]}")
    elif new.min() < _NEARLY * ratio * new.max():
        notes.append(f"fell short of the balance asked for in {classes[new.argmin()]}")
    return notes


def draw(
    training_data: TrainingData, data: LabelledRows, technique: Technique, seed: int
) -> tuple[list[LabelledRows], list[str]]:
    """Return the rows for each of a technique's heads, and notes on them."""
    if technique.single_views and training_data.embedder.views == 1:
        raise Skipped("it needs a cache made with --views 8")
    if not technique.sampler:
        return [data], []
    # k-means uses OpenMP, whose limit has to be set in each thread.
    openmp = threadpool_limits(1, "openmp") if technique.copies else nullcontext()
    with openmp, training_data.room_for(technique.copies, len(data.labels)):
        samples = [technique.sampler(data, seed + member) for member in range(technique.members)]
    notes = [note for sample in samples for note in _notes(data, sample, technique, training_data.classes)]
    return samples, list(dict.fromkeys(notes))


def _loss_of(candidate: Candidate, sample: LabelledRows) -> Loss:
    """Return the loss on a sample. A head that cannot honour the technique is skipped, never given another."""
    loss = (candidate.technique.loss or cross_entropy)(sample.counts)
    if reason := candidate.head.refusal(loss, needs_probabilities=bool(candidate.technique.decision)):
        raise Skipped(reason)
    return loss


def fit_samples(
    training_data: TrainingData,
    data: LabelledRows,
    samples: list[LabelledRows],
    candidate: Candidate,
    seed: int,
    watch: Ints | None = None,
) -> Fit:
    """Train a head on each sample that was drawn from `data`. An ensemble's heads share the recipe's steps."""
    technique, recipe = candidate.technique, candidate.recipe
    is_cached = data.rows.basis is data.neighbor_index.basis
    source = data.rows.digest() if is_cached else object()
    standardise = candidate.head.standardises(recipe)
    scaler = training_data.scalers.get((source, standardise), lambda: Scaler.fit(data.rows, standardise))
    losses = [_loss_of(candidate, sample) for sample in samples]
    split = InnerSplit(data, training_data.groups if is_cached else None, seed)
    validation = None
    if watch is not None:
        watch = watch[:: math.ceil(len(watch) / _MOST_WATCHED)]
        features = training_data.view_features[watch, 0] if technique.single_views else data.neighbor_index.basis[watch]
        validation = features, training_data.labels[watch]

    def redraw(rows: LabelledRows) -> LabelledRows:
        return draw(training_data, rows, technique, seed)[0][0]

    def head(member: int, sample: LabelledRows) -> tuple[FittedHead, History, float]:
        loss, inner_folds = losses[member], partial(split.folds, sample, redraw)
        unsampled = math.ceil(len(data.labels) / len(samples))
        examples = Examples(
            sample.rows, sample.labels, scaler, loss, unsampled, None if member else validation, inner_folds
        )

        def train() -> tuple[FittedHead, History, float]:
            with training_data.room_for(candidate.head.copies, len(sample.labels)):
                started = time.perf_counter()
                return *candidate.head.fit(examples, recipe, seed + member), time.perf_counter() - started

        if technique.members > 1 or not is_cached or sample.rows.basis is not data.rows.basis:
            return train()
        # A user's classifier can be large, and those of sampled rows are seldom asked for twice.
        if not candidate.head.spec and sample is not data:
            return train()
        # Candidates that would train the same head, such as `none` and `threshold`, train it once.
        key = digest_of(source, sample.rows.digest(), *loss, candidate.head.name, recipe, seed, watch)
        return training_data.heads.get(key, train)

    heads, histories, seconds = zip(*(head(*item) for item in enumerate(samples)), strict=True)
    count = len(training_data.classes)
    model = Model(
        embedder=training_data.embedder,
        classes=training_data.classes,
        centre=scaler.centre,
        scale=scaler.scale,
        heads=heads,
        single_views=technique.single_views,
        decision_weights=technique.decision(samples[0].counts) if technique.decision else np.ones(count),
        calibration=Calibration(1.0, np.zeros(count)),
    )
    remark = candidate.head.remark(losses[0])
    return Fit(model, samples[0], histories[0], [remark] if remark else [], sum(seconds))


@cache
def compile_search() -> None:
    """Compile the neighbour search, or load it from disk, so that the wait counts in no candidate's time."""
    rows = VirtualRows.of(np.eye(2, dtype=np.float32))
    NeighborIndex(rows.basis).nearest(rows, rows, 1)


def fit(training_data: TrainingData, rows: Ints, candidate: Candidate, seed: int, watch: Ints | None = None) -> Fit:
    """Fit a candidate on the given rows alone. The rows in `watch` are only scored, for the learning curves."""
    candidate.head.load()
    if candidate.technique.sampler:
        compile_search()
    started = time.perf_counter()
    data = training_data.sample(rows)
    samples, notes = draw(training_data, data, candidate.technique, seed)
    sampling = time.perf_counter() - started
    fitted = fit_samples(training_data, data, samples, candidate, seed, watch)
    return fitted._replace(notes=notes + fitted.notes, seconds=fitted.seconds + sampling)
