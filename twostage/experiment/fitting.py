"""One technique fitted on one set of training rows: the only way in which stage two makes a model."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.machine import cores, free_memory
from twostage._runtime.memo import Memo
from twostage.formats.cache import mean_over_views
from twostage.formats.embedder import Embedder
from twostage.formats.model import Calibration, History, Layers, Model
from twostage.heads.losses import cross_entropy
from twostage.heads.mlp import Scaler, train_head
from twostage.heads.recipes import Recipe, recipe_named
from twostage.sampling.neighbors.index import NeighborIndex
from twostage.sampling.rows import VirtualRows
from twostage.sampling.samplers import LabelledRows
from twostage.sampling.techniques import Technique, options_of

_MOST_WATCHED = 1000
_NEARLY = 0.9


class Skipped(Exception):
    """A technique that cannot be tried on this cache or this machine."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Labelled features, with the searches and fits that techniques share. It travels to a worker once."""

    embedder: Embedder
    classes: tuple[str, ...]
    view_features: Floats
    labels: Ints
    threads: int = 1
    scalers: Memo = field(default_factory=lambda: Memo(64))
    heads: Memo = field(default_factory=lambda: Memo(128))
    _singletons: Memo = field(default_factory=lambda: Memo(2))

    @property
    def neighbor_index(self) -> NeighborIndex:
        return self._singletons.get("space", lambda: NeighborIndex(mean_over_views(self.view_features), self.threads))

    def sample(self, rows: Ints) -> LabelledRows:
        """Return the given rows, as yet unsampled."""
        neighbor_index = self.neighbor_index
        return LabelledRows(
            VirtualRows.of(neighbor_index.basis, rows),
            self.labels[rows],
            len(self.classes),
            neighbor_index,
            self.view_features,
        )

    @contextmanager
    def room_for(self, copies: int, rows: int) -> Iterator[None]:
        """Hold room for dense copies of some rows. Large ones take turns."""
        need = copies * rows * self.view_features[0, 0].nbytes
        budget, turn = self._singletons.get("memory", lambda: (free_memory() * 0.8, threading.Lock()))
        if need > budget:
            raise Skipped(f"it needs about {need / 1e9:.1f} GB of memory, and {budget / 1e9:.1f} GB is free")
        # On a cluster, `threads` is the client's number, and a worker may run far more.
        with turn if need * max(self.threads, cores()) > budget / 4 else threading.Lock():
            yield


class Fit(NamedTuple):
    """A model, and how it came about."""

    model: Model
    sample: LabelledRows
    """What the first head was trained on."""
    history: History
    notes: list[str]
    seconds: float
    """The time it would take alone: a head that another technique trained first still counts."""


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
    # OpenMP, which k-means uses, takes its limit thread by thread.
    openmp = threadpool_limits(1, "openmp") if technique.copies else nullcontext()
    with openmp, training_data.room_for(technique.copies, len(data.labels)):
        samples = [technique.sampler(data, seed + member) for member in range(technique.members)]
    notes = [note for sample in samples for note in _notes(data, sample, technique, training_data.classes)]
    return samples, list(dict.fromkeys(notes))


def fit_samples(
    training_data: TrainingData,
    data: LabelledRows,
    samples: list[LabelledRows],
    technique: Technique,
    recipe: Recipe,
    seed: int,
    watch: Ints | None = None,
) -> Fit:
    """Train a head on each sample that was drawn from `data`. An ensemble's heads share the recipe's steps."""
    own = data.rows.basis is data.neighbor_index.basis
    source = data.rows.digest() if own else object()
    scaler = training_data.scalers.get((source, recipe.standardise), lambda: Scaler.fit(data.rows, recipe))
    watched = None
    if watch is not None:
        watch = watch[:: -(-len(watch) // _MOST_WATCHED)]
        features = training_data.view_features[watch, 0] if technique.single_views else data.neighbor_index.basis[watch]
        watched = features, training_data.labels[watch]

    def head(member: int, sample: LabelledRows) -> tuple[Layers, History, float]:
        loss = (technique.loss or cross_entropy)(sample.counts)

        def train() -> tuple[Layers, History, float]:
            started = time.perf_counter()
            trained = train_head(
                sample.rows,
                sample.labels,
                real=-(-len(data.labels) // len(samples)),
                scaler=scaler,
                loss=loss,
                recipe=recipe,
                seed=seed + member,
                watch=None if member else watched,
            )
            return *trained, time.perf_counter() - started

        if technique.members > 1 or not own or sample.rows.basis is not data.rows.basis:
            return train()
        settings = (
            loss.weights.tobytes(),
            loss.shifts.tobytes(),
            loss.gamma,
            recipe,
            seed,
            watch is None or watch.tobytes(),
        )
        return training_data.heads.get((source, sample.rows.digest(), *settings), train)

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
    return Fit(model, samples[0], histories[0], [], sum(seconds))


@cache
def compile_kernels(searching: bool) -> None:
    """Compile the kernels, or load them from disk, so that the wait counts in no technique's time."""
    rows, labels = VirtualRows.of(np.eye(2, dtype=np.float32)), np.arange(2)
    recipe = recipe_named("paper", epochs=1)
    scaler, loss = Scaler.fit(rows, recipe), cross_entropy(labels)
    train_head(rows, labels, real=2, scaler=scaler, loss=loss, recipe=recipe, seed=0)
    if searching:
        NeighborIndex(rows.basis).nearest(rows, rows, 1)


def fit(
    training_data: TrainingData, rows: Ints, technique: Technique, recipe: Recipe, seed: int, watch: Ints | None = None
) -> Fit:
    """Fit a technique on the given rows alone. The rows in `watch` only draw the validation curves."""
    compile_kernels(bool(technique.sampler))
    started = time.perf_counter()
    data = training_data.sample(rows)
    samples, notes = draw(training_data, data, technique, seed)
    sampling = time.perf_counter() - started
    fitted = fit_samples(training_data, data, samples, technique, recipe, seed, watch)
    return fitted._replace(notes=notes, seconds=fitted.seconds + sampling)
