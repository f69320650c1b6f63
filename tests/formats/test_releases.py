"""Files as each released format was first written, from ten drawn images. They are never made again."""

import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import twostage
from twostage.data.synthetic import draw_lesions
from twostage.formats import hdf5, results
from twostage.formats.cache import read_cache, write_cache


@pytest.fixture(params=range(1, max(hdf5.FORMAT_VERSION, results.FORMAT_VERSION) + 1))
def released(request):
    return Path(__file__).with_name(str(request.param))


def arrays(path):
    with h5py.File(path) as file:
        file.visit((names := []).append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def test_a_released_cache_opens_whole(released):
    write_cache(replace(read_cache(released / "cache.h5"), path=Path("again.h5")))
    before, after = arrays(released / "cache.h5"), arrays("again.h5")
    np.testing.assert_equal({name: after[name] for name in before}, before)


def test_a_released_model_predicts_as_it_did(released):
    then = np.loadtxt(released / "predicted.csv", str, delimiter=",", skiprows=1)
    now = twostage.predict(released / "head.model", released / "cache.h5")
    assert now.predicted.tolist() == then[:, 1].tolist()
    np.testing.assert_allclose(now.probabilities, then[:, 2:].astype(float), atol=1e-5)


def test_a_released_card_shows_the_calibration_error_of_its_probabilities(released):
    metrics = twostage.info(released / "head.model")["metrics"]
    assert metrics["ece"] == metrics["calibrated_ece"]


def test_released_results_open_whole_and_still_name_their_cache(released):
    stored = json.loads((released / "results.json").read_text())
    assert twostage.read_results(released).data == stored
    model = twostage.train(released / "cache.h5", from_report=released, folds=2)
    assert model.card["technique"] == stored["best"]
    assert model.card["training_data"]["cache_digest"] == stored["cache_digest"]


def test_new_features_can_be_mixed_with_released_ones(released):
    images, _ = draw_lesions(Path("drawn"), 0, {"even": 6, "ragged": 4})
    old, new = read_cache(released / "cache.h5"), twostage.embed(images, backbone=released / "cache.h5")
    assert new.embedder == old.embedder
    cosines = (old.features * new.features).sum(1) / np.linalg.norm([old.features, new.features], axis=2).prod(0)
    assert cosines.min() > 0.999
