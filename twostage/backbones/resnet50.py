"""ResNet-50 (He et al. 2016) with the stride on the 3×3 convolution, for timm's weights."""

from typing import Any

from twostage.backbones.backbone import Backbone, Pooling
from twostage.backbones.layers import convolved, keras, pooled
from twostage.backbones.lesion import LesionPooling

_STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))


def _relu(x: Any) -> Any:
    return keras.layers.ReLU()(x)


def _block(x: Any, name: str, filters: int, stride: int) -> Any:
    y = _relu(convolved(x, f"{name}.conv1", f"{name}.bn1", filters))
    y = _relu(convolved(y, f"{name}.conv2", f"{name}.bn2", filters, 3, stride))
    y = convolved(y, f"{name}.conv3", f"{name}.bn3", 4 * filters)
    if x.shape != y.shape:
        x = convolved(x, f"{name}.downsample.0", f"{name}.downsample.1", 4 * filters, 1, stride)
    return _relu(keras.layers.Add()([x, y]))


def network(x: Any, backbone: Backbone, over_lesion: LesionPooling) -> list[Any]:
    """Return the pooled last stage, or every stage with `Pooling.LAYERS`.

    With `Pooling.LESION`, return the statistics of three stages. The fourth adds nothing to them.
    """
    x = _relu(convolved(x, "conv1", "bn1", 64, 7, 2))
    x = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
    ends = []
    for stage, (filters, blocks, stride) in enumerate(_STAGES, 1):
        for block in range(blocks):
            x = _block(x, f"layer{stage}.{block}", filters, 1 if block else stride)
        ends.append(x)
    if backbone.pooling is Pooling.LESION:
        return [part for end in ends[:3] for part in over_lesion(end)]
    return [pooled(end) for end in (ends if backbone.pooling is Pooling.LAYERS else ends[-1:])]
