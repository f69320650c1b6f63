"""Layers as PyTorch lays them out, named by the keys of their weights."""

from typing import Any

from twostage.backbones.runtime import load_keras

keras = load_keras()

BLANK = "zeros"
"""The initialiser of weights that are then loaded. JAX would compile a random one for each shape, taking seconds."""


def convolved(x: Any, conv: str, norm: str, filters: int | None, size: int = 1, stride: int = 1) -> Any:
    """Return a convolution with batch normalisation; without `filters`, a depthwise one."""
    # Keras's "same" pads a strided convolution on one side only. These weights were trained with both.
    if stride > 1 and size > 1:
        x = keras.layers.ZeroPadding2D(size // 2)(x)
    options = {"strides": stride, "padding": "valid" if stride > 1 else "same", "use_bias": False, "name": conv}
    if filters:
        layer = keras.layers.Conv2D(filters, size, kernel_initializer=BLANK, **options)
    else:
        layer = keras.layers.DepthwiseConv2D(size, depthwise_initializer=BLANK, **options)
    return keras.layers.BatchNormalization(epsilon=1e-5, momentum=0.9, name=norm)(layer(x))


def pooled(x: Any) -> Any:
    """Return the mean over the image, taken in float32."""
    return keras.layers.GlobalAveragePooling2D(dtype="float32")(x)
