"""A picture counts once, however many copies of it there are."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import twostage
from twostage.evaluation.calibration import fit_calibration, fit_sensitivity
from twostage.evaluation.intervals import score
from twostage.formats.model import softmax
from twostage.formats.predictions import Predictions


def rounded(scores):
    return json.loads(json.dumps(scores), parse_float=lambda text: round(float(text), 9))


def untied(scores):
    """Leave out what hangs on a score's last bit, which a matrix product sets by the row's place in it."""
    kept = {name: value for name, value in scores.items() if name not in ("average_precision", "ece", "intervals")}
    return rounded(kept | {"intervals": [scores["intervals"][name] for name in ("accuracy", "mcc", "auc")]})


def with_copies(labels, label, seed=0):
    """Return every row once, and then up to nine more of each row of one class."""
    copies = np.random.default_rng(seed).integers(10, size=len(labels)) * (labels == label)
    return np.r_[np.arange(len(labels)), np.repeat(np.arange(len(labels)), copies)]


@pytest.fixture
def rows():
    labels = np.repeat([0, 1, 2], [120, 50, 30])
    logits = np.random.default_rng(0).normal(size=(200, 3)) + np.eye(3)[labels]
    return Predictions.ungrouped(labels, softmax(logits).astype(np.float32))


def test_copies_change_no_metric_or_interval(rows):
    copied = rows[with_copies(rows.labels, 2)]
    assert rounded(score(copied, tuple("abc"), None)) == rounded(score(rows, tuple("abc"), None))


def test_a_picture_counts_once_in_each_repeat(rows):
    twice = Predictions.pooled([rows[[0, 0, 1]], replace(rows[[0, 1]], repeat=np.ones(2, np.int16))])
    assert twice.weights.tolist() == [0.5, 0.5, 1, 1, 1]


def test_calling_every_copy_one_class_has_no_correlation(rows):
    same = np.tile(np.float32([0.6, 0.3, 0.1]), (200, 1))
    copied = replace(rows, scores=same, probabilities=same)[with_copies(rows.labels, 1)]
    scores = score(copied, tuple("abc"), None)
    assert scores["mcc"] == sum(scores["intervals"]["mcc"]) == 0


def test_copies_change_no_calibration_or_threshold(rows):
    def fitted(own):
        slope, shifts = fit_calibration(own.scores, own.labels, own.weights)
        return [slope, *shifts, *fit_sensitivity(own.scores, own.labels, own.weights, {1: 0.5, 2: 0.8})]

    assert fitted(rows[with_copies(rows.labels, 2)]) == pytest.approx(fitted(rows), abs=1e-6)


def test_copies_in_the_test_set_change_no_test_score(blobs, cache_of):
    cache, (features, labels) = cache_of(*blobs((90, 40))), blobs((40, 15, 6), seed=1)
    copied = np.r_[with_copies(labels, 1), np.flatnonzero(labels == 2)]
    tests = cache_of(features, labels, "once"), cache_of(features[copied], labels[copied], "copied")
    once, often = (twostage.balance_all(cache, test=t, techniques="none", epochs=2, output=t.path.stem) for t in tests)
    assert untied(often["none"]["test"]) == untied(once["none"]["test"])
    assert "natural" in Path("once/methods.md").read_text()
    assert "natural" not in Path("copied/methods.md").read_text()
    assert f"the {len(copied)} test images are 61 distinct pictures" in Path("copied/methods.md").read_text()
    model = twostage.train(cache, technique="none", epochs=2)
    assert untied(twostage.predict(model, tests[1]).metrics) == untied(twostage.predict(model, tests[0]).metrics)


@pytest.fixture
def augmented(blobs, cache_of):
    """The rare class has been copied until it is the larger."""
    features, labels = blobs((400, 100), spread=0.7)
    copied = with_copies(labels, 1)
    return cache_of(features[copied], labels[copied], columns={"sex": np.array(["f", "m"])[copied % 2]})


def test_a_sweep_counts_pictures_and_is_redrawn_the_same(augmented):
    results = twostage.balance_all(augmented, techniques="none", epochs=2, by="sex")
    scores, rows = results["none"]["validation"], twostage.read_results(results).predictions["none"]["validation"]
    assert results.data["positive"] == "b" and "500 distinct pictures" in repr(results)
    assert [own["support"] for own in scores["per_class"].values()] == [400, 100]
    assert [own["images"] for own in results["none"]["subgroups"]["sex"].values()] == [250, 250]
    accuracy = metrics.accuracy_score(rows.labels, rows.predicted, sample_weight=rows.weights)
    assert scores["accuracy"] == pytest.approx(accuracy)
    assert results["none"]["history"]["val_accuracy"][-1] == pytest.approx(accuracy, abs=0.005)
    augmented.path.unlink()
    twostage.redraw(results, output="again")
    assert Path("again/report.html").read_bytes() == (results.folder / "report.html").read_bytes()


def test_a_model_is_calibrated_to_the_pictures_class_rates(augmented, blobs, cache_of):
    model = twostage.train(augmented, technique="none")
    fresh = cache_of(*blobs((4000, 1000), spread=0.7, seed=8), name="new")
    assert twostage.predict(model, fresh).probabilities[:, 1].mean() == pytest.approx(0.2, abs=0.03)
    assert model.card["metrics"]["per_class"]["b"]["support"] == 100
