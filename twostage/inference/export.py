"""Writing a model as one file that runs without twostage."""

import json
from pathlib import Path
from typing import Any

from twostage._runtime.files import locked
from twostage._runtime.messages import log
from twostage._runtime.outputs import require_replaceable
from twostage.backbones.litert import in_converter
from twostage.backbones.presets import backbone_of
from twostage.errors import ArgumentError, TwostageError
from twostage.formats.model import Model, describe_model
from twostage.inference.unfamiliar import CANNOT_FLAG

SUFFIXES = (".keras", ".tflite")
_CANNOT_EXPORT = {"timm": "runs only in PyTorch", "tflite": "is converted already, so no head can be joined to it"}


def _require_export(path: Path) -> None:
    """Refuse to replace a network that twostage did not export. Both formats keep our network's name as plain text."""
    if b"twostage" not in path.read_bytes():
        raise TwostageError(f"{path} was not exported by twostage.")


def _card(model: Model, input_shape: tuple[int, int, int]) -> dict[str, Any]:
    """Return the card to hand over. It names no file of the machine that trained the model."""
    card = describe_model(model)
    del card["path"]
    card["embedder"].pop("origin", None)
    card["training_data"] = {
        name: value for name, value in card["training_data"].items() if name not in ("source", "cache_location")
    }
    return card | {
        "use": "For research. It is not a medical device.",
        "input": f"uint8 RGB pixels of shape {input_shape}: the whole image, upright, resized bicubically",
        "outputs": {
            "probabilities": "calibrated, in the order of `classes`",
            "decision": "the largest is the predicted class",
            "unfamiliar": "true for an image unlike the training set; given by the signature or layer `classify`",
        },
    }


def export_model(model: Model, path: Path, *, overwrite: bool) -> None:
    """Write the model in the format that the suffix of `path` names."""
    if path.suffix not in SUFFIXES:
        raise ArgumentError(f"the output {path} must end in {' or '.join(SUFFIXES)}.", "output")
    backbone = backbone_of(model.embedder, model.path)
    if backbone.architecture in _CANNOT_EXPORT:
        raise TwostageError(
            f"{model.path} cannot be exported: its backbone, {backbone.name}, {_CANNOT_EXPORT[backbone.architecture]}. "
            "Hand over the model file, which `twostage predict` runs, or start from the network's .keras file."
        )
    if not model.familiarity:
        log.warning(CANNOT_FLAG)
    records = {"classes.json": model.classes, "card.json": _card(model, backbone.input_shape)}
    attached = {name: json.dumps(record, indent=1) for name, record in records.items()}
    with locked(path):
        require_replaceable(path, _require_export, overwrite=overwrite)
        in_converter("export_model", model, backbone, path, attached)
