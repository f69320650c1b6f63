"""Writing Keras models as .tflite and .keras files. It runs as a process of its own: see `litert.in_converter`."""

import pickle
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.files import replacing
from twostage.backbones.backbone import Backbone
from twostage.backbones.layers import keras
from twostage.backbones.litert import interpreter_of
from twostage.backbones.litert_editing import in_eight_bits, with_eight_bit_weights, with_signature
from twostage.backbones.networks import build_network
from twostage.data.images import THUMBNAIL
from twostage.data.views import views
from twostage.errors import TwostageError
from twostage.formats.embedder import INT8
from twostage.formats.familiarity import contrast
from twostage.formats.model import Layer, Model

_TOLERANCE = 2e-3
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CLASSIFY = "classify"
_OUTPUTS = "probabilities", "decision", "unfamiliar"
_PLAIN_OUTPUTS = 2
"""Programs unpack exactly two outputs from an exported file, so only `classify` gives the third."""


def _write_litert(network: Any, backbone: Backbone, path: Path, *, is_export: bool = False) -> None:
    """Convert for one image at a time, at the backbone's precision. In float32 the result must agree with Keras."""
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
    interpreter = interpreter_of(content)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
    interpreter.invoke()
    from_keras = tf.nest.flatten(function(pixels))[:_PLAIN_OUTPUTS]
    for output, expected in zip(interpreter.get_output_details(), from_keras, strict=False):
        error = np.linalg.norm(interpreter.get_tensor(output["index"]) - expected) / np.linalg.norm(expected)
        if not error < _TOLERANCE:
            raise ArithmeticError(f"the converted network differs from Keras's by {error:.1e}, so it was not kept.")
    if backbone.precision == INT8:
        content = with_eight_bit_weights(content, backbone.eight_bit_layers)
    path.write_bytes(with_signature(content, _CLASSIFY, _OUTPUTS, _PLAIN_OUTPUTS) if is_export else content)


def convert_network(backbone: Backbone, path: Path) -> None:
    """Write the network that the CPU engine runs."""
    with replacing(path) as draft:
        _write_litert(build_network(backbone), backbone, draft)


def _dense(inputs: Any, weights: Layer) -> Any:
    layer = keras.layers.Dense(len(weights.bias))
    outputs = layer(inputs)
    layer.set_weights(list(weights))
    return outputs


def _named(outputs: Any) -> list[Any]:
    return [keras.layers.Identity(name=name)(output) for name, output in zip(_OUTPUTS, outputs, strict=False)]


def _thumbnails(pixels: Any) -> Any:
    """Return about the grey thumbnails that twostage makes when it decodes an image."""
    small = keras.ops.average_pool(keras.ops.cast(pixels, "float32"), max(pixels.shape[1] // THUMBNAIL[0], 1))
    return keras.ops.sum(small * _LUMA, axis=-1)


def _round_weights(network: Any, layers: str) -> None:
    """Give a network the values of its eight-bit weights. Keras then nearly repeats what the head was trained on."""
    for layer in network.layers:
        if isinstance(layer, keras.layers.Conv2D | keras.layers.Dense) and re.match(layers, layer.name):
            kernel = layer.kernel.numpy()
            steps, scales = in_eight_bits(kernel.reshape(-1, kernel.shape[-1]).T)
            layer.kernel.assign((steps.T * scales).reshape(kernel.shape))


def _classifier(model: Model, backbone: Backbone) -> Any:
    """Return one graph from pixels to all the outputs, of built-in layers and operations alone."""
    ops, count = keras.ops, model.embedder.views
    pixels = keras.Input(backbone.input_shape, dtype="uint8", name="pixels")
    images = ops.reshape(ops.stack(views(ops.cast(pixels, "float32"), count, ops), 1), (-1, *backbone.input_shape))
    network = build_network(backbone, dtype="float32")
    if backbone.precision == INT8:
        _round_weights(network, backbone.eight_bit_layers)
    features = ops.reshape(network(images), (-1, count, backbone.width))
    outputs = model.in_float32().trace(features, ops, _dense)
    unfamiliar = model.trace_unfamiliar(features, ops)
    if model.familiarity:
        unfamiliar = ops.logical_or(unfamiliar, contrast(_thumbnails(pixels), ops) < model.familiarity.least_contrast)
    return keras.Model(pixels, _named([outputs.probabilities, outputs.decision, unfamiliar]), name=_CLASSIFY)


def export_model(model: Model, backbone: Backbone, path: Path, attached: Mapping[str, str]) -> None:
    """Write the model, with text files attached. A .keras file is a zip archive, and a .tflite file may end in one."""
    classifier = _classifier(model, backbone)
    with replacing(path) as draft:
        if path.suffix == ".tflite":
            _write_litert(classifier, backbone, draft, is_export=True)
        else:
            pixels = keras.Input(backbone.input_shape, dtype="uint8", name="pixels")
            keras.Model(pixels, _named(classifier(pixels)[:_PLAIN_OUTPUTS]), name="twostage").save(draft)
        with zipfile.ZipFile(draft, "a") as archive:
            for name, text in attached.items():
                archive.writestr(name, text)


def main() -> None:
    """Run the function that the command line names, on the pickled arguments that stdin holds."""
    try:
        globals()[sys.argv[1]](*pickle.load(sys.stdin.buffer))
    except TwostageError as error:
        print(f"\n{error}", file=sys.stderr)
        sys.exit(2)
