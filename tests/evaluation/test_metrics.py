from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from twostage.evaluation.intervals import evaluate, resample, score
from twostage.formats.predictions import Predictions


def drawn(random, counts, skill=1.0, digits=8):
    labels = np.repeat(np.arange(len(counts)), counts)
    scores = (
        np.exp(random.normal(size=(len(labels), len(counts))) + skill * np.eye(len(counts))[labels]).round(digits) + 1
    )
    return Predictions.ungrouped(labels, (scores / scores.sum(axis=1, keepdims=True)).astype(np.float32))


def reference(rows, weights):
    y, called, count = rows.labels, rows.predicted, rows.scores.shape[1]
    options = {"sample_weight": weights}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y, called, average="macro", zero_division=0, **options
    )
    sides = [1] if count == 2 else range(count)
    expected = {
        "accuracy": metrics.accuracy_score(y, called, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called, **options),
        "macro_f1": f1,
        "macro_precision": precision,
        "macro_recall": recall,
        "micro_precision": metrics.precision_score(y, called, average="micro", **options),
        "mcc": metrics.matthews_corrcoef(y, called, **options),
        "auc": np.mean([metrics.roc_auc_score(y == c, rows.scores[:, c], **options) for c in sides]),
        "average_precision": np.mean(
            [metrics.average_precision_score(y == c, rows.scores[:, c], **options) for c in sides]
        ),
        "one_vs_rest_accuracy": np.mean([metrics.accuracy_score(y == c, called == c, **options) for c in range(count)]),
    }
    if count == 2:
        standardised = metrics.roc_auc_score(1 - y, -rows.scores[:, 1], max_fpr=0.2, **options)
        expected["partial_auc"] = 0.02 + (2 * standardised - 1) * 0.18
    return expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("digits", [0, 8], ids=["ties", "no ties"])
@pytest.mark.parametrize("counts", [(90, 17), (60, 25, 9, 4)], ids=str)
@pytest.mark.parametrize("copies", [False, True])
def test_metrics_equal_scikit_learns_on_the_sample_and_on_resamples(copies, counts, digits, seed):
    rows = drawn(np.random.default_rng(seed), counts, digits=digits)
    if copies:
        pictures = np.cumsum(
            (np.random.default_rng(seed).random(len(rows)) < 0.4) | (np.diff(rows.labels, prepend=0) > 0)
        )
        rows = replace(rows, groups=pictures, pictures=pictures)
    rows = replace(rows, groups=rows.groups // 2)
    shares = np.array([1 / (rows.pictures == picture).sum() for picture in rows.pictures])
    weights = resample(rows, seed, 3)
    stored, values = evaluate(rows, tuple("abcd"[: len(counts)]), 1 if len(counts) == 2 else None, weights)
    for column in range(4):
        expected = reference(rows, weights[rows.groups, column] * shares)
        assert {name: values[name][column] for name in expected} == pytest.approx(expected, abs=1e-6)
    confusion = metrics.confusion_matrix(rows.labels, rows.predicted, sample_weight=shares)
    np.testing.assert_allclose(stored["confusion"], confusion, atol=1e-6)
    assert stored["per_class"]["b"]["specificity"] == pytest.approx(
        metrics.recall_score(rows.labels != 1, rows.predicted != 1, sample_weight=shares)
    )


def test_auc_is_averaged_per_fold_and_ece_is_the_binned_gap():
    scores = np.array([0.05, 0.15, 0.85, 0.95], np.float32)
    rows = replace(
        Predictions.ungrouped(np.array([0, 1, 0, 1]), np.c_[1 - scores, scores]), fold=np.array([0, 0, 1, 1])
    )
    stored = score(rows, ("a", "b"), 1)
    assert (stored["auc"], stored["ece"]) == pytest.approx((1, (0.05 + 0.85) / 2))


def test_repeating_each_image_within_its_group_does_not_narrow_the_interval():
    rows = drawn(np.random.default_rng(0), (100, 30))
    once, thrice = (
        score(Predictions.pooled([rows] * n), ("a", "b"), 1)["intervals"]["balanced_accuracy"] for n in (1, 3)
    )
    assert once == pytest.approx(thrice)
