"""Between the `mlp` head's layers and the packed arrays that it trains."""

import math

import numpy as np

from twostage._runtime.arrays import Floats, Mask
from twostage.formats.model import Layer, Layers
from twostage.heads.dense_kernels import pack, packed_zeros, unpack
from twostage.heads.mlp_kernels import State


def _state_of(arrays: list[Floats]) -> State:
    """Return the state whose kernels and biases are the given (3, rows, columns) arrays."""
    packed = [packed_zeros(*plain.shape) for plain in arrays]
    for plain, into in zip(arrays, packed, strict=True):
        for copy in range(3):
            pack(plain[copy], into[copy])
    _, units, width = arrays[0].shape
    return State._make([*packed, (width, units, arrays[2].shape[1]), np.zeros(units, bool)])


def _unpacked(state: State, copy: int) -> list[Floats]:
    """Return the kernels' and biases' values for copy 0, and their moments for 1 and 2."""
    width, units, outputs = state.sizes
    shapes = (units, width), (1, units), (outputs, units), (1, outputs)
    return [unpack(packed[copy], *shape) for packed, shape in zip(state[:4], shapes, strict=True)]


def initial_state(width: int, hidden: int, classes: int, random: np.random.Generator) -> State:
    """Return Keras's starting point: Glorot-uniform kernels, zero biases and zero moments."""
    arrays = []
    for inputs, units in ((width, hidden), (hidden, 1 if classes == 2 else classes)):
        kernel = np.zeros((3, units, inputs), np.float32)
        kernel[0] = random.uniform(-1, 1, (units, inputs)) * math.sqrt(6 / (inputs + units))
        arrays += [kernel, np.zeros((3, 1, units), np.float32)]
    return _state_of(arrays)


def layers_of(state: State, *others: State) -> Layers:
    """Return a copy of the current weights, followed by the hidden units of the `others`."""
    kernels, biases, output_kernels, output_biases = zip(*(_unpacked(one, 0) for one in (state, *others)), strict=True)
    hidden = Layer(np.vstack(kernels).T.copy(), np.hstack(biases)[0])
    return hidden, Layer(np.hstack(output_kernels).T.copy(), output_biases[0][0].copy())


def with_units(state: State, kept: Mask) -> State:
    """Return a copy with only some of the hidden units."""
    kernel, bias, output_kernel, output_bias = map(np.stack, zip(*(_unpacked(state, c) for c in range(3)), strict=True))
    return _state_of([kernel[:, kept], bias[..., kept], output_kernel[..., kept], output_bias])
