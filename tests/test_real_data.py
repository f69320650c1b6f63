"""The published images, end to end."""

import numpy as np
import pytest

import twostage


@pytest.fixture(scope="module")
def isic(real, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("isic"), real / "isic2016"
    return [
        twostage.embed(
            data / part,
            backbone="mobilenetv2",
            labels=data / f"ISBI2016_ISIC_Part3_{table}_GroundTruth.csv",
            output=folder / f"{part}.h5",
        )
        for part, table in (("train", "Training"), ("test", "Test"))
    ]


def test_the_pick_on_isic_2016_holds_on_the_official_test_set(isic):
    results = twostage.balance_all(isic[0], test=isic[1])
    scored = results[results.best]["test"]
    assert np.sum(scored["confusion"]) == 379
    left_out = {item["name"]: item["reason"] for item in results.data["left_out"]}
    copies = {name for name, reason in left_out.items() if "picture" in reason}
    assert copies == {"ISIC_0000280", "ISIC_0001184", "ISIC_0001385"}
    # These two show test lesions in other photographs: 0009998 and 0010374.
    assert {"ISIC_0000240", "ISIC_0000249"} <= left_out.keys() and len(left_out) <= 20
    assert scored["auc"] >= 0.77 and scored["balanced_accuracy"] >= 0.66


def test_shuffled_labels_leave_every_technique_at_chance(isic, cache_of):
    cache = cache_of(isic[0].features, np.random.default_rng(0).permutation(isic[0].dataset.labels))
    scores = [
        entry["validation"]["balanced_accuracy"]
        for entry in twostage.balance_all(cache).techniques
        if entry["validation"]
    ]
    print(f"the highest is {max(scores):.3f}")
    assert len(scores) == 19 and max(scores) <= 0.58


def test_sensitivity_and_calibration_carry_over_to_the_test_set(isic):
    predicted = twostage.predict(twostage.train(isic[0], sensitivity={"malignant": 0.9}), isic[1])
    assert predicted.metrics["per_class"]["malignant"]["sensitivity"] >= 0.82
    assert predicted.probabilities[:, 1].mean() == pytest.approx(0.2, abs=0.05)
