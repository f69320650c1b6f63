"""Against scikit-learn, and against plain counting."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import calibration, metrics

from twostage.evaluation.intervals import resample
from twostage.evaluation.probabilities import brier, calibration_curve, decision_curve, sensitivity_at
from twostage.formats.predictions import Predictions


def drawn(counts, seed=0, *, digits=7, gap=1.5):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
    odds = np.exp(random.normal(size=(len(labels), len(counts))) + gap * np.eye(len(counts))[labels])
    return Predictions.ungrouped(labels, (odds / odds.sum(axis=1, keepdims=True)).round(digits).astype(np.float32))


def test_the_brier_score_is_scikit_learns():
    two, four = drawn((200, 40)), drawn((90, 40, 20, 10))
    found = brier(two, resample(two, 0))
    assert found["score"] == pytest.approx(metrics.brier_score_loss(two.labels, two.probabilities[:, 1]))
    assert found["without_model"] == pytest.approx(metrics.brier_score_loss(two.labels, np.full(240, 1 / 6)))
    assert found["interval"][0] < found["score"] < found["interval"][1]
    each = [metrics.brier_score_loss(four.labels == label, four.probabilities[:, label]) for label in range(4)]
    assert brier(four, resample(four, 0))["score"] == pytest.approx(sum(each))


@pytest.mark.parametrize("digits", [7, 1], ids=["distinct", "tied"])
def test_the_calibration_curve_is_scikit_learns(digits):
    rows = drawn((300, 61), digits=digits)
    observed, predicted = calibration.calibration_curve(
        rows.labels, rows.probabilities[:, 1].astype(float), n_bins=10, strategy="quantile"
    )
    found = calibration_curve(rows, 1)
    np.testing.assert_allclose([found["observed"], found["predicted"]], [observed, predicted])


@pytest.mark.parametrize("digits", [7, 1], ids=["distinct", "tied"])
@pytest.mark.parametrize("specificity", [0.5, 0.8, 0.9, 0.999])
def test_sensitivity_at_a_specificity_is_a_point_of_scikit_learns_curve(specificity, digits):
    rows = drawn((150, 50, 30), digits=digits)
    false, true, _ = metrics.roc_curve(rows.labels == 2, rows.probabilities[:, 2], drop_intermediate=False)
    found = sensitivity_at(rows, 2, specificity, resample(rows, 0))
    assert found["sensitivity"] == pytest.approx(true[false <= 1 - specificity + 1e-12].max())
    called = rows.probabilities[:, 2] >= (found["threshold"] or np.inf)
    assert found["specificity"] == pytest.approx(1 - called[rows.labels != 2].mean())
    assert found["specificity"] >= specificity - 1e-12


def test_net_benefit_is_that_of_the_confusion_matrix():
    rows = drawn((200, 50), digits=2)
    found = decision_curve(rows, 1)
    for threshold, model, everyone in zip(*found.values(), strict=True):
        called = rows.probabilities[:, 1].astype(float) >= threshold
        _, false, _, true = metrics.confusion_matrix(rows.labels, called).ravel()
        assert model == pytest.approx((true - false * threshold / (1 - threshold)) / 250)
        assert everyone == pytest.approx(0.2 - 0.8 * threshold / (1 - threshold))


def test_copies_change_nothing():
    rows = drawn((150, 50))
    copied = rows[np.r_[:200, np.flatnonzero(rows.labels == 1)[:20].repeat(3)]]
    weights = resample(rows, 0)
    assert brier(copied, weights)["score"] == pytest.approx(brier(rows, weights)["score"])
    for measure in (calibration_curve, decision_curve, lambda *of: sensitivity_at(*of, 0.9, weights)):
        for key, values in measure(rows, 1).items():
            assert measure(copied, 1)[key] == pytest.approx(values)


def test_a_few_perfect_calls_prove_little():
    rows = drawn((50, 5), gap=30)
    rows = replace(rows, probabilities=rows.probabilities.round())
    weights = resample(rows, 0)
    low, high = sensitivity_at(rows, 1, 0.9, weights)["interval"]
    assert low < 0.6 and high == 1
    assert brier(rows, weights)["interval"][1] > 0.01


@pytest.mark.parametrize("positives", [8, 60])
def test_the_intervals_cover_the_true_values(positives):
    population = drawn((200_000, 1000 * positives), seed=1000)
    once = resample(population, 0, resamples=1)
    truth = brier(population, once)["score"], sensitivity_at(population, 1, 0.9, once)["sensitivity"]
    covered = []
    for seed in range(100):
        weights = resample(rows := drawn((200, positives), seed), 0, resamples=200)
        intervals = brier(rows, weights)["interval"], sensitivity_at(rows, 1, 0.9, weights)["interval"]
        covered.append([low <= value <= high for value, (low, high) in zip(truth, intervals, strict=True)])
    assert np.mean(covered, axis=0).min() >= 0.9
