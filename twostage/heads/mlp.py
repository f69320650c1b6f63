"""Training one dense head on rows of features."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.formats.model import History, Layer, Layers, fit_of, head_scores
from twostage.heads.losses import Loss
from twostage.heads.mlp_kernels import Dropout, Inputs, State, aligned_zeros, train_epoch
from twostage.heads.protocol import Rows
from twostage.heads.recipes import Recipe

_MASK_OFFSETS = 1 << 15
_BLOCK = 4096


class Scaler(NamedTuple):
    """Features enter a head as (features − centre) / scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, rows: Rows, recipe: Recipe) -> "Scaler":
        """Return the rows' mean and deviation, or a scaler that changes nothing if the recipe has none."""
        width = rows.basis.shape[1]
        if not recipe.standardise:
            return cls(np.zeros(width, np.float32), np.ones(width, np.float32))
        origin = rows[:_BLOCK].dense().mean(axis=0)
        sums = np.zeros((2, width))
        for start in range(0, len(rows), _BLOCK):
            block = rows[start : start + _BLOCK].dense()
            block -= origin
            sums += block.sum(axis=0), np.einsum("ij,ij->j", block, block)
        mean, square = sums / len(rows)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        varies = deviation > 1e-6 * np.abs(origin) + 1e-12
        return cls((origin + mean).astype(np.float32), np.where(varies, deviation, 1).astype(np.float32))


def initial_state(width: int, hidden: int, classes: int, random: np.random.Generator) -> State:
    """Return Keras's starting point: Glorot-uniform kernels, zero biases and zero moments."""
    arrays = []
    for inputs, units in ((width, hidden), (hidden, 1 if classes == 2 else classes)):
        kernel = aligned_zeros(3 * units * inputs).reshape(3, units, inputs)
        kernel[0] = random.uniform(-1, 1, (units, inputs)) * math.sqrt(6 / (inputs + units))
        arrays += [kernel, np.zeros((3, 1, units), np.float32)]
    return State(*arrays)


def layers_of(state: State) -> Layers:
    """Return a copy of the current weights."""
    return tuple(Layer(kernel[0].T.copy(), bias[0, 0].copy()) for kernel, bias in (state[:2], state[2:]))


def _epochs(rows: int, size: int, random: np.random.Generator) -> Iterator[Ints]:
    """Yield `size` positions at a time from one shuffle of the rows after another."""
    waiting = np.empty(0, np.int64)
    while True:
        shuffles = [random.permutation(rows) for _ in range(math.ceil((size - len(waiting)) / rows))]
        waiting = np.concatenate([waiting, *shuffles])
        yield waiting[:size]
        waiting = waiting[size:]


def _masks(rate: float, width: int, random: np.random.Generator) -> Floats:
    return ((random.random(_MASK_OFFSETS + width) >= rate) / (1 - rate)).astype(np.float32)


def train_head(
    rows: Rows,
    labels: Ints,
    *,
    real: int,
    scaler: Scaler,
    loss: Loss,
    recipe: Recipe,
    seed: int,
    watch: tuple[Floats, Ints] | None = None,
) -> tuple[Layers, History]:
    """Return a trained head and its learning curves.

    `real` is the number of rows before sampling. `watch` is scored after each epoch for the curves, and steers nothing.
    """
    random = np.random.default_rng(seed)
    width = rows.basis.shape[1]
    state = initial_state(width, recipe.hidden, len(loss.weights), random)
    masks = _masks(recipe.input_dropout, width, random), _masks(recipe.dropout, recipe.hidden, random)
    data = Inputs(rows.basis, *rows.parts, labels.astype(np.int64), scaler.centre, 1 / scaler.scale)
    size = recipe.epoch_rows(real, len(rows))
    batch = min(recipe.batch_size, size)
    steps = math.ceil(size / batch)
    if shortfall := recipe.shortfall(steps * recipe.epochs):
        # A short run cannot learn the class priors, and `threshold` would then divide by what is not there.
        priors = np.log(np.bincount(labels, minlength=len(loss.weights)) * loss.weights) - loss.shifts
        state.output_bias[0, 0] = shortfall * (priors[1] - priors[0] if len(priors) == 2 else priors - priors.mean())
    rate, decay = recipe.optimiser(steps * recipe.epochs, width)
    rates = np.full(steps * recipe.epochs, rate)
    if recipe.cosine:
        rates *= (1 + np.cos(np.pi * np.arange(len(rates)) / len(rates))) / 2
    watched = (watch[0] - scaler.centre) / scaler.scale if watch else None
    history: History = {}
    for done, order in zip(range(0, len(rates), steps), _epochs(len(rows), size, random), strict=False):
        dropout = Dropout(*masks, random.integers(_MASK_OFFSETS, size=size))
        mean_loss, accuracy = train_epoch(
            state, data, order, dropout, loss, batch, rates[done : done + steps], decay, done
        )
        if not (math.isfinite(mean_loss) and np.isfinite(state.output_kernel).all()):
            raise FloatingPointError(f"the loss turned NaN in epoch {done // steps + 1}; lower --lr")
        point = {"loss": mean_loss, "accuracy": accuracy}
        if watch:
            point |= fit_of(head_scores(layers_of(state), watched), watch[1])
        for name, value in point.items():
            history.setdefault(name, []).append(float(value))
    return layers_of(state), history
