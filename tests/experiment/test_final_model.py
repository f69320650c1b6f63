import numpy as np
import pytest
from scipy.stats import binomtest

import twostage
from twostage import TwostageError
from twostage.cli.text import model_lines
from twostage.formats.model import read_model


def test_train_takes_the_winner_of_this_cache_with_its_classes(blobs, cache_of, capsys):
    cache = cache_of(*blobs((150, 40, 20)))
    assert twostage.train(cache, epochs=2).card["technique"] == "logit-adjust"
    assert "the default, logit-adjust" in capsys.readouterr().err
    results = twostage.balance_all(cache, techniques="rus,ros", merge={"rare": "b,c"}, epochs=2)
    twostage.balance_all(cache_of(*blobs((50, 20), seed=3), name="other"), techniques="focal", epochs=2)
    model = twostage.train(cache)
    assert (model.card["technique"], model.classes) == (results.best, ("a", "rare"))
    assert model.card["metrics"]["confusion"] == results[results.best]["validation"]["confusion"]
    assert twostage.train(cache, from_report="reports/other").card["technique"] == "focal"


@pytest.mark.parametrize("technique", ["none", "smote", "bagging:members=4", "threshold"])
def test_sensitivity_and_calibration_hold_on_new_rows(technique, blobs, cache_of):
    cache, fresh = (
        cache_of(*blobs((1200, 300), spread=0.7)),
        cache_of(*blobs((4000, 1000), spread=0.7, seed=8), name="new"),
    )
    predicted = twostage.predict(twostage.train(cache, technique=technique, sensitivity={"B": 0.9}), fresh)
    assert predicted.metrics["per_class"]["b"]["sensitivity"] == pytest.approx(0.9, abs=0.05)
    assert predicted.probabilities[:, 1].mean() == pytest.approx(0.2, abs=0.02)


def test_a_saved_model_is_the_trained_one(blobs, cache_of):
    cache = cache_of(*blobs((90, 40, 20), spread=2))
    model = twostage.train(cache, technique="bagging:members=3", sensitivity={"b": 0.6, "c": 0.5})
    np.testing.assert_equal(read_model(model.path).outputs(cache.view_features), model.outputs(cache.view_features))
    card = twostage.info(model)
    assert card["training_data"]["counts"] == {"a": 90, "b": 40, "c": 20} and "0.6 in b" in card["decision_rule"]


def test_a_sweep_that_merged_classes_of_its_test_set_can_be_trained(blobs, cache_of):
    (x, y), (test_x, test_y) = blobs((60, 30)), blobs((20, 10), seed=1)
    cache, test = cache_of(x, y), cache_of(test_x, np.array(["a", "other"])[test_y], "test")
    twostage.balance_all(cache, test=test, merge={"b": "other"}, techniques="none", epochs=1)
    assert twostage.predict(twostage.train(cache), test).metrics["per_class"]["b"]["support"] == 10


def test_the_winner_stays_clear_of_its_sweeps_test_set(blobs, cache_of):
    features, labels = blobs((90, 40))
    cache, test = cache_of(features, labels), cache_of(features[:20], labels[:20], "test")
    twostage.balance_all(cache, test=test, techniques="none", epochs=1)
    assert len(twostage.train(cache).trained_on.ids) == 110


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"technique": "augment"}, "--views 8"),
        ({"sensitivity": {"z": 0.9}}, "not a class"),
        ({"sensitivity": {"b": 95}}, "at most 1"),
        ({"sensitivity": {"a": 1, "b": 1}}, "cannot reach"),
        ({"output": "cache/made.h5"}, "also an input"),
        ({"output": "made.npz"}, "--overwrite"),
    ],
)
def test_what_cannot_be_trained_is_refused(options, cause, blobs, cache_of):
    with pytest.raises(TwostageError, match=cause):
        twostage.train(cache_of(*blobs((90, 40), spread=0.2)), epochs=1, **options)


@pytest.mark.parametrize(("positives", "too_few"), [(8, True), (30, True), (300, False)])
def test_a_sensitivity_says_when_too_few_positives_stand_behind_it(positives, too_few, blobs, cache_of, capsys):
    model = twostage.train(cache_of(*blobs((400, positives))), sensitivity={"b": 0.95}, epochs=1)
    card = twostage.info(model)
    recalled = min(int(np.ceil(0.95 * (positives + 1))), positives)
    low = binomtest(recalled, positives).proportion_ci().low
    assert card["sensitivity"]["b"]["interval"][0] == pytest.approx(low)
    shown = "\n".join(model_lines(card))
    assert f"{low:.2f} to" in shown
    assert ("Too few positives" in shown) == ("Too few positives" in capsys.readouterr().err) == too_few


def test_photographs_of_one_lesion_are_one_case_behind_a_sensitivity(blobs, cache_of):
    features, labels = blobs((300, 200))
    cache = cache_of(features, labels, groups=np.where(labels, np.arange(500) % 10, 10 + np.arange(500)))
    support = twostage.train(cache, sensitivity={"b": 0.9}, epochs=1).card["sensitivity"]["b"]
    assert support["groups"] == 10 and support["warning"]
