"""A backbone as a Keras model from RGB pixels to features, with its real weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from twostage._runtime.arrays import Floats
from twostage.backbones.backbone import Backbone
from twostage.backbones.layers import keras
from twostage.backbones.lesion import LesionPooling
from twostage.backbones.own.keras_files import keras_network
from twostage.backbones.weights import weights_file
from twostage.errors import TwostageError

_TORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


@contextmanager
def precision(policy: str) -> Iterator[None]:
    """Make layers under a dtype policy, and leave the caller's own as it was."""
    kept = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(kept)


def named_variables(network: Any) -> dict[str, Any]:
    """Return a network's variables under names that are the same in every process."""
    return {f"{layer.name}.{variable.name}": variable for layer in network.layers for variable in layer.weights}


def _from_torch(layer: Any, name: str, values: Floats) -> Floats:
    if name != "kernel":
        return values
    if values.ndim == 2:
        return values.T
    return values.transpose((2, 3, 0, 1) if isinstance(layer, keras.layers.DepthwiseConv2D) else (2, 3, 1, 0))


def _pretrained(network: Any, module: Any, backbone: Backbone) -> dict[str, Floats]:
    """Return the published weights under the names of `named_variables`."""
    state = load_file(weights_file(backbone))
    if hasattr(module, "adapt"):
        module.adapt(state, backbone.preprocessing.size)
    return {
        f"{layer.name}.{name}": _from_torch(layer, name, state[f"{layer.name}.{_TORCH_NAMES.get(name, name)}"])
        for layer in network.layers
        for name in (variable.name for variable in layer.weights)
    }


def build_network(backbone: Backbone, policy: str = "float32", dtype: str = "uint8") -> Any:
    """Return the model from (N, size, size, 3) pixels of 0 to 255 to (N, width) float32 features."""
    if backbone.origin:
        return keras_network(weights_file(backbone), dtype)
    module = import_module(f"{__package__}.{backbone.architecture}")
    size = backbone.preprocessing.size
    mean, deviation = np.array(backbone.preprocessing.mean), np.array(backbone.preprocessing.deviation)
    with precision(policy):
        pixels = keras.Input(backbone.input_shape, dtype=dtype, name="pixels")
        # Scale a whole row of pixels at a time, since a loop over three channels is too short to vectorise.
        scale, offset = (np.tile(values, size).tolist() for values in (1 / 255 / deviation, -mean / deviation))
        x = keras.layers.Rescaling(scale, offset, dtype="float32")(keras.layers.Reshape((size, -1))(pixels))
        parts = module.network(keras.layers.Reshape(backbone.input_shape)(x), backbone, LesionPooling(pixels))
        features = keras.layers.Concatenate(dtype="float32")(parts) if len(parts) > 1 else parts[0]
        network = keras.Model(pixels, features, name="backbone")
    weights = backbone.weights.tuned or _pretrained(network, module, backbone)
    for name, variable in named_variables(network).items():
        if np.shape(weights.get(name, ())) != tuple(variable.shape):
            raise TwostageError(
                f"the weights of {backbone.name} are damaged: {name} is missing or has the wrong shape."
            )
        variable.assign(weights[name].astype(np.float32))
    return network
