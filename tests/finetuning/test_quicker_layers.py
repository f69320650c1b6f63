import numpy as np


def test_they_train_as_those_of_keras_do():
    from twostage.finetuning.quicker_layers import keras, use_quicker_layers

    random, ends = np.random.default_rng(0), []
    images, targets = random.normal(3, 2, (2, 4, 3, 3, 5)).astype(np.float32)
    for fused in (False, True):
        start = keras.initializers.GlorotUniform(0)
        dense = keras.layers.Dense(5, "gelu", kernel_initializer=start)
        network = keras.Sequential([keras.Input((3, 3, 5)), dense, keras.layers.BatchNormalization(momentum=0.7)])
        if fused:
            use_quicker_layers(network)
            assert dense.activation is not keras.activations.gelu
        network.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
        losses = [network.train_on_batch(images, targets) for _ in range(5)]
        ends.append([losses, network(images), *network.get_weights()])
    for plain, fused in zip(*ends, strict=True):
        np.testing.assert_allclose(fused, plain, rtol=1e-4, atol=1e-5)
