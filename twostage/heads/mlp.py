"""The `mlp` head: one hidden layer with ReLU, trained by AdamW."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.formats.model import History, Layer, Layers, fit_of, head_scores
from twostage.heads.losses import cross_entropy
from twostage.heads.mlp_kernels import Dropout, Inputs, State, aligned_zeros, train_epoch
from twostage.heads.protocol import Examples, Head
from twostage.heads.recipes import Recipe

_MASK_OFFSETS = 1 << 15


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


def _train(examples: Examples, recipe: Recipe, seed: int) -> tuple[Layers, History]:
    rows, labels, scaler, loss, unsampled, validation = examples
    random = np.random.default_rng(seed)
    width = rows.basis.shape[1]
    state = initial_state(width, recipe.hidden, len(loss.weights), random)
    masks = _masks(recipe.input_dropout, width, random), _masks(recipe.dropout, recipe.hidden, random)
    data = Inputs(rows.basis, *rows.parts, labels.astype(np.int64), scaler.centre, 1 / scaler.scale)
    size = recipe.epoch_rows(unsampled, len(rows))
    batch = min(recipe.batch_size, size)
    steps = math.ceil(size / batch)
    if shortfall := recipe.shortfall(steps * recipe.epochs):
        # A short run has no time to learn the class priors, which `threshold` divides out. So start near them.
        priors = np.log(np.bincount(labels, minlength=len(loss.weights)) * loss.weights) - loss.shifts
        state.output_bias[0, 0] = shortfall * (priors[1] - priors[0] if len(priors) == 2 else priors - priors.mean())
    rate, decay = recipe.optimiser(steps * recipe.epochs, width)
    rates = np.full(steps * recipe.epochs, rate)
    if recipe.cosine:
        rates *= (1 + np.cos(np.pi * np.arange(len(rates)) / len(rates))) / 2
    watched = (validation[0] - scaler.centre) / scaler.scale if validation else None
    history: History = {}
    for done, order in zip(range(0, len(rates), steps), _epochs(len(rows), size, random), strict=False):
        dropout = Dropout(*masks, random.integers(_MASK_OFFSETS, size=size))
        mean_loss, accuracy = train_epoch(
            state, data, order, dropout, loss, batch, rates[done : done + steps], decay, done
        )
        if not (math.isfinite(mean_loss) and np.isfinite(state.output_kernel).all()):
            raise FloatingPointError(f"the loss turned NaN in epoch {done // steps + 1}; lower --lr")
        point = {"loss": mean_loss, "accuracy": accuracy}
        if validation:
            point |= fit_of(head_scores(layers_of(state), watched), validation[1])
        for name, value in point.items():
            history.setdefault(name, []).append(float(value))
    return layers_of(state), history


@cache
def _compile() -> None:
    features, labels = np.eye(2, dtype=np.float32), np.arange(2)
    data = Inputs(features, labels, labels, np.zeros(2, np.float32), labels, features[0], features[0])
    random = np.random.default_rng(0)
    dropout = Dropout(features[0], features[0], np.zeros(2, np.int64))
    train_epoch(initial_state(2, 2, 2, random), data, labels, dropout, cross_entropy(labels), 2, np.ones(1), 0.0, 0)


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
