"""Writing a model as one file that runs without twostage."""

from pathlib import Path

from twostage._runtime.files import locked
from twostage._runtime.outputs import require_replaceable
from twostage.backbones.litert import in_converter
from twostage.backbones.presets import backbone_of
from twostage.errors import ArgumentError, TwostageError
from twostage.formats.model import Model

SUFFIXES = (".keras", ".tflite")


def _require_export(path: Path) -> None:
    """Refuse to replace a network that twostage did not export. Both formats keep our network's name as plain text."""
    if b"twostage" not in path.read_bytes():
        raise TwostageError(f"{path} was not exported by twostage.")


def export_model(model: Model, path: Path, *, overwrite: bool) -> None:
    """Write the model in the format that the suffix of `path` names."""
    if path.suffix not in SUFFIXES:
        raise ArgumentError(f"the output {path} must end in {' or '.join(SUFFIXES)}.", "output")
    backbone = backbone_of(model.embedder, model.path)
    with locked(path):
        require_replaceable(path, _require_export, overwrite=overwrite)
        in_converter("export_model", model, backbone, path)
