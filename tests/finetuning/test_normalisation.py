import numpy as np


def test_fused_normalisation_trains_as_keras_does():
    from twostage.finetuning.normalisation import fuse_normalisation, keras

    random, ends = np.random.default_rng(0), []
    images, targets = random.normal(3, 2, (2, 4, 3, 3, 5)).astype(np.float32)
    for fused in (False, True):
        start = keras.initializers.GlorotUniform(0)
        layers = keras.layers.Dense(5, kernel_initializer=start), keras.layers.BatchNormalization(momentum=0.7)
        network = keras.Sequential([keras.Input((3, 3, 5)), *layers])
        if fused:
            fuse_normalisation(network)
        network.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
        losses = [network.train_on_batch(images, targets) for _ in range(5)]
        ends.append([losses, network(images), *network.get_weights()])
    for plain, fused in zip(*ends, strict=True):
        np.testing.assert_allclose(fused, plain, rtol=1e-4, atol=1e-5)
