import numpy as np
import pytest
from sklearn import metrics

from twostage.report.curves import curve, reliability


def scored(size, rate, digits):
    random = np.random.default_rng(0)
    positive = random.random(size) < rate
    return (random.normal(size=size) + positive).round(digits).astype(np.float32), positive


@pytest.mark.parametrize("case", [(60, 0.3, 6), (3000, 0.01, 6), (3000, 0.5, 1), (400_000, 0.1, 6)])
@pytest.mark.parametrize("most_copies", [1, 5])
def test_every_point_is_one_of_scikit_learns(case, most_copies):
    scores, positive = scored(*case)
    weights = 1 / np.random.default_rng(1).integers(1, most_copies + 1, len(scores))
    points = curve(scores, positive, weights)
    assert len(points.thresholds) <= 200

    false_rate, recall, thresholds = metrics.roc_curve(positive, scores, sample_weight=weights, drop_intermediate=False)
    at = np.isin(thresholds, points.thresholds)
    assert points.false_rate == pytest.approx(false_rate[at])
    assert points.recall == pytest.approx(recall[at])

    precision, _, thresholds = metrics.precision_recall_curve(positive, scores, sample_weight=weights)
    assert points.precision[::-1] == pytest.approx(precision[:-1][np.isin(thresholds, points.thresholds)])

    area = np.trapezoid(np.append(0, points.recall), np.append(0, points.false_rate))
    assert area == pytest.approx(metrics.roc_auc_score(positive, scores, sample_weight=weights), abs=0.005)


def test_a_rare_class_keeps_every_step():
    scores, positive = scored(3000, 0.01, 6)
    points = curve(scores, positive, np.ones(3000))
    area = np.diff(points.recall, prepend=0) @ points.precision
    assert area == pytest.approx(metrics.average_precision_score(positive, scores))


@pytest.mark.parametrize("positive", [True, False])
def test_there_is_no_curve_without_both_kinds_of_row(positive):
    assert curve(np.arange(5.0), np.full(5, positive), np.ones(5)) is None


def test_the_reliability_plot_adds_up_to_the_reported_ece(eight):
    rows = eight.predictions["ros"]["validation"]
    bins = reliability(rows.probabilities, rows.labels, rows.weights)
    gap = np.average(abs(bins.confidence - bins.accuracy), weights=bins.counts)
    assert gap == pytest.approx(eight["ros"]["validation"]["ece"])
