"""What is compared is what is stored and retrained."""

import json
from pathlib import Path

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import NearestCentroid

import twostage
from twostage.formats.model import Layer
from twostage.heads.protocol import Head
from twostage.heads.table import HEADS


@pytest.fixture
def cache(blobs, cache_of):
    return cache_of(*blobs((120, 40, 30, 20)))


@pytest.mark.parametrize("release", ["0.2", "0.1"])
@pytest.mark.parametrize("spec", ["smote:k=7", "rus", "ros:ratio=0.5+focal:gamma=1", "smote-enn:unanimous=true"])
def test_the_winner_is_never_rebuilt_from_its_display_name(spec, release, cache):
    results = twostage.balance_all(cache, techniques={"smote": spec}, epochs=2, hidden=9)
    if release == "0.1":
        for key in ("spec", "head", "head_spec", "recipe", "cache"):
            del results["smote"][key]
        Path(results, "results.json").write_text(json.dumps({"format_version": 1} | results.data))
    card = twostage.train(cache).card
    assert (card["technique"], card["recipe"]["hidden"]) == (spec, 9)
    assert card["metrics"]["confusion"] == results["smote"]["validation"]["confusion"]


def test_a_users_sampler_is_recorded_as_itself_and_never_as_ours(cache):
    results = twostage.balance_all(cache, techniques=[SMOTE(k_neighbors=7)], epochs=2)
    again = eval(results.data["command"], {"twostage": twostage, "SMOTE": SMOTE})
    assert (
        "SMOTE(k_neighbors=7)" in results.data["command"]
        and again["SMOTE"]["validation"] == results["SMOTE"]["validation"]
    )
    with pytest.raises(twostage.TwostageError, match="a sampler of your own"):
        twostage.train(cache)
    card = twostage.train(cache, technique=SMOTE(k_neighbors=7), from_report=results).card
    assert card["metrics"]["confusion"] == results["SMOTE"]["validation"]["confusion"]


@pytest.mark.parametrize(
    ("swept", "given", "counts"),
    [
        ({"merge": {"rare": "c,d"}}, {"drop_class": "b"}, {"a": 120, "rare": 50}),
        ({"merge": {"rare": "c,d"}}, {"drop_class": "rare"}, {"a": 120, "b": 40}),
        ({"drop_class": "d"}, {"merge": {"rare": "b,c"}}, {"a": 120, "rare": 70}),
        ({"drop_class": "d"}, {"merge": {"rare": "c,d"}}, {"a": 120, "b": 40, "rare": 50}),
        ({"drop_class": "d"}, {"drop_class": "c"}, {"a": 120, "b": 40}),
    ],
)
def test_class_options_add_to_those_of_the_sweep(swept, given, counts, cache):
    twostage.balance_all(cache, techniques="none", epochs=1, **swept)
    assert twostage.train(cache, **given).card["training_data"]["counts"] == counts


class Centroids(Head):
    name = "centroids"

    def fit(self, examples, recipe, seed):
        rows = (examples.rows.dense() - examples.scaler.centre) / examples.scaler.scale
        centres = np.stack([rows[examples.labels == label].mean(axis=0) for label in range(len(examples.loss.weights))])
        return (Layer(centres.T, -(centres**2).sum(axis=1) / 2),), {}

    def describe(self, recipe, classes):
        return "Each image went to the nearest class mean."


def test_adding_a_head_is_one_class_and_one_row(cache, monkeypatch):
    monkeypatch.setitem(HEADS, "centroids", Centroids())
    results = twostage.balance_all(cache, heads="mlp,centroids", epochs=1)
    assert sum(entry["head"] == "centroids" and entry["status"] == "ok" for entry in results.techniques) == 19
    assert "nearest class mean" in Path(results, "methods.md").read_text()
    model = twostage.train(cache, from_report=results, technique="none (centroids)")
    scaled = (cache.features - model.centre) / model.scale
    expected = NearestCentroid().fit(scaled, cache.dataset.labels).predict(scaled)
    np.testing.assert_array_equal(twostage.predict(model, cache).decision.argmax(axis=1), expected)


@pytest.mark.parametrize("form", [lambda own: own, lambda own: ["mlp", own], lambda own: {"mine": own}])
def test_a_users_classifier_is_recorded_as_itself_and_never_stored(form, cache):
    forest = RandomForestClassifier(3)
    results = twostage.balance_all(cache, techniques="none", heads=form(forest), epochs=1, learning_curve=False)
    own = next(entry for entry in results.techniques if entry["head"] != "mlp")
    again = eval(results.data["command"], {"twostage": twostage, "RandomForestClassifier": RandomForestClassifier})
    assert own["head_spec"] is None and again[own["name"]]["validation"] == own["validation"]
    with pytest.raises(twostage.TwostageError, match="a classifier of your own"):
        twostage.train(cache, from_report=results, technique=own["name"])
    assert twostage.train(cache, from_report=results, head="mlp").card["head"] == "mlp"
