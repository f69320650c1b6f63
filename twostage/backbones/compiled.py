"""The compiled engine: XLA on a fixed batch of uint8 pixels, under TensorFlow or JAX."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Images, Pixels
from twostage.backbones.batches import full_batches
from twostage.backbones.layers import keras
from twostage.backbones.runtime import muted


def placed(*, on_cpu: bool) -> AbstractContextManager[Any]:
    """Keep this thread's work off the GPU, or leave it where the backend puts it, which is on any card that it sees."""
    return keras.device("cpu:0") if on_cpu else nullcontext()


def _compile(network: Any, xla: bool) -> Callable[[Pixels], Any]:
    if keras.backend.backend() == "jax":
        import jax

        variables = network.trainable_variables, network.non_trainable_variables
        call = jax.jit(lambda state, pixels: network.stateless_call(*state, pixels, training=False)[0])
        return lambda pixels: call([[variable.value for variable in part] for part in variables], pixels)
    import tensorflow as tf

    return tf.function(lambda pixels: network(pixels, training=False), jit_compile=xla, autograph=False)


class Compiled:
    """Turns pixels into features. Threads may share it."""

    def __init__(self, network: Any, batch: int, *, xla: bool = True, on_cpu: bool = False) -> None:
        self._call = _compile(network, xla)
        self._batch, self._on_cpu, self._turn = batch, on_cpu, threading.Lock()
        with muted():
            self(np.zeros((1, *network.input_shape[1:]), np.uint8))

    def __call__(self, pixels: Images) -> Floats:
        pending = []
        for batch in full_batches(pixels, self._batch):
            with self._turn, placed(on_cpu=self._on_cpu):
                pending.append(self._call(batch))
        return np.concatenate([np.asarray(features) for features in pending])[: len(pixels)]
