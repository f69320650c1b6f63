import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_half_precision_and_xla_train_as_float32_does(backend):
    if not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    command = [sys.executable, Path(__file__).with_name("tiny_steps.py")]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"KERAS_BACKEND": backend})
    assert done.returncode == 0, done.stderr
    runs = json.loads(done.stdout.splitlines()[-1])
    exact = runs["float32"]["losses"]
    assert exact[-1] < exact[0] / 5
    for run in runs.values():
        np.testing.assert_allclose(run["losses"], exact, atol=exact[0] / 20)
        assert (run["moved"], run["overflowed"]) == (["blocks.6.bn", "blocks.6.conv"], False)
        assert run["backend"] == backend
    assert [run["computes in"] for run in runs.values()][:3] == ["float32", "float16", "bfloat16"]
    assert runs["mixed_float16"]["loss scale"] > 1 and not runs["mixed_bfloat16"]["loss scale"]


def test_each_filter_moves_in_proportion_to_its_size():
    from twostage.finetuning.optimiser import ScaledAdam, filter_sizes, keras

    start = np.tile(np.float32([0.02, 0.1]), (5, 1))
    kernel = keras.Variable(start)
    ScaledAdam(0.001, [filter_sizes(None, start)], None).apply([np.ones_like(start)], [kernel])
    np.testing.assert_allclose(start - kernel.numpy(), np.tile([0.001, 0.005], (5, 1)), rtol=1e-3)


def test_dinov2_sees_the_same_in_small_images_and_takes_what_it_learnt_to_full_ones(lesions):
    from twostage.backbones.faults import FLOAT32, Settings
    from twostage.backbones.presets import PRESETS
    from twostage.data.images import read_image
    from twostage.finetuning.recipes import BACKBONE_RECIPES, SMALL_SIZE
    from twostage.finetuning.trainer import Trainer
    from twostage.heads.losses import cross_entropy
    from twostage.heads.scaling import Scaler

    backbone = PRESETS["dinov2-small-lesion"]
    how = backbone, cross_entropy(np.ones(2)), BACKBONE_RECIPES["tuned"], 10, 0, Settings(1, FLOAT32, False)
    scaler = Scaler(np.zeros(backbone.width, np.float32), np.ones(backbone.width, np.float32))
    small, full = (Trainer(*how, scaler, size) for size in (SMALL_SIZE, 224))
    pixels = [read_image(str(min(lesions[0].iterdir())), 224).pixels]
    assert np.corrcoef(small.features.embed(pixels)[0], full.features.embed(pixels)[0])[0, 1] > 0.85
    before = full.tuned()
    full.restore([values + 1 for values in small.state(finished=True)])
    moved = {".".join(name.split(".")[:3]) for name, now in full.tuned().items() if (now != before[name]).any()}
    assert moved == {"layernorm.gamma", "layernorm.beta", *(f"encoder.layer.{block}" for block in range(8, 12))}
