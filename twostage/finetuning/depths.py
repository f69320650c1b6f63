"""What fine-tuning needs to know of each architecture: which layers train, and how deep they lie."""

import re
from typing import NamedTuple

from twostage.backbones.backbone import Backbone


class Depths(NamedTuple):
    """How the `tuned` recipe trains an architecture."""

    stages: tuple[str, ...]
    """Patterns for the starts of the names of the layers that train, from the earliest to the last."""
    in_words: str
    images_a_second: tuple[float, float]
    """On one core of a processor with bfloat16, and of an older one. They only set the default length of a run."""
    gains_from_bfloat16: bool = True
    rate_share: float = 1.0
    """Of the recipe's learning rate."""


_DEPTHS = {
    "mobilenetv2": Depths(
        (r"blocks\.3", r"blocks\.4", r"blocks\.5", r"blocks\.6|conv_head|bn2"),
        "last four stages",
        (50, 22),
        gains_from_bfloat16=False,
    ),
    "resnet50": Depths((r"layer3\.[0-2]", r"layer3\.[3-5]", "layer4"), "third stage and later", (20, 4)),
    "dinov2": Depths(
        (r"encoder\.layer\.8", r"encoder\.layer\.9", r"encoder\.layer\.10", r"encoder\.layer\.11|layernorm"),
        "last four blocks",
        (8, 3.7),
        rate_share=0.25,
    ),
}


def depths_of(backbone: Backbone) -> Depths:
    depths = _DEPTHS[backbone.architecture]
    if backbone.weights.local_name != "dinov2-base":
        return depths
    recent, older = depths.images_a_second
    return depths._replace(images_a_second=(recent / 3.5, older / 3.5))


def stages_above(layer: str, depths: Depths) -> int | None:
    """Return how many trained stages follow a layer's, or None if the layer stays frozen."""
    return next((at for at, stage in enumerate(reversed(depths.stages)) if re.match(stage, layer)), None)
