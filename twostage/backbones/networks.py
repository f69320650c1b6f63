"""An embedder as a Keras model from RGB pixels to features, with its real weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from twostage._runtime.arrays import Floats
from twostage.backbones.layers import keras
from twostage.backbones.presets import SIZE, preset_named
from twostage.backbones.weights import weights_file
from twostage.errors import TwostageError
from twostage.formats.embedder import Embedder

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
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


def _pretrained(network: Any, module: Any, file: Path) -> dict[str, Floats]:
    """Return the published weights under the names of `named_variables`."""
    state = load_file(file)
    if hasattr(module, "adapt"):
        module.adapt(state)
    return {
        f"{layer.name}.{name}": _from_torch(layer, name, state[f"{layer.name}.{_TORCH_NAMES.get(name, name)}"])
        for layer in network.layers
        for name in (variable.name for variable in layer.weights)
    }


def build_network(embedder: Embedder, policy: str = "float32", dtype: str = "uint8") -> Any:
    """Return the model from (N, 224, 224, 3) pixels of 0 to 255 to (N, width) float32 features."""
    preset = preset_named(embedder.backbone)
    module = import_module(f"{__package__}.{preset.module}")
    with precision(policy):
        pixels = keras.Input((SIZE, SIZE, 3), dtype=dtype, name="pixels")
        # A row of pixels at a time: broadcasting over three channels is too short a loop for a CPU to vectorise.
        scale, offset = (np.tile(values, SIZE).tolist() for values in (1 / 255 / _DEVIATION, -_MEAN / _DEVIATION))
        x = keras.layers.Rescaling(scale, offset, dtype="float32")(keras.layers.Reshape((SIZE, -1))(pixels))
        parts = module.network(keras.layers.Reshape((SIZE, SIZE, 3))(x), preset.depths)
        features = keras.layers.Concatenate(dtype="float32")(parts) if len(parts) > 1 else parts[0]
        network = keras.Model(pixels, features, name="backbone")
    weights = embedder.tuned or _pretrained(network, module, weights_file(preset))
    for name, variable in named_variables(network).items():
        if np.shape(weights.get(name, ())) != tuple(variable.shape):
            raise TwostageError(f"the weights of {embedder} are damaged: {name} is missing or has the wrong shape.")
        variable.assign(weights[name].astype(np.float32))
    return network
