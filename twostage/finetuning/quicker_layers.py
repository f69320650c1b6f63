"""Quicker forms of two layers, for TensorFlow on a CPU without XLA."""

from functools import partial
from typing import Any

from twostage.backbones.layers import keras


def _normalised(layer: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    """Batch normalisation in one operation.

    Keras uses a dozen. That is slower, and their three gradients are summed in whichever order the threads finish, so
    two runs would round differently.
    """
    import tensorflow as tf

    if not (training and layer.trainable):
        # TensorFlow folds this form into the convolution before it.
        moments = layer.moving_mean, layer.moving_variance
        return tf.compat.v1.nn.fused_batch_norm(
            inputs, layer.gamma, layer.beta, *moments, epsilon=layer.epsilon, is_training=False
        )[0]
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, layer.gamma, layer.beta, epsilon=layer.epsilon)
    # TensorFlow's variance has Bessel's correction, and Keras's has not.
    variance *= 1 - inputs.shape[-1] / tf.cast(tf.size(inputs), tf.float32)
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(moving * layer.momentum + value * (1 - layer.momentum))
    return outputs


def _gelu(x: Any) -> Any:
    """GELU through erf. TensorFlow's own uses erfc, which takes eight times as long in bfloat16."""
    return 0.5 * x * (1 + keras.ops.erf(x * 0.5**0.5))


def use_quicker_layers(network: Any) -> None:
    """Change how a network's layers compute, and not what they compute."""
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.call = partial(_normalised, layer)
        elif getattr(layer, "activation", None) is keras.activations.gelu:
            layer.activation = _gelu
