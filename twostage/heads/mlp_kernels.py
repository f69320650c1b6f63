"""The `mlp` head's training step, compiled: a matrix product forward, then each unit's gradient fused with Adam."""

from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints, Mask
from twostage._runtime.jit import kernel
from twostage.heads.dense_kernels import (
    PANEL,
    Inputs,
    Slopes,
    forward,
    gather,
    gradient_of,
    list_slopes,
    loss_and_gradient,
    no_slopes,
    packed_zeros,
)
from twostage.heads.losses import Loss
from twostage.heads.vectors import RUN, flushed, inlined, load, sqrt, store, zeros

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-7
_NEGLIGIBLE = 1e-30


class State(NamedTuple):
    """Each kernel and bias is three packed matrices: the values, then Adam's two moments. A kernel has a row a unit."""

    hidden_kernel: Floats
    hidden_bias: Floats
    output_kernel: Floats
    output_bias: Floats
    sizes: tuple[int, int, int]
    """The numbers of features, of hidden units and of outputs."""
    fired: Mask
    """Whether each hidden unit gave any row more than zero in the last epoch."""


class Dropout(NamedTuple):
    """Long runs of 0 and 1 / (1 − rate). Each training row reads its two masks from its own offset."""

    inputs: Floats
    hidden: Floats
    offsets: Ints


@inlined
def _adam(state: Floats, run: int, unit: int, gradient: Any, rate: float, keep: float) -> None:
    """Take Keras's AdamW step. Moments that would turn denormal, which some CPUs are slow on, become zero."""
    first, second = load(state, (1, run, unit, 0)), load(state, (2, run, unit, 0))
    first = first + (gradient - first) * (1 - _BETA1)
    second = second + (gradient * gradient - second) * (1 - _BETA2)
    store(state, (1, run, unit, 0), flushed(first, _NEGLIGIBLE))
    store(state, (2, run, unit, 0), flushed(second, _NEGLIGIBLE))
    store(state, (0, run, unit, 0), load(state, (0, run, unit, 0)) * keep - first * rate / (sqrt(second) + _EPSILON))


@kernel
def _step_kernel(
    state: Floats, inputs: Floats, slopes: Slopes, rate: float, keep: float, first: int, last: int
) -> None:
    """Step some runs of a kernel down the gradient slopesᵀ @ inputs."""
    counts, rows, values = slopes
    for run in range(first, last):
        for unit in range(len(counts)):
            _adam(state, run, unit, gradient_of(inputs, run, counts, rows, values, unit), rate, keep)


@kernel
def _step_bias(state: Floats, slopes: Floats, rows: int, rate: float) -> None:
    for run in range(state.shape[1]):
        gradient = zeros()
        for row in range(rows):
            gradient = gradient + load(slopes, (row, run * RUN))
        _adam(state, run, 0, gradient, rate, 1.0)


@kernel
def _activate(state: State, sums: Floats, rows: int, masks: Floats, offsets: Ints, hidden: Floats) -> None:
    """Write the hidden layer's packed outputs, and replace each of its sums by the output's derivative."""
    bias, fired, units = state.hidden_bias, state.fired, state.sizes[1]
    for i in range(rows):
        for run in range(len(hidden)):
            store(hidden, (run, i, 0), load(sums, (i, run * RUN)) + load(bias, (0, run, 0, 0)))
            start, offset = np.uint64(run * RUN), np.uint64(offsets[i])
            for lane in range(np.uint64(min(RUN, units - run * RUN))):
                is_on = hidden[run, i, lane] > 0
                fired[start + lane] |= is_on
                sums[i, start + lane] = masks[offset + start + lane] * np.float32(is_on)
            store(hidden, (run, i, 0), load(hidden, (run, i, 0)) * load(sums, (i, run * RUN)))


@kernel
def _pass_back(state: State, slopes: Floats, rows: int, gates: Floats) -> None:
    """Multiply the hidden layer's derivatives by slopes @ the output kernel, which makes them its own slopes."""
    weights = state.output_kernel
    for i in range(rows):
        for run in range(weights.shape[1]):
            total = zeros()
            for k in range(state.sizes[2]):
                total = total + load(weights, (0, run, k, 0)) * slopes[i, k]
            store(gates, (i, run * RUN), total * load(gates, (i, run * RUN)))


@kernel
def train_epoch(
    state: State,
    data: Inputs,
    order: Ints,
    dropout: Dropout,
    loss: Loss,
    batch: int,
    rates: Floats,
    decay: float,
    done: int,
) -> tuple[float, float]:
    """Take a step per rate on successive batches of `order`, after `done` steps. Return mean loss and accuracy."""
    width, units, outputs = state.sizes
    sigmoid, start = int(outputs == 1), np.int64(0)
    inputs, hidden = packed_zeros(1, batch, width)[0], packed_zeros(1, batch, units)[0]
    # Each layer's sums turn into its slopes in place.
    inner = np.zeros((batch + 3, len(hidden) * RUN), np.float32)
    outer = np.zeros((batch + 3, state.output_bias.shape[1] * RUN), np.float32)
    hidden_slopes, output_slopes = no_slopes(batch, units), no_slopes(batch, outputs)
    logits, gradient = np.zeros(outputs + sigmoid), np.zeros(outputs + sigmoid)
    total, right, rate, keep = 0.0, 0, 0.0, 1.0
    state.fired[:] = False
    for number in range(len(rates) + 1):
        rows, offsets = order[number * batch :][: batch * (number < len(rates))], dropout.offsets[number * batch :]
        inner[:], outer[:] = 0, 0
        # The hidden kernel takes the last batch's step only now, so a panel serves both batches while it is in cache.
        for first in range(0, len(inputs), PANEL):
            last = min(first + PANEL, len(inputs))
            if number:
                _step_kernel(state.hidden_kernel, inputs, hidden_slopes, rate, keep, first, last)
            gather(data, rows, dropout.inputs, offsets, inputs, first, last)
            forward(inputs, len(rows), state.hidden_kernel[0], units, inner, first, last)
        if number == len(rates):
            break
        _activate(state, inner, len(rows), dropout.hidden, offsets, hidden)
        forward(hidden, len(rows), state.output_kernel[0], outputs, outer, start, len(hidden))
        for i, row in enumerate(rows):
            for k in range(outputs):
                logits[k + sigmoid] = outer[i, k] + state.output_bias[0, k // RUN, 0, k % RUN]
            total += loss_and_gradient(logits, data.labels[row], loss, gradient)
            right += logits.argmax() == data.labels[row]
            for k in range(outputs):
                outer[i, k] = gradient[k + sigmoid] / len(rows)
        _pass_back(state, outer, len(rows), inner)
        list_slopes(inner, len(rows), hidden_slopes)
        list_slopes(outer, len(rows), output_slopes)
        count = done + number + 1
        rate = rates[number] * np.sqrt(1 - _BETA2**count) / (1 - _BETA1**count)
        keep = 1 - rates[number] * decay
        _step_kernel(state.output_kernel, hidden, output_slopes, rate, keep, start, len(hidden))
        _step_bias(state.output_bias, outer, len(rows), rate)
        _step_bias(state.hidden_bias, inner, len(rows), rate)
    return total / len(order), right / len(order)
