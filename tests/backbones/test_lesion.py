"""Where the weights fall, on drawn lesions whose outline is known."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from twostage.backbones.layers import keras
from twostage.backbones.lesion import LesionPooling, position_weights
from twostage.data.views import VIEWS

statistics = runpy.run_path(str(Path(__file__).with_name("reference") / "pooling.py"))["statistics"]
ROWS, COLUMNS = np.indices((224, 224))


def disc(centre, radius):
    return np.hypot(ROWS - centre[0], COLUMNS - centre[1]) < radius


def drawn(lesion, colour=(110, 70, 50), skin=(220, 170, 150)):
    grain = np.random.default_rng(0).integers(-6, 7, (224, 224, 3))
    return (np.where(lesion[..., None], colour, skin) + grain).astype(np.uint8)


def weights_of(image):
    return keras.ops.convert_to_numpy(position_weights(image[None].copy()))[0]


def share(weights, mask):
    return (weights * mask.reshape(32, 7, 32, 7).mean(axis=(1, 3))).sum() / weights.sum()


@pytest.mark.parametrize("centre", [(112, 112), (60, 150), (175, 60)])
@pytest.mark.parametrize(
    "colours",
    [{}, {"colour": (12, 10, 10)}, {"colour": (40, 28, 22), "skin": (110, 75, 55)}],
    ids=["brown", "black", "dark skin"],
)
def test_a_lesion_of_a_tenth_of_the_image_gets_most_of_the_weight(centre, colours):
    lesion = disc(centre, 40)
    assert lesion.mean() < 0.11 and share(weights_of(drawn(lesion, **colours))[0], lesion) > 0.5


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("frame", [~disc((112, 112), 95), np.abs(ROWS - 112) > 80], ids=["round", "bars"])
def test_a_frame_gets_no_weight(frame, colour):
    image = drawn(lesion := disc((100, 120), 40))
    image[frame] = colour
    weights = weights_of(image)
    assert share(weights[0], lesion) > 0.7 and max(share(own, frame) for own in weights) < 0.005


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_image_has_weights(level):
    assert (weights_of(np.full((224, 224, 3), level, np.uint8)) > 0).all()


def test_the_weights_turn_and_flip_with_the_image():
    image = drawn(disc((70, 140), 45) | disc((100, 90), 20))
    image[:30, :90] = 0
    weights = np.moveaxis(weights_of(image), 0, -1)
    for view in VIEWS:
        np.testing.assert_allclose(np.moveaxis(weights_of(view.of(image)), 0, -1), view.of(weights), atol=1e-4)


@pytest.mark.parametrize("side", [7, 16, 56])
def test_the_statistics_are_those_of_the_description(side):
    image, feature_map = drawn(disc((90, 130), 50)), np.random.default_rng(side).normal(3, 1, (side, side, 5))
    image[~disc((112, 112), 120)] = 0
    ours = LesionPooling(image[None])(feature_map[None])
    np.testing.assert_allclose(np.concatenate(ours), statistics(image, feature_map), atol=1e-4)
