"""MobileNetV2 (Sandler et al. 2018), for timm's weights."""

from typing import Any

from twostage.backbones.backbone import Backbone, Pooling
from twostage.backbones.layers import convolved, keras, pooled
from twostage.backbones.lesion import LesionPooling

_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


def _relu6(x: Any) -> Any:
    return keras.layers.ReLU(6.0)(x)


def _block(x: Any, name: str, filters: int, stride: int) -> Any:
    y = _relu6(convolved(x, f"{name}.conv_pw", f"{name}.bn1", 6 * x.shape[-1]))
    y = _relu6(convolved(y, f"{name}.conv_dw", f"{name}.bn2", None, 3, stride))
    y = convolved(y, f"{name}.conv_pwl", f"{name}.bn3", filters)
    return keras.layers.Add()([x, y]) if x.shape == y.shape else y


def network(x: Any, backbone: Backbone, over_lesion: LesionPooling) -> list[Any]:
    """Return the pooled last layer. With `Pooling.LAYERS`, the pooled end of each stage comes before it.

    With `Pooling.LESION`, return the statistics of each stage but the first. The last layer adds nothing to them.
    """
    x = _relu6(convolved(x, "conv_stem", "bn1", 32, 3, 2))
    x = _relu6(convolved(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", None, 3))
    ends = [x := convolved(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2", _STAGES[0][0])]
    for stage, (filters, blocks, stride) in enumerate(_STAGES[1:], 1):
        for block in range(blocks):
            x = _block(x, f"blocks.{stage}.{block}", filters, 1 if block else stride)
        ends.append(x)
    if backbone.pooling is Pooling.LESION:
        return [part for end in ends[1:] for part in over_lesion(end)]
    ends.append(_relu6(convolved(x, "conv_head", "bn2", 1280)))
    return [pooled(end) for end in (ends if backbone.pooling is Pooling.LAYERS else ends[-1:])]
