"""The `mlp` head: one hidden layer with ReLU, trained by AdamW."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from twostage._runtime.arrays import Floats, Ints, Mask
from twostage.formats.model import History, Layers, fit_of, head_scores
from twostage.heads.dense_kernels import Inputs, pack
from twostage.heads.losses import cross_entropy
from twostage.heads.mlp_kernels import Dropout, State, train_epoch
from twostage.heads.mlp_state import initial_state, layers_of, with_units
from twostage.heads.protocol import Examples, Head
from twostage.heads.recipes import Recipe

_MASK_OFFSETS = 1 << 15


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


def _dead_units(state: State, before: Floats) -> Mask:
    """Return the hidden units that never fired in an epoch, and whose packed weights are as they were before it."""
    unchanged = (state.hidden_kernel[0] == before).all(axis=(0, 2))
    return unchanged[: len(state.fired)] & ~state.fired


def _train(examples: Examples, recipe: Recipe, seed: int) -> tuple[Layers, History]:
    rows, labels, scaler, loss, unsampled, validation, _ = examples
    random = np.random.default_rng(seed)
    width = rows.basis.shape[1]
    state = initial_state(width, recipe.hidden, len(loss.weights), random)
    masks = _masks(recipe.input_dropout, width, random), _masks(recipe.dropout, recipe.hidden, random)
    data = Inputs.of(rows, labels, scaler)
    size = recipe.epoch_rows(unsampled, len(rows))
    batch = min(recipe.batch_size, size)
    steps = math.ceil(size / batch)
    if shortfall := recipe.shortfall(steps * recipe.epochs):
        # A short run has no time to learn the class priors, which `threshold` divides out. So start near them.
        priors = np.log(np.bincount(labels, minlength=len(loss.weights)) * loss.weights) - loss.shifts
        bias = priors[1:] - priors[0] if len(priors) == 2 else priors - priors.mean()
        pack(shortfall * bias[None], state.output_bias[0])
    rate, decay = recipe.optimiser(steps * recipe.epochs, width)
    rates = np.full(steps * recipe.epochs, rate)
    if recipe.cosine:
        rates *= (1 + np.cos(np.pi * np.arange(len(rates)) / len(rates))) / 2
    watched = (validation[0] - scaler.centre) / scaler.scale if validation else None
    history: History = {}
    # Where every epoch shows the same rows, a dead unit stays dead, and need not be computed. On raw features many are.
    epochs_are_alike = size == len(rows) and not recipe.input_dropout
    set_aside: list[State] = []
    for done, order in zip(range(0, len(rates), steps), _epochs(len(rows), size, random), strict=False):
        dropout = Dropout(*masks, random.integers(_MASK_OFFSETS, size=size))
        before = state.hidden_kernel[0].copy() if epochs_are_alike else None
        mean_loss, accuracy = train_epoch(
            state, data, order, dropout, loss, batch, rates[done : done + steps], decay, done
        )
        if not (math.isfinite(mean_loss) and np.isfinite(state.output_kernel).all()):
            raise FloatingPointError(f"the loss turned NaN in epoch {done // steps + 1}; lower --lr")
        if before is not None and (dead := _dead_units(state, before)).any() and not dead.all():
            set_aside.append(with_units(state, dead))
            state = with_units(state, ~dead)
        point = {"loss": mean_loss, "accuracy": accuracy}
        if validation:
            point |= fit_of(head_scores(layers_of(state, *set_aside), watched), validation[1])
        for name, value in point.items():
            history.setdefault(name, []).append(float(value))
    return layers_of(state, *set_aside), history


@cache
def _compile() -> None:
    data, state = Inputs.trivial(), initial_state(2, 2, 2, np.random.default_rng(0))
    dropout = Dropout(data.centre, data.centre, np.zeros(2, np.int64))
    train_epoch(state, data, data.left, dropout, cross_entropy(data.labels), 2, np.ones(1), 0.0, 0)


class Mlp(Head):
    """A dense layer with ReLU, then one sigmoid unit for two classes or a softmax for more."""

    name = "mlp"

    def fit(self, examples: Examples, recipe: Recipe, seed: int) -> tuple[Layers, History]:
        return _train(examples, recipe, seed)

    def load(self) -> None:
        _compile()

    def describe(self, recipe: Recipe, classes: int) -> str:
        output = "one sigmoid unit" if classes == 2 else "a softmax layer"
        inputs = "standardised" if recipe.standardise else "raw"
        rate = f"learning rate {recipe.lr:g}" + (" with cosine decay" if recipe.cosine else "")
        if recipe.full_rate_steps:
            rate += f", lower in proportion for a run of under {recipe.full_rate_steps} steps"
            rate += " and higher for very few features"
        details = [rate, f"batch size {recipe.batch_size}"]
        if recipe.weight_decay:
            details.append(f"weight decay {recipe.weight_decay:g} / (learning rate × steps)")
        dropouts = {"input dropout": recipe.input_dropout, "dropout": recipe.dropout}
        details += [f"{name} {share:g}" for name, share in dropouts.items() if share]
        steps = ", with the same number of steps for every technique" if recipe.equal_steps else ""
        if recipe.step_range:
            steps += " (epochs were sized to give about {:,} to {:,} steps in all)".format(*recipe.step_range)
        optimiser = "AdamW" if recipe.weight_decay else "Adam"
        return (
            f"The classifier took {inputs} features through {recipe.hidden} ReLU units to {output}. It was trained "
            f"with {optimiser} ({'; '.join(details)}) for {recipe.epochs} epochs{steps}."
        )
