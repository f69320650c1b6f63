"""Train a tiny network for a few steps in each precision, under whichever backend is set. Prints JSON."""

import json
from dataclasses import replace

import numpy as np

from twostage.backbones.backbone import Preprocessing
from twostage.backbones.faults import BFLOAT16, FLOAT16, FLOAT32, Settings
from twostage.backbones.layers import convolved, keras, pooled
from twostage.backbones.networks import precision
from twostage.backbones.presets import PRESETS
from twostage.finetuning import trainer
from twostage.finetuning.augmentation import draw
from twostage.finetuning.recipes import BACKBONE_RECIPES
from twostage.heads.losses import focal
from twostage.heads.scaling import Scaler

SIDE, WIDTH, STEPS = 16, 8, 20
BACKBONE = replace(PRESETS["mobilenetv2"], width=WIDTH, preprocessing=Preprocessing(size=SIDE))


def tiny(backbone, policy, dtype):
    with precision(policy):
        x = pixels = keras.Input(backbone.input_shape, dtype=dtype)
        for name in ("blocks.0", "blocks.6"):
            x = keras.layers.ReLU()(convolved(x / 255 if x is pixels else x, f"{name}.conv", f"{name}.bn", WIDTH, 3))
        network = keras.Model(pixels, pooled(x))
    random = np.random.default_rng(0)
    for kernel in (variable for variable in network.weights if variable.name == "kernel"):
        kernel.assign(random.normal(0, 0.2, kernel.shape).astype(np.float32))
    return network


def train(policy, xla):
    labels = np.arange(16, dtype=np.int32) % 2
    pixels = np.random.default_rng(0).integers(128, size=(16, SIDE, SIDE, 3), dtype=np.uint8)
    pixels[labels == 1, ..., 0] += 100
    recipe = replace(BACKBONE_RECIPES["tuned"], lr=0.03, dropout=0.0, batch_size=16)
    scaler = Scaler(np.zeros(WIDTH, np.float32), np.ones(WIDTH, np.float32))
    one = trainer.Trainer(BACKBONE, focal(np.array([8, 8])), recipe, STEPS, 0, Settings(16, policy, xla), scaler, SIDE)
    before, batch = one.tuned(), ((pixels, *draw(np.zeros(16, int), SIDE, None)), labels)
    losses = [one.train((batch for _ in range(1)), 1, lambda: None)["loss"] for _ in range(STEPS)]
    scale = getattr(one.network.optimizer, "dynamic_scale", None)
    return {
        "losses": losses,
        "moved": sorted({name.rpartition(".")[0] for name, now in one.tuned().items() if (now != before[name]).any()}),
        "computes in": one.backbone.get_layer("blocks.6.conv").compute_dtype,
        "loss scale": scale is not None and float(scale.numpy()),
        "overflowed": one.has_overflowed(),
        "backend": keras.backend.backend(),
    }


if __name__ == "__main__":
    trainer.build_network = tiny
    runs = {policy: train(policy, True) for policy in (FLOAT32, FLOAT16, BFLOAT16)}
    if keras.backend.backend() == "tensorflow":
        runs["without XLA"] = train(BFLOAT16, False)
    print(json.dumps(runs))
