"""Writing Keras models as .tflite and .keras files. It runs as a process of its own: see `litert.in_converter`."""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.files import replacing
from twostage.backbones.layers import keras
from twostage.backbones.litert import interpreter_of
from twostage.backbones.networks import build_network
from twostage.backbones.presets import SIZE
from twostage.errors import TwostageError
from twostage.formats.embedder import Embedder
from twostage.formats.model import Layer, Model

_TOLERANCE = 2e-3


def _write_litert(network: Any, path: Path) -> None:
    """Convert for one image at a time, and keep the result only if it agrees with Keras."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    traced = tf.function(lambda pixels: network(pixels, training=False), autograph=False)
    function = traced.get_concrete_function(tf.TensorSpec((1, SIZE, SIZE, 3), tf.uint8, name="pixels"))
    content = tf.lite.TFLiteConverter.from_concrete_functions([convert_variables_to_constants_v2(function)]).convert()
    pixels = (
        np.random.default_rng(0).integers(64, 192, (1, 14, 14, 3), np.uint8).repeat(SIZE // 14, 1).repeat(SIZE // 14, 2)
    )
    with replacing(path) as draft:
        draft.write_bytes(content)
        interpreter = interpreter_of(draft)
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
        interpreter.invoke()
        for output, expected in zip(interpreter.get_output_details(), tf.nest.flatten(function(pixels)), strict=True):
            error = np.linalg.norm(interpreter.get_tensor(output["index"]) - expected) / np.linalg.norm(expected)
            if not error < _TOLERANCE:
                raise TwostageError(f"the converted network differs from Keras's by {error:.1e}, so it was not kept.")


def convert_network(embedder: Embedder, path: Path) -> None:
    """Write the network that the CPU engine runs."""
    _write_litert(build_network(embedder), path)


def _dense(inputs: Any, weights: Layer) -> Any:
    layer = keras.layers.Dense(len(weights.bias))
    outputs = layer(inputs)
    layer.set_weights(list(weights))
    return outputs


def export_model(model: Model, path: Path) -> None:
    """Write one graph from pixels to `probabilities` and `decision`, of built-in layers and operations alone."""
    ops, views = keras.ops, model.embedder.views
    pixels = keras.Input((SIZE, SIZE, 3), dtype="uint8", name="pixels")
    images = [ops.cast(pixels, "float32")]
    if views > 1:
        images.append(ops.transpose(images[0], (0, 2, 1, 3)))
        for axis in (1, 2):
            images += [ops.flip(image, axis) for image in images]
    features = build_network(model.embedder, dtype="float32")(ops.reshape(ops.stack(images, 1), (-1, SIZE, SIZE, 3)))
    outputs = model.in_float32().trace(ops.reshape(features, (-1, views, model.embedder.width)), ops, _dense)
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
