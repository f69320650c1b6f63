"""The table of backbones. Adding one is a row here and a module with a `network` function."""

from dataclasses import dataclass, replace

from twostage.errors import TwostageError

SIZE = 224


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A network and the weights that go with it."""

    name: str
    module: str
    """The module of this package whose `network` builds it."""
    repository: str
    revision: str
    sha256: str
    width: int
    depths: bool = False
    """Whether features are pooled at several depths, not only at the end."""


_MOBILENETV2 = Preset(
    name="mobilenetv2",
    module="mobilenetv2",
    repository="timm/mobilenetv2_100.ra_in1k",
    revision="5afa12513b048c79b9147a5d210e9bdc50035481",
    sha256="55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
    width=1280,
)
_RESNET50 = Preset(
    name="resnet50",
    module="resnet50",
    repository="timm/resnet50.tv_in1k",
    revision="78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    sha256="5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    width=2048,
)
_DINOV2 = Preset(
    name="dinov2-small",
    module="dinov2",
    repository="facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    width=384,
)
PRESETS = {
    preset.name: preset
    for preset in (
        _MOBILENETV2,
        _RESNET50,
        _DINOV2,
        replace(_MOBILENETV2, name="mobilenetv2-layers", width=1992, depths=True),
        replace(_RESNET50, name="resnet50-layers", width=3840, depths=True),
        replace(_DINOV2, name="dinov2-small-layers", width=3072, depths=True),
    )
}


def preset_named(name: str) -> Preset:
    """Return the preset of that name, in any letter case."""
    if name.strip().lower() not in PRESETS:
        raise TwostageError(f'"{name}" is neither a backbone nor a model file. Choose from {", ".join(PRESETS)}.')
    return PRESETS[name.strip().lower()]
