"""From a backbone's name, or a fine-tuned model, to the record of the embedder."""

from dataclasses import replace
from pathlib import Path

from twostage._runtime.files import StrPath
from twostage.backbones.presets import SIZE, preset_named
from twostage.errors import TwostageError
from twostage.formats.embedder import IMPORTED, Embedder
from twostage.formats.model import read_model

PREPROCESSING = f"whole image, upright, bicubic to {SIZE}x{SIZE}, ImageNet mean and deviation"


def embedder_named(backbone: StrPath, views: int) -> Embedder:
    """Return the embedder of a preset or of a model file."""
    if views not in (1, 8):
        raise TwostageError(f"--views must be 1 or 8, not {views}.")
    if Path(backbone).is_file():
        return replace(runnable(read_model(Path(backbone)).embedder, backbone), views=views)
    preset = preset_named(str(backbone))
    return Embedder(
        backbone=preset.name, weights=preset.sha256, preprocessing=PREPROCESSING, views=views, width=preset.width
    )


def runnable(embedder: Embedder, model: object) -> Embedder:
    """Return a model's embedder, if it can be run on pixels."""
    if embedder.backbone == IMPORTED:
        raise TwostageError(f"{model} was trained on {embedder}, so it has no backbone. It can only predict a cache.")
    preset_named(embedder.backbone)
    return embedder
