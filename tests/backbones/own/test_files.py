"""A user's .keras and .tflite files as backbones, against what the networks themselves give."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import twostage
from twostage.backbones.layers import keras

SIDE = 56


def network(*last, shape=(SIDE, SIDE, 3), seed=0):
    start = keras.initializers.GlorotUniform(seed)
    layers = [keras.layers.Rescaling(1 / 127.5, -1), keras.layers.Conv2D(12, 5, 3, kernel_initializer=start)]
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.ReLU(), *last])


def saved(model, name):
    model.save(name)
    return Path(name)


def converted(model, name, *, channels_first=False, integers=None):
    import tensorflow as tf

    state = [variable.numpy() for variable in model.trainable_variables]
    shape, first, last = ((1, 3, SIDE, SIDE), 1, 3) if channels_first else ((1, SIDE, SIDE, 3), 3, 3)

    @tf.function(autograph=False)
    def traced(pixels):
        output = model.stateless_call(state, [], keras.ops.moveaxis(pixels, first, last))[0]
        return keras.ops.moveaxis(output, last, first)

    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced.get_concrete_function(tf.TensorSpec(shape))])
    if integers:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        noise = np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)
        converter.representative_dataset = lambda: ([image] for image in (noise, 0 * noise, 0 * noise + 255))
        converter.inference_input_type = converter.inference_output_type = getattr(tf, integers)
    Path(name).write_bytes(converter.convert())
    return Path(name)


@pytest.fixture(scope="module")
def files(lesions):
    return sorted(lesions[0].iterdir())[:4]


@pytest.fixture(scope="module")
def pixels(files):
    return np.stack([Image.open(path).resize((SIDE, SIDE), Image.BICUBIC) for path in files])


@pytest.fixture(scope="module")
def expected(pixels):
    return np.asarray(network()(pixels.astype(np.float32))).mean(axis=(1, 2))


def test_a_keras_file_works_in_every_command(lesions, files, pixels, expected):
    path = saved(network(keras.layers.GlobalAveragePooling2D()), "lab.keras")
    cache = twostage.embed(lesions[0], labels=lesions[1], backbone=path, views=2)
    np.testing.assert_allclose(cache.view_features[:4, 0], expected, atol=0.01)
    model = twostage.train(cache)
    probabilities = twostage.predict(model, files).probabilities
    np.testing.assert_allclose(probabilities, twostage.predict(model, cache).probabilities[:4], atol=1e-4)
    assert twostage.explain(model, files[0]).maps.any()
    exported = twostage.export(model, "whole.keras")
    np.testing.assert_allclose(keras.saving.load_model(exported)(pixels)[0], probabilities, atol=0.05)
    assert bytes(path.resolve()) not in exported.read_bytes()
    with pytest.raises(twostage.TwostageError, match=r"name the \.model file"):
        twostage.embed(files, backbone=exported, output="again.h5")
    with pytest.raises(twostage.TwostageError, match="must be a preset"):
        twostage.finetune(lesions[0], labels=lesions[1], backbone=path)


def test_a_feature_map_is_averaged(files, expected):
    cache = twostage.embed(files, backbone=saved(network(), "map.keras"), engine="compiled")
    np.testing.assert_allclose(cache.features, expected, atol=0.01)


def test_a_network_that_litert_cannot_run_is_compiled(files, pixels, capsys):
    features = network()
    model = keras.Model(features.inputs[0], keras.ops.erf(features.outputs[0]))
    cache = twostage.embed(files, backbone=saved(model, "erf.keras"))
    np.testing.assert_allclose(cache.features, np.mean(model(pixels.astype(np.float32)), axis=(1, 2)), atol=0.01)
    assert "LiteRT cannot run" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [{}, {"channels_first": True}, {"integers": "uint8"}, {"integers": "int8"}], ids=str)
def test_a_tflite_file_gives_the_features_of_its_network(kind, files, expected):
    cache = twostage.embed(files, backbone=converted(network(), "lab.tflite", **kind))
    np.testing.assert_allclose(cache.features, expected, atol=0.02)


def test_a_file_is_known_by_its_digest_and_not_by_its_place(lesions, files, monkeypatch, capsys):
    path = converted(network(), "lab.tflite")
    model = twostage.train(twostage.embed(lesions[0], labels=lesions[1], backbone=path, output="all.h5"))
    before = twostage.predict(model, files).probabilities
    with pytest.raises(twostage.TwostageError, match="cannot be exported"):
        twostage.export(model, "whole.tflite")

    Path("moved").mkdir()
    shutil.move(path, "moved")
    with pytest.raises(twostage.TwostageError, match=r"no longer at .*TWOSTAGE_WEIGHTS"):
        twostage.predict(model, files)
    converted(network(seed=1), path)
    with pytest.raises(twostage.TwostageError, match="has changed"):
        twostage.predict(model, files)
    with pytest.raises(twostage.TwostageError, match="holds features from"):
        twostage.embed(lesions[0], labels=lesions[1], backbone=path, output="all.h5")

    renamed = shutil.copy("moved/lab.tflite", "renamed.tflite")
    capsys.readouterr()
    cache = twostage.embed(lesions[0], labels=lesions[1], backbone=renamed, output="all.h5")
    assert "Embedded 0 images" in capsys.readouterr().err and cache.embedder.origin.location.endswith(renamed)
    np.testing.assert_allclose(twostage.predict(model, cache).probabilities[:4], before, atol=1e-5)
    monkeypatch.setenv("TWOSTAGE_WEIGHTS", "moved")
    np.testing.assert_array_equal(twostage.predict(model, files).probabilities, before)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: network(keras.layers.Flatten(), keras.layers.Dense(3, "softmax")), "class probabilities"),
        (lambda: network(shape=(SIDE, 40, 3)), "square RGB"),
        (lambda: network(shape=(SIDE, SIDE, 1)), "square RGB"),
        (lambda: network(keras.layers.Lambda(lambda x: (Path("ran").touch(), x)[1])), "no code of its own"),
        (lambda: keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None), "preprocess_input"),
    ],
    ids=["a classifier", "oblong", "grey", "code", "unscaled"],
)
def test_a_network_that_would_give_no_true_features_is_refused(model, cause, files):
    path = saved(model(), "lab.keras")
    Path("ran").unlink(missing_ok=True)
    with pytest.raises(twostage.ArgumentError, match=cause):
        twostage.embed(files, backbone=path)
    assert not Path("ran").exists() and not Path("cache").exists()


@pytest.mark.parametrize("name", ["lab.keras", "lab.tflite"])
def test_a_missing_or_damaged_file_is_named(name, files):
    with pytest.raises(twostage.ArgumentError, match=f"cannot read {name}"):
        twostage.embed(files, backbone=name)
    Path(name).write_bytes(b"not a network" * 9)
    with pytest.raises(twostage.ArgumentError, match=name):
        twostage.embed(files, backbone=name)
