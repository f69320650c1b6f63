import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import twostage
from twostage.evaluation.absurd_values import ABSURD, find_absurd

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FAULTS = {
    "a row": (np.s_[5:6], 1e6),
    "a row near overflow": (np.s_[5:6], 1e37),
    "six rows on several scales": (np.s_[5:11], np.logspace(2, 7, 6)[:, None]),
    "one value": (np.s_[5:6, 2], -1e5),
}


def broken(features, fault):
    """Return the features with a fault, and the rows that it touches."""
    features, (where, factor) = features.copy(), FAULTS[fault]
    features[where] *= factor
    return features, list(range(len(features))[where[0] if isinstance(where, tuple) else where])


@pytest.mark.parametrize("fault", FAULTS)
def test_the_estimator_leaves_absurd_rows_out_and_names_them(fault, blobs, capsys):
    (x, y), (new_x, new_y) = blobs((200, 60)), blobs((300, 100), seed=1)
    bad_x, rows = broken(x, fault)
    expected = twostage.Head().fit(np.delete(x, rows, 0), np.delete(y, rows)).predict_proba(new_x)
    head = twostage.Head().fit(bad_x, y)
    assert "left out: 5" in capsys.readouterr().err
    np.testing.assert_array_equal(head.predict_proba(new_x), expected)
    scores = head.predict_proba(broken(new_x, fault)[0])[:, 1]
    assert roc_auc_score(new_y, scores) == pytest.approx(roc_auc_score(new_y, expected[:, 1]), abs=0.02)
    assert "mean nothing: 5" in capsys.readouterr().err


@pytest.mark.parametrize("fault", FAULTS)
def test_predict_flags_absurd_rows_and_keeps_its_score(fault, blobs, cache_of, capsys):
    model, (x, y) = twostage.train(cache_of(*blobs((200, 60)))), blobs((300, 100), seed=1)
    bad_x, rows = broken(x, fault)
    clean, predicted = (twostage.predict(model, cache_of(own, y, "new")) for own in (x, bad_x))
    assert predicted.unfamiliar[rows].all() and np.isfinite(predicted.probabilities).all()
    assert predicted.metrics["auc"] == pytest.approx(clean.metrics["auc"], abs=0.02)
    assert "mean nothing: new5" in capsys.readouterr().err


@pytest.mark.parametrize("fault", FAULTS)
def test_a_sweep_and_train_score_as_without_the_absurd_rows(fault, blobs, cache_of):
    (x, y), (test_x, test_y) = blobs((200, 60)), blobs((90, 30), seed=1)
    bad_x, rows = broken(x, fault)
    bad = cache_of(bad_x, y, "bad"), cache_of(broken(test_x, fault)[0], test_y, "test")
    results = twostage.balance_all(bad[0], test=bad[1], techniques="none,smote")
    clean = twostage.balance_all(cache_of(x, y), test=cache_of(test_x, test_y, "clean"), techniques="none,smote")
    for name in ("none", "smote"):
        for part in ("validation", "test"):
            assert results[name][part]["auc"] == pytest.approx(clean[name][part]["auc"], abs=0.04)
    left_out = {item["name"] for item in results.data["left_out"] if ABSURD in item["reason"]}
    assert left_out == {f"{name}{row}" for name in ("bad", "test") for row in rows}
    assert twostage.train(bad[0]).card["training_data"]["left_out"] == len(rows)


@pytest.mark.parametrize("count", [12, 60, 3000])
def test_ordinary_features_of_many_shapes_are_not_absurd(count):
    random = np.random.default_rng(0)
    labels, shape = (np.arange(count) % 6 == 0).astype(int), (count, 8)
    columns = [
        random.normal(size=shape) * np.logspace(-3, 4, 8),
        np.maximum(random.normal(size=shape) - 1.5, 0),
        random.lognormal(size=shape),
        (random.random(shape) < 0.02) * 1000.0,
        random.normal(size=(count, 1)) + 1e4 * labels[:, None],
        np.ones(shape),
    ]
    assert not find_absurd(np.hstack(columns).astype(np.float32)[:, None], labels)[0].any()


def test_a_common_code_for_missing_values_costs_no_rows(blobs):
    features, labels = blobs((200, 100))
    features[::7, 0] = -9999
    assert not find_absurd(features[:, None], labels)[0].any()
