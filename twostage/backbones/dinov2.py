"""DINOv2 ViT-S/14 and ViT-B/14 (Oquab et al. 2023), for the weights that transformers uses."""

from functools import partial
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.backbones.backbone import Backbone, Pooling
from twostage.backbones.layers import BLANK, keras
from twostage.backbones.lesion import LesionPooling

_PATCH, _HEAD_WIDTH, _BLOCKS = 14, 64, 12
_WIDTHS = {"facebook/dinov2-small": 384, "facebook/dinov2-base": 768}
_DEPTHS = (2, 5, 8, 11)

layers, ops = keras.layers, keras.ops
_Dense = partial(layers.Dense, kernel_initializer=BLANK)


def _attention(x: Any, name: str) -> Any:
    _, tokens, width = x.shape

    def heads(part: str, axes: tuple[int, ...]) -> Any:
        projected = _Dense(width, name=f"{name}.attention.{part}")(x)
        return layers.Permute(axes)(layers.Reshape((tokens, width // _HEAD_WIDTH, _HEAD_WIDTH))(projected))

    shares = layers.Softmax()(ops.matmul(heads("query", (2, 1, 3)), heads("key", (2, 3, 1))))
    mixed = layers.Permute((2, 1, 3))(ops.matmul(shares, heads("value", (2, 1, 3))))
    return _Dense(width, name=f"{name}.output.dense")(layers.Reshape((tokens, width))(mixed))


def _block(x: Any, name: str) -> Any:
    y = _attention(layers.LayerNormalization(epsilon=1e-6, name=f"{name}.norm1")(x), f"{name}.attention")
    x = layers.Add(dtype="float32")([x, y])
    y = layers.LayerNormalization(epsilon=1e-6, name=f"{name}.norm2")(x)
    y = _Dense(4 * x.shape[-1], "gelu", name=f"{name}.mlp.fc1")(y)
    y = _Dense(x.shape[-1], name=f"{name}.mlp.fc2")(y)
    return layers.Add(dtype="float32")([x, y])


def network(x: Any, backbone: Backbone, over_lesion: LesionPooling) -> list[Any]:
    """Return the last class token or, for the other poolings, the class token and pooled patches after four blocks."""
    grid, width, pooling = x.shape[1] // _PATCH, _WIDTHS[backbone.weights.repository], backbone.pooling
    if spare := x.shape[1] % _PATCH:  # Fine-tuning's smaller images are no whole number of patches.
        x = layers.Cropping2D(((spare // 2, spare - spare // 2),) * 2)(x)
    x = layers.Permute((1, 3, 2, 4))(layers.Reshape((grid, _PATCH, grid, _PATCH * 3))(x))
    x = layers.ZeroPadding1D((1, 0))(layers.Reshape((grid**2, _PATCH * _PATCH * 3))(x))
    # The class token is a blank patch. It and the positions are the bias, so built-in layers hold every weight.
    x = layers.EinsumDense(
        "btp,pc->btc", (1 + grid**2, width), bias_axes="tc", kernel_initializer=BLANK, name="tokens"
    )(x)
    norm, features = layers.LayerNormalization(epsilon=1e-6, name="layernorm", dtype="float32"), []
    for block in range(_BLOCKS):
        x = _block(x, f"encoder.layer.{block}")
        if pooling is not Pooling.LAST and block in _DEPTHS:
            tokens = norm(x)
            patches = over_lesion(tokens[:, 1:]) if pooling is Pooling.LESION else [ops.mean(tokens[:, 1:], axis=1)]
            features += [tokens[:, 0], *patches]
    return features or [norm(x)[:, 0]]


def _bicubic(size: int, new: int) -> Floats:
    """Return the matrix of PyTorch's bicubic interpolation: Keys's kernel with a = −0.75, edges repeated."""
    places = (np.arange(new) + 0.5) * size / new - 0.5
    taps = np.floor(places)[:, None] + np.arange(-1, 3)
    gap = np.abs(places[:, None] - taps)
    weights = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4))
    return np.einsum("nt,nts->ns", weights, np.eye(size)[taps.clip(0, size - 1).astype(int)])


def adapt(state: dict[str, Floats], size: int) -> None:
    """Fold the published weights into those of the layers above, for images of the given size."""
    positions = state["embeddings.position_embeddings"][0]
    side, width = round((len(positions) - 1) ** 0.5), positions.shape[1]
    resize = _bicubic(side, size // _PATCH)
    grid = np.einsum("ia,jb,abc->ijc", resize, resize, positions[1:].reshape(side, side, -1), optimize=True)
    patches = grid.reshape(-1, width) + state["embeddings.patch_embeddings.projection.bias"]
    state["tokens.bias"] = np.vstack([positions[0] + state["embeddings.cls_token"][0], patches])
    state["tokens.weight"] = (
        state["embeddings.patch_embeddings.projection.weight"].transpose(0, 2, 3, 1).reshape(width, -1)
    )
    for block in range(_BLOCKS):
        name = f"encoder.layer.{block}"
        for layer, factor in (
            ("attention.attention.query", np.full(width, _HEAD_WIDTH**-0.5)),
            ("attention.output.dense", state[f"{name}.layer_scale1.lambda1"]),
            ("mlp.fc2", state[f"{name}.layer_scale2.lambda1"]),
        ):
            state[f"{name}.{layer}.weight"] = state[f"{name}.{layer}.weight"] * factor[:, None]
            state[f"{name}.{layer}.bias"] = state[f"{name}.{layer}.bias"] * factor
