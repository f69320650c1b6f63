"""Loading a user's .keras file as a network from pixels to one vector of features."""

import re
from pathlib import Path
from typing import Any

from twostage.backbones.layers import keras
from twostage.backbones.own.files import side_of
from twostage.errors import TwostageError

_UNSCALED_APPLICATIONS = r"mobilenet(v2)?_\d|(resnet|densenet|vgg)\d+(v2)?$|xception$|inception_|nasnet"
"""The names of the `keras.applications` that leave the scaling of pixels to their caller."""


def _loaded(path: Path) -> tuple[Any, list[Any], list[Any]]:
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
        return model, model.inputs, model.outputs
    except Exception as error:  # Keras raises many kinds of error on a file that it cannot rebuild.
        cause = str(error).strip().partition("\n")[0][:200]
        raise TwostageError(
            f"cannot load {path}: {cause} It must be a Functional or Sequential model of built-in layers, since no "
            "code of its own is run. Convert any other to .tflite."
        ) from error


def _require_scaling(model: Any, path: Path) -> None:
    """Refuse one of Keras's applications that would be given raw pixels, since its features would be poor."""
    steps = model.layers if isinstance(model, keras.Sequential) else model.operations
    first = next((step for step in steps if not isinstance(step, keras.layers.InputLayer)), None)
    starts_unscaled = isinstance(first, keras.layers.Conv2D | keras.layers.ZeroPadding2D)
    if isinstance(first, keras.Sequential | keras.Function):
        _require_scaling(first, path)
    elif starts_unscaled and re.match(_UNSCALED_APPLICATIONS, model.name, re.IGNORECASE):
        raise TwostageError(
            f"{path} holds {model.name} of keras.applications without its `preprocess_input`, and it would be given "
            "pixels from 0 to 255. Save keras.Model(x, base(preprocess_input(x))), where x is a keras.Input."
        )


def keras_network(path: Path, dtype: str) -> Any:
    """Return the model from (N, side, side, 3) pixels of 0 to 255 to float32 features, as a mean over any positions."""
    model, inputs, outputs = _loaded(path)
    side = side_of(path, [source.shape for source in inputs], len(outputs))
    _require_scaling(model, path)
    pixels = keras.Input((side, side, 3), dtype=dtype, name="pixels")
    given = keras.ops.cast(pixels, inputs[0].dtype)
    features = keras.ops.cast(keras.tree.flatten(model(given))[0], "float32")
    if features.ndim > 2:
        features = keras.ops.mean(features, axis=list(range(1, features.ndim - 1)))
    return keras.Model(pixels, features, name="backbone")
