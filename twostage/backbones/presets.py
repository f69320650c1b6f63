"""The table of backbones. Adding one takes a row here and a module with a `network` function."""

from dataclasses import replace

from twostage.backbones.backbone import Backbone, Pooling, Preprocessing, Weights
from twostage.errors import TwostageError
from twostage.formats.embedder import IMPORTED, Embedder, Origin

_MOBILENETV2 = Backbone(
    name="mobilenetv2",
    architecture="mobilenetv2",
    weights=Weights(
        repository="timm/mobilenetv2_100.ra_in1k",
        revision="5afa12513b048c79b9147a5d210e9bdc50035481",
        sha256="55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
        local_name="mobilenetv2",
    ),
    width=1280,
    eight_bit_layers=r"blocks\.[3-6]|conv_head",
)
_RESNET50 = Backbone(
    name="resnet50",
    architecture="resnet50",
    weights=Weights(
        repository="timm/resnet50.tv_in1k",
        revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        sha256="5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
        local_name="resnet50",
    ),
    width=2048,
    eight_bit_layers=r"layer\d",
)
_DINOV2 = Backbone(
    name="dinov2-small",
    architecture="dinov2",
    weights=Weights(
        repository="facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        local_name="dinov2",
    ),
    width=384,
    eight_bit_layers="encoder",
)
_DINOV2_BASE = Weights(
    repository="facebook/dinov2-base",
    revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    local_name="dinov2-base",
)
PRESETS = {
    preset.name: preset
    for preset in (
        _MOBILENETV2,
        _RESNET50,
        _DINOV2,
        replace(_MOBILENETV2, name="mobilenetv2-layers", width=1992, pooling=Pooling.LAYERS),
        replace(_RESNET50, name="resnet50-layers", width=3840, pooling=Pooling.LAYERS),
        replace(_DINOV2, name="dinov2-small-layers", width=3072, pooling=Pooling.LAYERS),
        replace(_MOBILENETV2, name="mobilenetv2-lesion", width=2088, pooling=Pooling.LESION),
        replace(_RESNET50, name="resnet50-lesion", width=5376, pooling=Pooling.LESION),
        replace(_DINOV2, name="dinov2-small-lesion", width=6144, pooling=Pooling.LESION),
        replace(_DINOV2, name="dinov2-base-lesion", width=12288, pooling=Pooling.LESION, weights=_DINOV2_BASE),
    )
}
DEFAULT_BACKBONE = "mobilenetv2-lesion"


def own_backbone(name: str, origin: Origin, digest: str, width: int) -> Backbone:
    """Return the record of a user's own backbone."""
    mean, deviation = (tuple(origin.config.get(key, ())) for key in ("mean", "std"))
    return Backbone(
        name=name,
        architecture=origin.kind,
        weights=Weights(sha256=digest),
        width=width,
        preprocessing=Preprocessing(size=origin.size, mean=mean, deviation=deviation),
        origin=origin,
    )


def backbone_of(embedder: Embedder, owner: object = "the model") -> Backbone:
    """Return the backbone that makes an embedder's features. `owner` is the file to name if there is none."""
    if embedder.backbone == IMPORTED:
        raise TwostageError(f"{owner} was trained on {embedder}, so it has no backbone. It can only predict a cache.")
    if embedder.origin:
        return own_backbone(embedder.backbone, embedder.origin, embedder.weights, embedder.width)
    preset = PRESETS.get(embedder.backbone)
    if not preset or str(preset.preprocessing) != embedder.preprocessing:
        raise TwostageError(f"{owner} uses {embedder}, which this release cannot run. Upgrade twostage.")
    preset = replace(preset, precision=embedder.precision)
    if not embedder.tuned:
        return preset
    return replace(preset, weights=replace(preset.weights, sha256=embedder.weights, tuned=embedder.tuned))
