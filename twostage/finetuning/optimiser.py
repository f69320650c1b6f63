"""Adam with a rate for each depth and each filter."""

from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.backbones.layers import keras

_USUAL_WEIGHT = 0.02
_LEAST_SHARE = 0.1


def filter_sizes(layer: Any, kernel: Floats) -> Floats:
    """Return the root mean square of each filter's weights, as a multiple of a usual weight's.

    Adam moves every weight equally far, and the presets' filters differ in size a hundredfold.
    """
    axes = (0, 1) if isinstance(layer, keras.layers.DepthwiseConv2D) else tuple(range(kernel.ndim - 1))
    sizes = np.sqrt(np.mean(np.square(kernel), axes, keepdims=True))
    return np.asarray(np.maximum(sizes, _LEAST_SHARE * np.median(sizes)) / _USUAL_WEIGHT, np.float32)


class ScaledAdam(keras.optimizers.Adam):
    """Multiplies the learning rate by `factors`, which has one for each variable that the optimiser is built with."""

    def __init__(self, rate: Any, factors: list[Floats], weight_decay: float | None) -> None:
        super().__init__(rate, weight_decay=weight_decay)
        self._factors = factors

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient, variable, learning_rate * self._factors[self._get_variable_index(variable)])
