"""The `linear` head's passes over its rows, compiled. Only real rows are read, since logits mix as their rows do."""

from functools import cache

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.jit import kernel
from twostage.heads.dense_kernels import (
    Inputs,
    forward,
    gather,
    gradient_of,
    list_slopes,
    loss_and_gradient,
    no_slopes,
    packed_zeros,
)
from twostage.heads.losses import Loss, cross_entropy
from twostage.heads.vectors import load, store

_BLOCK = 16


@kernel
def products(data: Inputs, weights: Floats, units: int) -> Floats:
    """Return the rows' scaled features @ weightsᵀ, for packed weights."""
    count, width = len(data.left), len(data.centre)
    block, out = packed_zeros(1, _BLOCK, width)[0], np.zeros((count + 3, units + 3), np.float32)
    everyone, unmasked, offsets = np.arange(count), np.ones(width, np.float32), np.zeros(_BLOCK, np.int64)
    for start in range(0, count, _BLOCK):
        rows = everyone[start : start + _BLOCK]
        gather(data, rows, unmasked, offsets, block, np.int64(0), len(block))
        forward(block, len(rows), weights, units, out[start:], np.int64(0), len(block))
    return out[:count, :units].copy()


@kernel
def weighted_sums(data: Inputs, slopes: Floats) -> Floats:
    """Return slopesᵀ @ the rows' scaled features, packed."""
    (count, units), width = slopes.shape, len(data.centre)
    block, out = packed_zeros(1, _BLOCK, width)[0], packed_zeros(1, units, width)[0]
    everyone, unmasked, offsets = np.arange(count), np.ones(width, np.float32), np.zeros(_BLOCK, np.int64)
    counts, listed, values = room = no_slopes(np.int64(_BLOCK), units)
    for start in range(0, count, _BLOCK):
        rows = everyone[start : start + _BLOCK]
        gather(data, rows, unmasked, offsets, block, np.int64(0), len(block))
        list_slopes(slopes[start:], len(rows), room)
        for run in range(len(block)):
            for unit in range(units):
                added = gradient_of(block, run, counts, listed, values, unit)
                store(out, (run, unit, 0), load(out, (run, unit, 0)) + added)
    return out


@kernel
def loss_and_slopes(
    logits: Floats, left: Ints, right: Ints, step: Floats, labels: Ints, repeats: Floats, loss: Loss
) -> tuple[float, Floats]:
    """Return the summed loss of virtual rows, and its derivatives by the real rows' logits. One logit is a sigmoid."""
    units = logits.shape[1]
    sigmoid = int(units == 1)
    own, gradient = np.zeros(units + sigmoid), np.zeros(units + sigmoid)
    total, slopes = 0.0, np.zeros(logits.shape)
    for row in range(len(labels)):
        a, b, share = left[row], right[row], np.float64(step[row])
        for k in range(units):
            own[k + sigmoid] = logits[a, k] + share * (logits[b, k] - logits[a, k])
        total += repeats[row] * loss_and_gradient(own, labels[row], loss, gradient)
        for k in range(units):
            slopes[a, k] += repeats[row] * (1 - share) * gradient[k + sigmoid]
            slopes[b, k] += repeats[row] * share * gradient[k + sigmoid]
    return total, slopes


@cache
def compile_kernels() -> None:
    """Compile these kernels, or load them from disk."""
    data = Inputs.trivial()
    weighted_sums(data, products(data, packed_zeros(1, 1, 2)[0], 1))
    loss_and_slopes(np.eye(2), data.left, data.right, data.step, data.labels, np.ones(2), cross_entropy(data.labels))
