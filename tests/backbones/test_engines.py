"""Every preset against the features that timm and transformers give for the same drawn pixels."""

import hashlib
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import twostage
from twostage.backbones.backbone import Pooling, Preprocessing
from twostage.backbones.engines import Engine
from twostage.backbones.presets import PRESETS
from twostage.backbones.runtime import gpu

FOLDER = Path(__file__).with_name("reference")
REFERENCE = dict(np.load(FOLDER / "features.npz"))
LESION = [name for name, preset in PRESETS.items() if preset.pooling is Pooling.LESION and "base" not in name]
PLAIN = [name for name, preset in PRESETS.items() if preset.pooling is Pooling.LAST]
SOME = [*PLAIN, "mobilenetv2-lesion"]


def cosines(ours, theirs):
    return (ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


@pytest.fixture(scope="module")
def pixels():
    drawn = runpy.run_path(str(FOLDER / "pixels.py"))["drawn_pixels"]()
    assert hashlib.sha256(drawn.tobytes()).hexdigest() == REFERENCE["pixels_sha256"]
    return drawn


@pytest.mark.parametrize(("name", "engine"), [*product(SOME, ["litert"]), *product(PRESETS, ["compiled"])])
def test_reference_pixels_give_the_reference_features(name, engine, pixels):
    ours = Engine(PRESETS[name].embedder(1), engine, len(pixels), 1).start()[0](pixels)
    half = engine == "compiled" and gpu()
    assert ours.shape == (len(pixels), PRESETS[name].width)
    assert cosines(ours, REFERENCE[name]).min() >= (0.999 if half else 0.9999)
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), np.linalg.norm(REFERENCE[name], axis=1), rtol=0.01)


@pytest.mark.parametrize("name", LESION)
def test_eight_bits_keep_the_reference_features(name, pixels):
    ours = Engine(replace(PRESETS[name], precision="int8").embedder(1), "litert", len(pixels), 1).start()[0](pixels)
    assert 0.99 < cosines(ours, REFERENCE[name]).min() < 1 - 1e-6


@pytest.mark.parametrize("name", SOME)
def test_half_precision_keeps_the_reference_features(name, pixels):
    from twostage.backbones.compiled import Compiled
    from twostage.backbones.networks import build_network

    ours = Compiled(build_network(PRESETS[name], "mixed_float16"), 2)(pixels[:2])
    assert cosines(ours, REFERENCE[name][:2]).min() >= 0.999


@pytest.mark.parametrize("name", PLAIN)
def test_full_size_files_give_the_features_of_a_full_decode(name, real):
    files = sorted((real / "fullsize").glob("*.jpg"))
    decoded = [np.asarray(Image.open(path).convert("RGB").resize((224, 224), Image.BICUBIC)) for path in files]
    expected = Engine(PRESETS[name].embedder(1), "litert", len(files), 1).start()[0](decoded)
    assert cosines(twostage.embed(files, backbone=name, precision="float32").features, expected).min() >= 0.99


def test_the_compiled_engine_agrees_with_litert(lesions):
    files = sorted(lesions[0].iterdir())[:11]
    compiled, converted = (
        twostage.embed(files, engine=engine, precision="float32", output=f"{engine}.h5")
        for engine in ("compiled", "litert")
    )
    assert cosines(compiled.features, converted.features).min() >= 0.999


def test_a_new_row_with_its_own_size_and_scaling_works_in_every_command(lesions, monkeypatch):
    own = Preprocessing(size=96, mean=(0.5, 0.5, 0.5), deviation=(0.5, 0.5, 0.5))
    monkeypatch.setitem(PRESETS, "small", replace(PRESETS["mobilenetv2"], name="small", preprocessing=own))
    cache = twostage.embed(lesions[0], labels=lesions[1], backbone="small", precision="float32")
    usual = twostage.embed(lesions[0], backbone="mobilenetv2", output="usual.h5")
    assert "96x96, mean (0.5" in cache.embedder.preprocessing and cosines(cache.features, usual.features).max() < 0.99
    model, first = twostage.train(cache, epochs=1), sorted(lesions[0].iterdir())[0]
    expected = twostage.predict(model, cache).probabilities[:1]
    np.testing.assert_allclose(twostage.predict(model, first).probabilities, expected, atol=1e-4)

    from twostage.backbones.layers import keras

    exported = keras.saving.load_model(twostage.export(model, "small.keras"))
    image = np.asarray(Image.open(first).resize((96, 96), Image.BICUBIC))[None]
    np.testing.assert_allclose(exported(image)[0], expected, atol=0.01)
    tuned = twostage.finetune(lesions[0], labels=lesions[1], backbone="small", run="original", epochs=1)
    assert twostage.info(tuned.folder / "original.model")["embedder"]["preprocessing"] == str(own)


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
def test_jax_gives_the_reference_features(pixels, tmp_path):
    np.save(tmp_path / "pixels.npy", pixels[:2])
    script = f"""
import numpy as np
from twostage.backbones.compiled import Compiled
from twostage.backbones.networks import build_network
from twostage.backbones.presets import PRESETS
for name in {LESION}:
    np.save(name, Compiled(build_network(PRESETS[name]), 2)(np.load("pixels.npy")))
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=os.environ | {"KERAS_BACKEND": "jax"})
    for name in LESION:
        assert cosines(np.load(tmp_path / f"{name}.npy"), REFERENCE[name][:2]).min() >= 0.9999
