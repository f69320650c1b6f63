"""The compiled engine: XLA on a fixed batch of uint8 pixels, under TensorFlow or JAX."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from twostage.arrays import Floats, Pixels
from twostage.backbones.layers import keras
from twostage.backbones.networks import build_network
from twostage.backbones.presets import SIZE
from twostage.backbones.runtime import muted
from twostage.embedder import Embedder


def _compile(network: Any) -> Callable[[Pixels], Any]:
    if keras.backend.backend() == "jax":
        import jax

        state = [
            [v.value for v in variables] for variables in (network.trainable_variables, network.non_trainable_variables)
        ]
        call = jax.jit(lambda state, pixels: network.stateless_call(*state, pixels, training=False)[0])
        return lambda pixels: call(state, pixels)
    import tensorflow as tf

    return tf.function(lambda pixels: network(pixels, training=False), jit_compile=True)


class Compiled:
    """Turns pixels into features. Threads may share it."""

    def __init__(self, embedder: Embedder, *, half: bool, batch: int) -> None:
        self._call = _compile(build_network(embedder, "mixed_float16" if half else "float32"))
        self._batch, self._turn = batch, threading.Lock()
        with muted():
            self(np.zeros((1, SIZE, SIZE, 3), np.uint8))

    def __call__(self, pixels: Pixels) -> Floats:
        pending = []
        for start in range(0, len(pixels), self._batch):
            batch = pixels[start : start + self._batch]
            if len(batch) < self._batch:
                batch = np.concatenate([batch, np.zeros((self._batch - len(batch), *batch.shape[1:]), np.uint8)])
            with self._turn:
                pending.append(self._call(batch))
        return np.concatenate([np.asarray(features) for features in pending])[: len(pixels)]
