"""Writing Keras models as .tflite and .keras files. It runs as a process of its own: see `litert.in_converter`."""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.files import replacing
from twostage.backbones.backbone import Backbone
from twostage.backbones.layers import keras
from twostage.backbones.litert import interpreter_of
from twostage.backbones.networks import build_network
from twostage.data.views import views
from twostage.errors import TwostageError
from twostage.formats.model import Layer, Model

_TOLERANCE = 2e-3


def _write_litert(network: Any, path: Path) -> None:
    """Convert for one image at a time, and keep the result only if it agrees with Keras."""
    import tensorflow as tf

    # With the weights passed in as constants, the graph holds no variables for the converter to freeze.
    state = [[v.numpy() for v in part] for part in (network.trainable_variables, network.non_trainable_variables)]

    @tf.function(autograph=False)
    def traced(pixels: Any) -> Any:
        with tf.name_scope("twostage"):  # `export` knows its own files by this name.
            return network.stateless_call(*state, pixels, training=False)[0]

    shape = (1, *network.input_shape[1:])
    function = traced.get_concrete_function(tf.TensorSpec(shape, tf.uint8, name="pixels"))
    content = tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()
    blocks = np.arange(shape[1]) // 16
    pixels = np.random.default_rng(0).integers(64, 192, shape, np.uint8)[:, blocks][:, :, blocks]
    with replacing(path) as draft:
        draft.write_bytes(content)
        interpreter = interpreter_of(draft)
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
        interpreter.invoke()
        for output, expected in zip(interpreter.get_output_details(), tf.nest.flatten(function(pixels)), strict=True):
            error = np.linalg.norm(interpreter.get_tensor(output["index"]) - expected) / np.linalg.norm(expected)
            if not error < _TOLERANCE:
                raise TwostageError(f"the converted network differs from Keras's by {error:.1e}, so it was not kept.")


def convert_network(backbone: Backbone, path: Path) -> None:
    """Write the network that the CPU engine runs."""
    _write_litert(build_network(backbone), path)


def _dense(inputs: Any, weights: Layer) -> Any:
    layer = keras.layers.Dense(len(weights.bias))
    outputs = layer(inputs)
    layer.set_weights(list(weights))
    return outputs


def export_model(model: Model, backbone: Backbone, path: Path) -> None:
    """Write one graph from pixels to `probabilities` and `decision`, of built-in layers and operations alone."""
    ops, count = keras.ops, model.embedder.views
    pixels = keras.Input(backbone.input_shape, dtype="uint8", name="pixels")
    images = ops.reshape(ops.stack(views(ops.cast(pixels, "float32"), count, ops), 1), (-1, *backbone.input_shape))
    features = build_network(backbone, dtype="float32")(images)
    outputs = model.in_float32().trace(ops.reshape(features, (-1, count, backbone.width)), ops, _dense)
    named = [keras.layers.Identity(name=name)(getattr(outputs, name)) for name in ("probabilities", "decision")]
    network = keras.Model(pixels, named, name="twostage")
    if path.suffix == ".tflite":
        _write_litert(network, path)
    else:
        with replacing(path) as draft:
            network.save(draft)


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*pickle.load(sys.stdin.buffer))
    except TwostageError as error:
        print(f"\n{error}", file=sys.stderr)
        sys.exit(2)
