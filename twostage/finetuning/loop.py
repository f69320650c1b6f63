"""Training one run: the head's start, the epochs, and a checkpoint after each."""

import json
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints
from twostage._runtime.checkpoints import Checkpoints
from twostage._runtime.messages import log, progress
from twostage._runtime.threads import reuse_freed_memory
from twostage.backbones.backbone import Backbone
from twostage.backbones.faults import Settings
from twostage.backbones.runtime import gpu
from twostage.finetuning.augmentation import draw
from twostage.finetuning.pixels import PixelFile
from twostage.finetuning.recipes import SMALL_SIZE, BackboneRecipe, has_stalled
from twostage.finetuning.start import fitted_softmax
from twostage.finetuning.trainer import Trainer
from twostage.formats.model import History, fit_of
from twostage.heads.losses import Loss
from twostage.heads.scaling import Scaler
from twostage.sampling.rows import VirtualRows

_FEWEST_SMALL_STEPS = 100
"""Fewer steps on small images would not repay the building of a second network."""
_TIMED_STEPS = 3


@dataclass(frozen=True, eq=False)
class LabelledViews:
    """Labelled views of images."""

    rows: Ints
    views: Ints
    labels: Ints

    def __getitem__(self, which: Array) -> LabelledViews:
        return LabelledViews(self.rows[which], self.views[which], self.labels[which])


@dataclass(frozen=True, eq=False)
class RunPlan:
    """The inputs and settings of one run."""

    name: str
    backbone: Backbone
    pixels: PixelFile
    training: LabelledViews
    validation: LabelledViews
    frozen: Floats
    """Every row's features before fine-tuning."""
    counts: Ints
    """How many views of each class an epoch draws."""
    loss: Loss
    random_views: bool
    recipe: BackboneRecipe
    seed: int
    settings: Settings

    @property
    def steps(self) -> int:
        return math.ceil(len(self.training.rows) / self.recipe.batch_size)

    def size_in(self, epoch: int) -> int:
        is_small = epoch < small_epochs(self.recipe, len(self.training.rows))
        return SMALL_SIZE if is_small else self.backbone.preprocessing.size

    def _drawn(self, epoch: int) -> Ints:
        """Return an epoch's positions among the training views. Each class goes through all of its own in turn."""
        drawn = []
        for label, count in enumerate(self.counts.tolist()):
            own = np.random.default_rng([self.seed, label]).permutation(np.flatnonzero(self.training.labels == label))
            drawn.append(own[np.arange(epoch * count, (epoch + 1) * count) % len(own)])
        return np.concatenate(drawn)

    def batches(self, epoch: int) -> Iterator[Any]:
        """Yield an epoch's batches, reading each while the one before trains. The last is filled up with repeats."""
        random = np.random.default_rng([self.seed, epoch])
        order = np.resize(random.permutation(self._drawn(epoch)), (self.steps, self.recipe.batch_size))

        def batch(step: int) -> Any:
            examples = self.training[order[step]]
            changes = draw(examples.views, self.backbone.preprocessing.size, random if self.random_views else None)
            return (self.pixels.read(examples.rows), *changes), examples.labels.astype(np.int32)

        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(batch, 0)
            for step in range(1, self.steps):
                ready, ahead = ahead, reader.submit(batch, step)
                yield ready.result()
            yield ahead.result()


def small_epochs(recipe: BackboneRecipe, images: int) -> int:
    """Return how many epochs use small images. A GPU gains little from them, and would compile twice."""
    half = recipe.epochs // 2
    is_worthwhile = recipe.starts_small and half * images / recipe.batch_size >= _FEWEST_SMALL_STEPS and not gpu()
    return half if is_worthwhile else 0


class _Progress:
    """Moves the bar, and says early how long the run will take."""

    def __init__(self, name: str, bar: Any, steps_left: float) -> None:
        self._name, self._bar, self._steps_left, self._times = name, bar, steps_left, list[float]()

    def __call__(self) -> None:
        self._bar.update()
        self._times.append(time.perf_counter())
        if len(self._times) == 1 + _TIMED_STEPS and not gpu():
            minutes = (self._times[-1] - self._times[0]) / _TIMED_STEPS * self._steps_left / 60
            log.info(f"{self._name}: about {minutes:,.1f} minutes of training are left on this CPU.")


def train_run(run_plan: RunPlan, checkpoints: Checkpoints) -> tuple[Trainer, History]:
    """Return the trained network and its curves, going on from the run's checkpoint if there is one."""
    recipe, training, watched = run_plan.recipe, run_plan.training, run_plan.validation
    steps = run_plan.steps * recipe.epochs
    reuse_freed_memory()
    scaler = Scaler.fit(VirtualRows.of(run_plan.frozen, np.unique(training.rows)), recipe.standardise)

    def trainer_for(epoch: int) -> Trainer:
        size = run_plan.size_in(epoch)
        return Trainer(run_plan.backbone, run_plan.loss, recipe, steps, run_plan.seed, run_plan.settings, scaler, size)

    saved = checkpoints.load(run_plan.name, "history")
    history: History = json.loads(saved.pop("history").item()) if saved else {}
    trainer = trainer_for(done := len(history.get("loss", ())))
    if saved:
        trainer.restore(list(saved.values()))
        log.info(f"{run_plan.name}: resuming after epoch {done} of {recipe.epochs}.")
    elif recipe.fitted_head:
        start = run_plan.frozen, training.rows, training.labels, run_plan.counts
        trainer.head = fitted_softmax(*start, scaler, run_plan.loss)
    bar = progress(run_plan.name, steps, "step", initial=run_plan.steps * done)
    # What a step costs in each epoch, relative to one in the first that is left.
    costs = [(run_plan.size_in(epoch) / run_plan.size_in(done)) ** 2 for epoch in range(done, recipe.epochs)]
    watch, saving = _Progress(run_plan.name, bar, sum(costs) * run_plan.steps), None
    with bar, ThreadPoolExecutor(1) as writer:
        for epoch in range(done, recipe.epochs):
            if trainer.size != run_plan.size_in(epoch):
                so_far, trainer = trainer.state(finished=False), trainer_for(epoch)
                trainer.restore(so_far)
            if not recipe.cosine and has_stalled(history.get("loss", ())):
                trainer.optimizer.learning_rate = recipe.lr / 10
            started = time.perf_counter()
            point = trainer.train(run_plan.batches(epoch), run_plan.steps, watch)
            point["seconds"] = time.perf_counter() - started
            if not math.isfinite(point["loss"]) or trainer.has_overflowed():
                what = "a weight or its gradient" if math.isfinite(point["loss"]) else "the loss"
                raise FloatingPointError(f"{what} turned NaN in epoch {epoch + 1}")
            features = trainer.features(
                run_plan.pixels, watched.rows, which=watched.views if watched.views.any() else None
            )
            point |= fit_of(trainer.scores(features[:, 0]), watched.labels)
            for name, value in point.items():
                history.setdefault(name, []).append(float(value))
            if saving:
                saving.result()
            state = {str(at): values for at, values in enumerate(trainer.state(finished=epoch + 1 == recipe.epochs))}
            saving = writer.submit(checkpoints.save, run_plan.name, state | {"history": json.dumps(history)})
        if saving:
            saving.result()
    return trainer, history
