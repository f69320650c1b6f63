"""The compiled parts of a dense layer on virtual rows, and its loss. The `mlp` and `linear` heads share them.

Matrices are packed as (runs, rows, RUN): the columns are cut into runs, and all rows' values of a run lie together, so
that they fit the fastest cache. BLAS would pack them anew for every product, which at these sizes costs as much again.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.jit import kernel
from twostage.heads.losses import Loss
from twostage.heads.protocol import Rows
from twostage.heads.scaling import Scaler
from twostage.heads.vectors import RUN, add_products, inlined, load, prefetch, store, zeros

PANEL = 512 // RUN
"""So many runs of the inputs and of the weights fit the second cache together."""
_ROWS_AHEAD = 4


class Inputs(NamedTuple):
    """The parts of `Rows`, their labels and their scaling."""

    basis: Floats
    left: Ints
    right: Ints
    step: Floats
    labels: Ints
    centre: Floats
    inverse_scale: Floats

    @classmethod
    def of(cls, rows: Rows, labels: Ints, scaler: Scaler) -> Self:
        basis = np.ascontiguousarray(rows.basis, np.float32)
        return cls(basis, *rows.parts, labels.astype(np.int64), scaler.centre, 1 / scaler.scale)

    @classmethod
    def trivial(cls) -> Self:
        """Return two rows of two features, on which to compile a kernel."""
        features, rows = np.eye(2, dtype=np.float32), np.arange(2)
        return cls(features, rows, rows, features[0], rows, features[0], features[0])


class Slopes(NamedTuple):
    """For each unit, the rows whose slope is not zero, and those slopes. An odd count is followed by a zero."""

    counts: Ints
    rows: Ints
    values: Floats


@kernel
def packed_zeros(copies: int, rows: int, width: int) -> Floats:
    """Return (copies, runs, rows and a few more, RUN) zeros that start on a cache line."""
    # Products take four rows at a time. With an odd number of fours, the runs do not compete for one part of the cache.
    shape = copies, (width + RUN - 1) // RUN, (rows + 3) // 4 * 4 | 4, RUN
    size = shape[0] * shape[1] * shape[2] * RUN
    spare = np.zeros(size + 16, np.float32)
    return spare[(64 - spare.ctypes.data % 64) % 64 // 4 :][:size].reshape(shape)


def pack(matrix: Floats, into: Floats) -> Floats:
    """Write a (rows, width) matrix into a packed one, and return that."""
    whole, rest = divmod(matrix.shape[1], RUN)
    into[:whole, : len(matrix)] = matrix[:, : whole * RUN].reshape(len(matrix), whole, RUN).swapaxes(0, 1)
    into[whole:, : len(matrix), :rest] = matrix[:, whole * RUN :]
    return into


def unpack(packed: Floats, rows: int, width: int) -> Floats:
    """Return a copy of the (rows, width) matrix that was packed."""
    return packed[:, :rows].swapaxes(0, 1).copy().reshape(rows, -1)[:, :width]


@kernel
def gather(data: Inputs, rows: Ints, masks: Floats, offsets: Ints, out: Floats, first: int, last: int) -> None:
    """Pack some runs of the rows' scaled features. Row i is multiplied by the masks from offsets[i] on."""
    basis, left, right, step, _, centre, inverse_scale = data
    width = basis.shape[1]
    whole = min(last, width // RUN)
    for i in range(len(rows)):
        a, b, share, offset = left[rows[i]], right[rows[i]], step[rows[i]], offsets[i]
        ahead = rows[min(i + _ROWS_AHEAD, len(rows) - 1)]
        next_a, next_b = left[ahead], right[ahead]
        for run in range(first, whole):
            at = run * RUN
            prefetch(basis, (next_a, at))
            if next_a != next_b:
                prefetch(basis, (next_b, at))
            values = load(basis, (a, at))
            if a != b:
                values = values + (load(basis, (b, at)) - values) * share
            scaled = (values - load(centre, (at,))) * load(inverse_scale, (at,))
            store(out, (run, i, 0), scaled * load(masks, (offset + at,)))
        for at in range(np.uint64(whole * RUN), np.uint64(min(last * RUN, width))):
            value = basis[a, at] + (basis[b, at] - basis[a, at]) * share - centre[at]
            out[whole, i, at % np.uint64(RUN)] = value * inverse_scale[at] * masks[np.uint64(offset) + at]


@kernel
def forward(inputs: Floats, rows: int, weights: Floats, units: int, out: Floats, first: int, last: int) -> None:
    """Add some runs' share of inputs @ weightsᵀ to `out`, which has room for whole fours of rows and of units."""
    for unit in range(0, units, 4):
        for row in range(0, rows, 4):
            add_products(out, inputs, row, weights, unit, first, last)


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
    focus = factor = loss.weights[label]
    if loss.gamma:
        miss = max(-np.expm1(log_p), 1e-12)
        focus *= miss**loss.gamma
        factor = focus * (1 - loss.gamma * (1 - miss) * log_p / miss)
    for k in range(len(logits)):
        slope = factor * (gradient[k] / total - (k == label))
        gradient[k] = slope if abs(slope) > 1e-15 else 0.0
    return -focus * log_p


@kernel
def no_slopes(rows: int, units: int) -> Slopes:
    """Return room for the slopes of so many rows."""
    shape = units, rows + 1
    return Slopes(np.zeros(units, np.uint64), np.zeros(shape, np.uint32), np.zeros(shape, np.float32))


@kernel
def list_slopes(matrix: Floats, count: int, slopes: Slopes) -> None:
    """List the first `count` rows of a (rows, units) matrix, without the many zeros that ReLU and dropout make."""
    counts, rows, values = slopes
    for unit in range(len(counts)):
        listed = np.uint64(0)
        for row in range(count):
            value = matrix[row, unit]
            rows[unit, listed], values[unit, listed] = row, value
            listed += np.uint64(value != 0)
        counts[unit], values[unit, listed] = listed, 0


@inlined
def gradient_of(inputs: Floats, run: int, counts: Ints, rows: Ints, values: Floats, unit: int) -> Any:
    """Return one vector of a unit's row of slopesᵀ @ inputs."""
    even = odd = zeros()
    for pair in range((np.int64(counts[unit]) + 1) >> 1):
        at = np.uint64(2 * pair)
        even = even + load(inputs, (run, rows[unit, at], 0)) * values[unit, at]
        odd = odd + load(inputs, (run, rows[unit, at + np.uint64(1)], 0)) * values[unit, at + np.uint64(1)]
    return even + odd
