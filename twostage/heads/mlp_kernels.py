"""The head's training step, compiled: one matrix product forward, then each unit's gradient fused with Adam."""

from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.jit import kernel, summing_kernel
from twostage.heads.losses import Loss

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-7
_NEGLIGIBLE = 1e-30
_ROWS_IN_CACHE = 32


class State(NamedTuple):
    """Each array is (3, units, inputs): the values, then Adam's two moments."""

    hidden_kernel: Floats
    hidden_bias: Floats
    output_kernel: Floats
    output_bias: Floats


class Inputs(NamedTuple):
    """The parts of `Rows`, their labels and their scaling."""

    basis: Floats
    left: Ints
    right: Ints
    step: Floats
    labels: Ints
    centre: Floats
    inverse_scale: Floats


class Dropout(NamedTuple):
    """Long runs of 0 and 1 / (1 − rate). Each training row reads its two masks from its own offset."""

    inputs: Floats
    hidden: Floats
    offsets: Ints


@kernel
def loss_and_gradient(logits: Floats, label: int, loss: Loss, gradient: Floats) -> float:
    """Return one row's loss, and write its derivative by each logit to `gradient`."""
    top, total = -np.inf, 0.0
    for k in range(len(logits)):
        top = max(top, logits[k] + loss.shifts[k])
    for k in range(len(logits)):
        gradient[k] = np.exp(logits[k] + loss.shifts[k] - top)
        total += gradient[k]
    log_p = min(logits[label] + loss.shifts[label] - top - np.log(total), 0.0)
    miss = max(-np.expm1(log_p), 1e-12)
    focus = loss.weights[label] * miss**loss.gamma
    factor = focus * (1 - loss.gamma * (1 - miss) * log_p / miss)
    for k in range(len(logits)):
        slope = factor * (gradient[k] / total - (k == label))
        gradient[k] = slope if abs(slope) > 1e-15 else 0.0
    return -focus * log_p


