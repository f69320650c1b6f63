"""A .keras or .tflite file as a backbone."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Floats, Pixels
from twostage.backbones.backbone import Backbone, Preprocessing
from twostage.backbones.litert import LiteRT
from twostage.backbones.presets import own_backbone
from twostage.backbones.weights import file_digest
from twostage.errors import TwostageError
from twostage.formats.embedder import Origin

Loaded = tuple[Callable[[Pixels], Floats], int]
"""A function from pixels to features, and the side of its images."""


def side_of(path: object, inputs: Sequence[Sequence[int | None]], outputs: int) -> int:
    """Return the side of the images that a network takes, from the shapes of its inputs, with the channels last."""
    if len(inputs) != 1 or outputs != 1:
        raise TwostageError(
            f"{path} has {len(inputs)} inputs and {outputs} outputs, and a backbone has one of each. "
            "If `twostage export` wrote it, name the .model file instead."
        )
    if len(shape := inputs[0]) != 4 or shape[1] != shape[2] or shape[3] != 3:
        raise TwostageError(f"{path} takes inputs of shape {tuple(shape)}, and a backbone takes square RGB images.")
    return shape[1] or Preprocessing().size


def _from_litert(path: Path) -> Loaded:
    network = LiteRT(path)
    shapes = [source["shape"].tolist() for source in network.inputs]
    channels_last = [[s[0], *s[2:], 3] if len(s) == 4 and s[1] == 3 else s for s in shapes]
    if (side := side_of(path, channels_last, len(network.outputs))) == 1:
        raise TwostageError(f"{path} does not say how large its images are. Convert it with a fixed input size.")
    return network, side


def _from_keras(path: Path) -> Loaded:
    from twostage.backbones.compiled import placed
    from twostage.backbones.own.keras_files import keras_network

    # This is only a trial, and the engine is what handles a card that fails.
    with placed(on_cpu=True):
        network = keras_network(path, "uint8")

    def run(pixels: Pixels) -> Floats:
        with placed(on_cpu=True):
            return np.asarray(network(pixels))

    return run, network.input_shape[1]


def file_backbone(path: Path) -> Backbone:
    """Return the record of a network that takes RGB pixels from 0 to 255 and gives features."""
    kind = path.suffix.lower()[1:]
    try:
        digest = file_digest(path)
    except OSError as error:
        raise TwostageError(f"cannot read {path}: {error.strerror}.") from error
    network, side = _from_keras(path) if kind == "keras" else _from_litert(path)
    features = network(np.random.default_rng(0).integers(0, 256, (2, side, side, 3), np.uint8))
    if features.shape[1] == 1 or (features.min() >= 0 and np.allclose(features.sum(axis=1), 1, atol=0.01)):
        raise TwostageError(f"{path} gives class probabilities, not features. Save it without its last layer.")
    origin = Origin(kind=kind, location=str(path.resolve()), size=side)
    return own_backbone(path.name, origin, digest, features.shape[1])
