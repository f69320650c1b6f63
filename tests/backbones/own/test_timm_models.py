"""timm models as backbones, against timm's own loading and preprocessing."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import twostage

timm = pytest.importorskip("timm", reason="the `timm` extra is not installed")
torch = pytest.importorskip("torch")


def timm_features(model, files):
    config = timm.data.resolve_model_data_config(model)
    images = np.stack([Image.open(path).resize(config["input_size"][1:], Image.BICUBIC) for path in files])
    scaled = torch.tensor((images / 255 - config["mean"]) / config["std"]).float().permute(0, 3, 1, 2)
    with torch.inference_mode():
        return model.eval().forward_head(model.forward_features(scaled), pre_logits=True).numpy()


def assert_near(ours, theirs):
    assert np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def files(lesions):
    return sorted(lesions[0].iterdir())[:3]


@pytest.fixture
def lab():
    """A small transformer in the folder `lab`, with its own size, scaling and arguments."""
    arguments = {"img_size": 64, "depth": 2, "init_values": 0.5}
    scaling = {"mean": (0.7, 0.5, 0.5), "std": (0.1, 0.2, 0.3), "input_size": (3, 64, 64)}
    model = timm.create_model("vit_tiny_patch16_224", pretrained_cfg_overlay=scaling, num_classes=7, **arguments)
    timm.models.save_for_hf(model, "lab", model_args=arguments, safe_serialization="both")
    return model


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("hf-hub:timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("convnext_tiny.fb_in22k", "convnext_tiny.fb_in22k"),
    ],
)
def test_a_published_model_gives_timms_own_features(name, published, files):
    cache = twostage.embed(files, backbone=f"timm:{name}")
    assert_near(cache.features, timm_features(timm.create_model(published, pretrained=True), files))
    assert len(cache.embedder.weights) == 64 and "@" in cache.embedder.origin.location


def test_a_model_in_a_folder_works_in_every_command(lab, lesions, files):
    threads = torch.get_num_threads()
    cache = twostage.embed(lesions[0], labels=lesions[1], backbone="timm:lab", views=4)
    assert "64x64, mean (0.7" in cache.embedder.preprocessing and torch.get_num_threads() == threads
    assert_near(cache.view_features[:3, 0], timm_features(lab, files))
    model = twostage.train(cache)
    expected = twostage.predict(model, cache).probabilities[:3]
    np.testing.assert_allclose(twostage.predict(model, files).probabilities, expected, atol=1e-5)
    assert twostage.explain(model, files[0]).maps.any()
    with pytest.raises(twostage.TwostageError, match="only in PyTorch"):
        twostage.export(model, "whole.keras")


def test_a_pytorch_file_gives_its_tensors_and_runs_no_code(lab, files):
    expected = twostage.embed(files, backbone="timm:lab").features
    Path("lab/model.safetensors").unlink()
    np.testing.assert_array_equal(twostage.embed(files, backbone="timm:./lab", output="b.h5").features, expected)

    class Code:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    Path("lab/pytorch_model.bin").write_bytes(pickle.dumps(Code(), 2))
    with pytest.raises(twostage.ArgumentError, match=r"pytorch_model\.bin"):
        twostage.embed(files, backbone="timm:lab", output="c.h5")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_args": {"img_size": 64, "depth": 3, "init_values": 0.5}}, "Missing key"),
        ({"model_args": {"img_size": 64, "depth": 2}}, "Unexpected key"),
        ({"architecture": "our_own_net"}, "no architecture"),
        ({"pretrained_cfg": {}}, "not a timm config"),
    ],
)
def test_weights_that_do_not_fill_the_model_are_refused(change, cause, lab, files):
    config = Path("lab/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(twostage.ArgumentError, match=cause):
        twostage.embed(files, backbone="timm:lab")


@pytest.mark.parametrize("name", ["", "resnet19", "resnet18.nothing", "./absent"])
def test_an_unknown_name_is_refused(name, files):
    with pytest.raises(twostage.ArgumentError, match=r"no weights called|must be a folder"):
        twostage.embed(files, backbone=f"timm:{name}")
