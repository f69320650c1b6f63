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
from twostage.backbones.backbone import Backbone
from twostage.backbones.faults import Settings
from twostage.backbones.layers import keras
from twostage.backbones.runtime import gpu
from twostage.finetuning.augmentation import draw
from twostage.finetuning.pixels import PixelFile
from twostage.finetuning.recipes import has_stalled
from twostage.finetuning.trainer import Trainer
from twostage.formats.model import History, Layer, fit_of, head_scores
from twostage.heads.losses import Loss
from twostage.heads.recipes import Recipe

_START_PENALTY = 300
_MOST_TO_START_FROM = 8000
_TIMED_STEPS = 3


@dataclass(frozen=True, eq=False)
class LabelledViews:
    """Labelled views of images."""

    rows: Ints
    views: Ints
    labels: Ints

    def __getitem__(self, which: Array) -> "LabelledViews":
        return LabelledViews(self.rows[which], self.views[which], self.labels[which])


@dataclass(frozen=True, eq=False)
class RunPlan:
    """The inputs and settings of one run."""

    name: str
    backbone: Backbone
    pixels: PixelFile
    training: LabelledViews
    validation: LabelledViews
    loss: Loss
    random_views: bool
    recipe: Recipe
    seed: int
    settings: Settings

    @property
    def steps(self) -> int:
        return math.ceil(len(self.training.rows) / self.recipe.batch_size)

    def batches(self, epoch: int) -> Iterator[Any]:
        """Yield an epoch's batches, reading each while the one before trains. The last is filled up with repeats."""
        random = np.random.default_rng([self.seed, epoch])
        order = np.resize(random.permutation(len(self.training.rows)), (self.steps, self.recipe.batch_size))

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


def _fitted_head(features: Floats, labels: Ints, weights: Floats, shifts: Floats) -> Layer:
    """Return a logistic regression on frozen features. A random head's first gradients would harm the backbone."""
    from sklearn.linear_model import LogisticRegression

    centre = features.mean(axis=0)
    scale = float((features - centre).std()) or 1.0
    regression = LogisticRegression(C=1 / _START_PENALTY, max_iter=1000, tol=1e-3)
    regression.fit((features - centre) / scale, labels, sample_weight=weights / weights.mean())
    kernel, bias = regression.coef_.T / scale, regression.intercept_
    if len(bias) == 1:
        kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
    return Layer(kernel.astype(np.float32), (bias - centre @ kernel - shifts).astype(np.float32))


def _start_head(trainer: Trainer, run_plan: RunPlan) -> None:
    rows, first, copies = np.unique(run_plan.training.rows, return_index=True, return_counts=True)
    labels = run_plan.training.labels[first]
    each = _MOST_TO_START_FROM // len(run_plan.loss.weights)
    kept = np.concatenate([np.flatnonzero(labels == label)[:each] for label in np.unique(labels)])
    thinned = np.bincount(labels) / np.bincount(labels[kept])
    weights = (run_plan.loss.weights * thinned)[labels[kept]] * copies[kept]
    features = []
    with progress(f"{run_plan.name}: frozen features", len(kept), "image") as bar:
        for some in np.array_split(rows[kept], math.ceil(len(kept) / 4 / run_plan.recipe.batch_size)):
            features.append(trainer.features(run_plan.pixels, some)[:, 0])
            bar.update(len(some))
    trainer.head = _fitted_head(np.concatenate(features), labels[kept], weights, run_plan.loss.shifts)


class _Progress(keras.callbacks.Callback):
    """Moves the bar, says early how long the run will take, and stops an epoch whose loss is NaN."""

    async_safe = True

    def __init__(self, name: str, bar: Any) -> None:
        super().__init__()
        self._name, self._bar, self._times = name, bar, list[float]()

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        self._bar.update()
        self._times.append(time.perf_counter())
        if len(self._times) == 1 + _TIMED_STEPS and not gpu():
            minutes = (self._times[-1] - self._times[0]) / _TIMED_STEPS * (self._bar.total - self._bar.n) / 60
            log.info(f"{self._name}: about {minutes:,.1f} minutes of training are left on this CPU.")
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True


def _resume(trainer: Trainer, checkpoints: Checkpoints, name: str) -> History:
    if not (saved := checkpoints.load(name, "history")):
        return {}
    history = json.loads(saved.pop("history").item())
    trainer.restore(list(saved.values()))
    return dict(history)


def train_run(run_plan: RunPlan, checkpoints: Checkpoints) -> tuple[Trainer, History]:
    """Return the trained network and its curves, going on from the run's checkpoint if there is one."""
    recipe, watched = run_plan.recipe, run_plan.validation
    steps = run_plan.steps * recipe.epochs
    trainer = Trainer(run_plan.backbone, run_plan.loss, recipe, steps, run_plan.seed, run_plan.settings)
    history = _resume(trainer, checkpoints, run_plan.name)
    done = len(history.get("loss", ()))
    if done:
        log.info(f"{run_plan.name}: resuming after epoch {done} of {recipe.epochs}.")
    elif recipe.fitted_head:
        _start_head(trainer, run_plan)
    bar = progress(run_plan.name, steps, "step", initial=run_plan.steps * done)
    watch, saving = _Progress(run_plan.name, bar), None
    with bar, ThreadPoolExecutor(1) as writer:
        for epoch in range(done, recipe.epochs):
            if not recipe.cosine and has_stalled(history.get("loss", ())):
                trainer.optimizer.learning_rate = recipe.lr / 10
            started = time.perf_counter()
            logs = trainer.network.fit(
                run_plan.batches(epoch), steps_per_epoch=run_plan.steps, shuffle=False, verbose=0, callbacks=[watch]
            )
            point = {name: values[0] for name, values in logs.history.items()} | {
                "seconds": time.perf_counter() - started
            }
            if not math.isfinite(point["loss"]) or trainer.has_overflowed():
                what = "a weight or its gradient" if math.isfinite(point["loss"]) else "the loss"
                raise FloatingPointError(f"{what} turned NaN in epoch {epoch + 1}")
            features = trainer.features(
                run_plan.pixels, watched.rows, which=watched.views if watched.views.any() else None
            )
            point |= fit_of(head_scores((trainer.head,), features[:, 0]), watched.labels)
            for name, value in point.items():
                history.setdefault(name, []).append(float(value))
            if saving:
                saving.result()
            state = {str(at): values for at, values in enumerate(trainer.state(finished=epoch + 1 == recipe.epochs))}
            saving = writer.submit(checkpoints.save, run_plan.name, state | {"history": json.dumps(history)})
        if saving:
            saving.result()
    return trainer, history
