import numpy as np
import pytest

import twostage
from twostage.backbones.backbone import embedder_named
from twostage.backbones.engines import Engine
from twostage.backbones.presets import PRESETS
from twostage.backbones.runtime import gpu

REFERENCED = ["mobilenetv2", "resnet50", "dinov2-small"]


def cosines(ours, theirs):
    return (ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)


@pytest.fixture(scope="module")
def reference(shared):
    return np.load(shared / "reference/features.npz")


@pytest.mark.parametrize("engine", ["litert", "compiled"])
@pytest.mark.parametrize("backbone", REFERENCED)
def test_reference_pixels_give_the_reference_features(backbone, engine, reference):
    ours = Engine(embedder_named(backbone, 1), engine, 22, 1).start()[0](reference["pixels"])
    half = engine == "compiled" and gpu()
    assert cosines(ours, reference[backbone]).min() >= (0.999 if half else 0.9999)
    np.testing.assert_allclose(np.linalg.norm(ours, axis=1), np.linalg.norm(reference[backbone], axis=1), rtol=0.01)


@pytest.mark.parametrize("backbone", REFERENCED)
def test_half_precision_keeps_the_reference_features(backbone, reference):
    from twostage.backbones.compiled import Compiled
    from twostage.backbones.networks import build_network

    ours = Compiled(build_network(embedder_named(backbone, 1), "mixed_float16"), 2)(reference["pixels"][:2])
    assert cosines(ours, reference[backbone][:2]).min() >= 0.999


@pytest.mark.parametrize("backbone", REFERENCED)
def test_full_size_files_give_the_reference_features(backbone, shared, reference):
    cache = twostage.embed(shared / "data/fullsize", backbone=backbone)
    assert cache.dataset.ids.tolist() == reference["ids"].tolist()
    assert cosines(cache.features, reference[backbone]).min() >= 0.99


@pytest.mark.parametrize("name", [name for name, preset in PRESETS.items() if preset.depths])
def test_a_deeper_preset_has_its_width_and_holds_the_plain_features(name, reference):
    from twostage.backbones.networks import build_network

    ours, plain = (
        np.asarray(build_network(embedder_named(name, 1))(reference["pixels"][:2])),
        reference[name.removesuffix("-layers")][:2],
    )
    assert ours.shape == (2, PRESETS[name].width)
    width = plain.shape[1]
    assert cosines(ours[:, -2 * width : -width] if "dino" in name else ours[:, -width:], plain).min() >= 0.9999


def test_the_compiled_engine_agrees_with_litert(lesions, embedded):
    compiled = twostage.embed(sorted(lesions[0].iterdir())[:11], engine="compiled")
    assert cosines(compiled.features, embedded.features[:11]).min() >= 0.999
