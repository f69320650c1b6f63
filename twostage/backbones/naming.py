"""What `--backbone` can name: a preset, a timm model, a network's file, or a cache or model of ours."""

from dataclasses import replace
from pathlib import Path

from twostage._runtime.files import StrPath
from twostage.backbones.presets import PRESETS, backbone_of
from twostage.errors import TwostageError, blaming
from twostage.formats.embedder import INT8, Embedder, read_embedder
from twostage.formats.hdf5 import kind_of

_TIMM = "timm:"


@blaming("backbone")
def embedder_named(backbone: StrPath) -> Embedder:
    """Return the embedder at the lowest precision that keeps its accuracy, or at that of the cache or model named.

    It has one view, or a cache's views.
    """
    path = Path(backbone)
    name = path.as_posix().strip()
    if name.lower().startswith(_TIMM):
        from twostage.backbones.own.timm_models import timm_backbone

        return timm_backbone(name[len(_TIMM) :].strip()).embedder(1)
    if path.suffix.lower() in (".keras", ".tflite"):
        from twostage.backbones.own.files import file_backbone

        return file_backbone(path).embedder(1)
    if path.is_file():
        backbone_of(embedder := read_embedder(path), path)
        return embedder if kind_of(path) == "cache" else replace(embedder, views=1)
    if not (preset := PRESETS.get(name.lower())):
        raise TwostageError(
            f'"{backbone}" is neither a backbone nor a model file. Choose from {", ".join(PRESETS)}, '
            "or give timm:NAME, a .keras file or a .tflite file."
        )
    return (replace(preset, precision=INT8) if preset.eight_bit_layers else preset).embedder(1)
