"""The verdict and the advice, through the real sweep."""

import csv

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import twostage
from twostage.sampling.techniques import BY_NAME, SIMPLEST_FIRST

SOME = "none,threshold,class-weight,rus,nearmiss1,nearmiss2,smote"


def test_every_technique_has_its_place_in_the_order():
    assert sorted(SIMPLEST_FIRST) == sorted(BY_NAME)


@pytest.mark.parametrize("counts", [(195, 5), (270, 30)], ids=str)
def test_noise_seldom_gives_a_claim(counts, blobs, cache_of):
    """`benchmarks/verdicts.py` does this for all techniques, and in many more settings."""
    claims = 0
    for seed in range(10):
        results = twostage.balance_all(cache_of(*blobs(counts, spread=0, seed=seed)), techniques=SOME, seed=seed)
        lowest = results[results.best]["validation"]["intervals"]["balanced_accuracy"][0]
        claims += bool(results.recommended or any(results.data["beats"].values()) or lowest > 0.5)
        assert results.recommended or results.advice.startswith("Nothing is recommended")
    assert claims <= 1


def test_the_auc_of_many_classes_holds_on_fresh_rows_of_the_same_mix(blobs, cache_of):
    counts, held = np.array([150, 30, 15, 10, 6]), []
    fresh = cache_of(*blobs(20 * counts, seed=100), name="fresh")
    for seed in range(8):
        entry = twostage.balance_all(cache_of(*blobs(counts, seed=seed)), test=fresh, techniques="none")["none"]
        low, high = entry["validation"]["intervals"]["auc"]
        assert high - low < 0.3
        held.append(low <= entry["test"]["auc"] <= high)
    assert sum(held) >= 7


@pytest.fixture
def swept(blobs, cache_of):
    test = cache_of(*blobs((150, 50), seed=1), name="test")
    return twostage.balance_all(cache_of(*blobs((900, 90))), test=test, techniques=SOME)


def test_the_advice_gives_the_recommended_techniques_own_figures_and_train_takes_it(swept):
    assert swept.recommended == "threshold" != swept.best
    missed, plain = (swept[name]["validation"]["confusion"][1][0] / 0.9 for name in ("threshold", "none"))
    assert f"Of 100 cases of b it misses {missed:.0f}, against {plain:.0f} with no balancing" in swept.advice
    (right, _), (_, found) = swept["threshold"]["test"]["confusion"]
    assert (
        f"sensitivity for b is {found / 50:.3f}" in swept.advice and f"specificity is {right / 150:.3f}" in swept.advice
    )
    assert swept.advice.endswith("`twostage train cache/made.h5 --from reports/made`")
    assert twostage.train("cache/made.h5", from_report=swept).card["technique"] == "threshold"


def test_one_head_has_one_auc_and_it_is_that_of_the_written_probabilities(blobs, cache_of):
    results = twostage.balance_all(cache_of(*blobs((300, 60, 30))), techniques="none,threshold,class-weight")
    none, threshold, weighted = (results[name]["validation"] for name in ("none", "threshold", "class-weight"))
    assert (none["auc"], none["ece"]) == (threshold["auc"], threshold["ece"]) and weighted["ece"] < 0.08
    with (results.folder / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["technique"] == "threshold"]
    folds = [[row for row in rows if row["fold"] == fold] for fold in "01234"]
    aucs = [
        roc_auc_score([row["label"] == name for row in own], [float(row[f"probability_{name}"]) for row in own])
        for own in folds
        for name in "abc"
    ]
    assert threshold["auc"] == pytest.approx(np.mean(aucs))


def test_a_class_with_two_validation_images_is_trained_on_and_does_not_void_the_verdict(blobs, cache_of):
    results = twostage.balance_all(cache_of(*blobs((900, 180, 9))), techniques=SOME, split="80/20")
    assert results.data["classes"] == ["a", "b", "c"] and "to count in the ranking: c (2)" in repr(results)
    assert results["none"]["validation"]["per_class"]["c"]["sensitivity"] is None and results.recommended


@pytest.mark.parametrize("thin", [2, 4])
def test_a_thin_class_is_set_apart_by_name_and_changes_nothing_else(thin, blobs, cache_of):
    features, labels = blobs((300, 60, thin), spread=1.5)
    results = twostage.balance_all(cache_of(features, labels), techniques=SOME)
    rest = cache_of(features[labels < 2], labels[labels < 2], name="rest")
    expected = twostage.balance_all(rest, techniques=SOME)
    assert results.verdict == expected.verdict and all(entry["status"] == "ok" for entry in results.techniques)
    assert results.data["protocol"]["thin_classes"] == {"c": thin} and f"c ({thin} groups)" in repr(results)
    assert results.data["protocol"]["losses"] == {"c": {"the class has too few groups to score": thin}}
    assert twostage.train("cache/made.h5", from_report=results).classes == ("a", "b")


def test_test_classes_that_training_lacks_are_counted(blobs, cache_of):
    test = cache_of(*blobs((20, 20, 7), seed=1), name="test")
    results = twostage.balance_all(cache_of(*blobs((60, 30))), test=test, techniques="none")
    assert results.data["protocol"]["unknown_test_classes"] == {"c": 7}


def test_lesions_are_scored_by_the_mean_of_their_images(blobs, cache_of):
    features, labels = blobs((240, 60))
    order = labels.argsort(kind="stable")
    lesions = np.cumsum(np.random.default_rng(0).random(300) < 0.4) + labels[order] * 1000
    cache = cache_of(features[order], labels[order], columns={"lesion_id": lesions})
    by_image, by_lesion = (
        twostage.balance_all(cache, techniques="rus", unit=unit, output=unit) for unit in ("image", "lesion")
    )
    rows = by_image.predictions["rus"]["validation"]
    members = [lesions[rows.rows] == lesion for lesion in np.unique(lesions)]
    truth, called = zip(
        *((rows.labels[own][0], rows.scores[own].mean(axis=0).argmax()) for own in members), strict=True
    )
    metrics = by_lesion["rus"]["validation"]
    assert metrics["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, called))
    assert np.sum(metrics["confusion"]) == pytest.approx(len(members))
    assert twostage.read_results("lesion").predictions["rus"]["validation"].weights.sum() == pytest.approx(len(members))


@pytest.mark.parametrize(("width", "spread", "helps"), [(400, 0.22, True), (4, 3, False)])
def test_the_learning_curve_tells_whether_more_images_help(width, spread, helps, blobs, cache_of):
    results = twostage.balance_all(cache_of(*blobs((1200, 400), width, spread)), techniques="class-weight")
    curve = results.data["learning_curve"]
    assert [point["images"] for point in curve["points"]] == [320, 640, 1280]
    assert curve["points"][-1]["score"] == results["class-weight"]["validation"]["balanced_accuracy"]
    assert curve["statement"].startswith("More images would") == helps and curve["statement"] in results.advice