@kernel
def aligned_zeros(size: int) -> Floats:
    """Return float32 zeros that start on a cache line, so that no vector load straddles two."""
    spare = np.zeros(size + 16, np.float32)
    return spare[(64 - spare.ctypes.data % 64) % 64 // 4 :][:size]


@summing_kernel
def _forward(inputs: Floats, weights: Floats) -> Floats:
    """Return inputs @ weightsᵀ, four rows by four units at a time.

    BLAS would repack the weights at every step, which at these batch sizes costs as much as the product.
    """
    out = np.empty((len(inputs) + 3, len(weights) + 3), np.float32)
    last_row, last_unit = len(inputs) - 1, len(weights) - 1
    for first in range(0, len(inputs), _ROWS_IN_CACHE):
        for u in range(0, len(weights), 4):
            u1, u2, u3 = min(u + 1, last_unit), min(u + 2, last_unit), min(u + 3, last_unit)
            for i in range(first, min(first + _ROWS_IN_CACHE, len(inputs)), 4):
                i1, i2, i3 = min(i + 1, last_row), min(i + 2, last_row), min(i + 3, last_row)
                p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = s0 = s1 = s2 = s3 = np.float32(0)
                for j in range(inputs.shape[1]):
                    p, q, r, s = inputs[i, j], inputs[i1, j], inputs[i2, j], inputs[i3, j]
                    a, b, c, d = weights[u, j], weights[u1, j], weights[u2, j], weights[u3, j]
                    p0, p1, p2, p3 = p0 + p * a, p1 + p * b, p2 + p * c, p3 + p * d
                    q0, q1, q2, q3 = q0 + q * a, q1 + q * b, q2 + q * c, q3 + q * d
                    r0, r1, r2, r3 = r0 + r * a, r1 + r * b, r2 + r * c, r3 + r * d
                    s0, s1, s2, s3 = s0 + s * a, s1 + s * b, s2 + s * c, s3 + s * d
                for k, sums in enumerate(((p0, p1, p2, p3), (q0, q1, q2, q3), (r0, r1, r2, r3), (s0, s1, s2, s3))):
                    out[i + k, u], out[i + k, u + 1], out[i + k, u + 2], out[i + k, u + 3] = sums
    return out


@kernel
def _adam(state: Floats, unit: int, gradient: Floats, rate: float, keep: float) -> None:
    """Take Keras's AdamW step. Moments that would turn denormal, which some CPUs are slow on, become zero."""
    values, first, second = state[0, unit], state[1, unit], state[2, unit]
    for i in range(len(gradient)):
        m = first[i] + (gradient[i] - first[i]) * np.float32(1 - _BETA1)
        v = second[i] + (gradient[i] * gradient[i] - second[i]) * np.float32(1 - _BETA2)
        first[i] = np.float32(0) if abs(m) < np.float32(_NEGLIGIBLE) else m
        second[i] = np.float32(0) if v < np.float32(_NEGLIGIBLE) else v
        values[i] = values[i] * np.float32(keep) - np.float32(rate) * m / (np.sqrt(v) + np.float32(_EPSILON))


@kernel
def _update(weights: Floats, bias: Floats, inputs: Floats, slopes: Floats, rate: float, keep: float) -> None:
    """Step a layer down the gradient slopesᵀ @ inputs, skipping the many slopes that ReLU and dropout made zero."""
    gradient = aligned_zeros(inputs.shape[1])
    bias_gradient = np.zeros(slopes.shape[1], np.float32)
    rows, by = np.zeros(len(inputs) + 4, np.int64), np.zeros(len(inputs) + 4, np.float32)
    for unit in range(slopes.shape[1]):
        active = 0
        for row in range(len(inputs)):
            rows[active], by[active] = row, slopes[row, unit]
            bias_gradient[unit] += slopes[row, unit]
            active += slopes[row, unit] != 0
        by[active : active + 4] = 0
        gradient[:] = 0
        for k in range(0, active, 4):
            a, b, c, d = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
            p, q, r, s = by[k], by[k + 1], by[k + 2], by[k + 3]
            for i in range(len(gradient)):
                gradient[i] += p * inputs[a, i] + q * inputs[b, i] + r * inputs[c, i] + s * inputs[d, i]
        _adam(weights, unit, gradient, rate, keep)
    _adam(bias, 0, bias_gradient, rate, 1.0)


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
    width, units, outputs = data.basis.shape[1], state.hidden_kernel.shape[1], state.output_kernel.shape[1]
    sigmoid = int(outputs == 1)
    whole = aligned_zeros(batch * width).reshape(batch, width)
    logits, gradient = np.zeros(outputs + sigmoid), np.zeros(outputs + sigmoid)
    total, right = 0.0, 0
    for number in range(len(rates)):
        rows, offsets = order[number * batch :][:batch], dropout.offsets[number * batch :]
        inputs = whole[: len(rows)]
        for i, row in enumerate(rows):
            a, b, share = data.basis[data.left[row]], data.basis[data.right[row]], data.step[row]
            mask = dropout.inputs[offsets[i] :]
            for w in range(width):
                inputs[i, w] = (a[w] + share * (b[w] - a[w]) - data.centre[w]) * data.inverse_scale[w] * mask[w]
        sums = _forward(inputs, state.hidden_kernel[0])
        hidden, gates = np.empty((len(rows), units), np.float32), np.empty((len(rows), units), np.float32)
        for i in range(len(rows)):
            mask = dropout.hidden[offsets[i] :]
            for u in range(units):
                value = sums[i, u] + state.hidden_bias[0, 0, u]
                gates[i, u] = mask[u] * np.float32(value > 0)
                hidden[i, u] = value * gates[i, u]
        slopes = np.dot(hidden, state.output_kernel[0].T)
        for i, row in enumerate(rows):
            for k in range(outputs):
                logits[k + sigmoid] = slopes[i, k] + state.output_bias[0, 0, k]
            total += loss_and_gradient(logits, data.labels[row], loss, gradient)
            right += logits.argmax() == data.labels[row]
            for k in range(outputs):
                slopes[i, k] = gradient[k + sigmoid] / len(rows)
        hidden_slopes = np.dot(slopes, state.output_kernel[0])
        for i in range(len(rows)):
            for u in range(units):
                hidden_slopes[i, u] *= gates[i, u]
        count = done + number + 1
        rate = rates[number] * np.sqrt(1 - _BETA2**count) / (1 - _BETA1**count)
        keep = 1 - rates[number] * decay
        _update(state.output_kernel, state.output_bias, hidden, slopes, rate, keep)
        _update(state.hidden_kernel, state.hidden_bias, inputs, hidden_slopes, rate, keep)
    return total / len(order), right / len(order)
