"""Intervals against independent references, and their limits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

from twostage.evaluation.differences import differences
from twostage.evaluation.intervals import Estimates, range_of, resample, score
from twostage.evaluation.verdicts import judge
from twostage.formats.model import softmax
from twostage.formats.predictions import Predictions


def drawn(random, counts, skill):
    labels = np.repeat(np.arange(len(counts)), counts)
    logits = random.normal(size=(len(labels), len(counts))) + skill * np.eye(len(counts))[labels]
    return Predictions.ungrouped(labels, softmax(logits).astype(np.float32))


def every_interval(metrics):
    for own in (metrics, *metrics["per_class"].values()):
        yield from ((name, own[name], *ends) for name, ends in own["intervals"].items())


@pytest.mark.parametrize("skill", [0, 1, 50])
def test_without_groups_a_sensitivity_has_wilsons_interval(skill):
    metrics = score(drawn(np.random.default_rng(0), (200, 12), skill), ("a", "b"), 1)
    expected = binomtest(metrics["confusion"][1][1], 12).proportion_ci(method="wilson")
    assert metrics["per_class"]["b"]["intervals"]["sensitivity"] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("skill", [-50, 0, 2, 50])
@pytest.mark.parametrize("counts", [(2, 2), (200, 1), (200, 5), (90, 30, 2)], ids=str)
@pytest.mark.parametrize("size", [1, 3])
def test_every_interval_holds_its_value_has_a_width_and_keeps_to_its_range(counts, skill, size):
    rows = drawn(np.random.default_rng(1), counts, skill)
    metrics = score(
        replace(rows, groups=rows.groups // size), tuple("abc"[: len(counts)]), 1 if len(counts) == 2 else None
    )
    for name, value, low, high in every_interval(metrics):
        assert range_of(name)[0] <= low <= value + 1e-9 and value - 1e-9 <= high <= range_of(name)[1], name
        assert high - low > 1e-3, name


def test_images_of_one_lesion_are_worth_one_case_if_they_agree():
    rows = drawn(np.random.default_rng(0), (100, 8), 50)
    thrice = replace(Predictions.pooled([rows] * 3), pictures=np.arange(324))
    once, grouped = (score(own, ("a", "b"), 1)["intervals"]["balanced_accuracy"] for own in (rows, thrice))
    assert once == pytest.approx(grouped)


@pytest.mark.parametrize("counts", [(200, 5), (200, 30), (100, 40, 8)], ids=str)
def test_intervals_of_a_test_set_cover_the_truth(counts):
    random, names, positive = np.random.default_rng(0), tuple("abc"[: len(counts)]), 1 if len(counts) == 2 else None
    truth = score(drawn(random, np.multiply(counts, 2000), 1.2), names, positive, resamples=0)
    samples = [score(drawn(random, counts, 1.2), names, positive, resamples=200)["intervals"] for _ in range(200)]
    for metric in "balanced_accuracy", "auc", "macro_f1", "accuracy":
        assert np.mean([own[metric][0] <= truth[metric] <= own[metric][1] for own in samples]) >= 0.91, metric


def scored(skills, counts=(240, 60)):
    random = np.random.default_rng(0)
    sets = {name: drawn(random, counts, skill) for name, skill in skills.items()}
    weights = resample(next(iter(sets.values())), 0)
    return {name: Estimates(rows, weights, 1) for name, rows in sets.items()}


def test_a_real_gain_is_found_and_the_simplest_that_has_it_is_recommended():
    verdict = judge(scored({"none": 0.5, "simple": 2.6, "elaborate": 3.2}), "balanced_accuracy", ["none"])
    assert (verdict.ranking[0], verdict.tied, verdict.recommended) == ("elaborate", ["simple"], "simple")
    assert verdict.beats == {"none": ["elaborate", "simple"]}


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1", "ece"])
def test_nothing_is_recommended_or_wins_where_nothing_beats_guessing(metric):
    verdict = judge(scored({"none": -3, "other": 0}), metric, ["none"])
    assert verdict.recommended is None and verdict.beats == {"none": []}


def test_differences_keep_to_their_range_and_are_never_certain():
    one, other = scored({"a": 50, "b": -50}, (200, 2)).values()
    _, lows, highs = differences([one, other, one], "balanced_accuracy")
    assert lows.min() >= -1 and highs.max() <= 1 and (highs > lows).all()


def test_guessing_among_many_thin_classes_is_seldom_above_chance():
    random, above = np.random.default_rng(0), 0
    for _ in range(300):
        rows = drawn(random, (200, 40, 12, 8, 5, 5, 5), 0)
        above += Estimates(rows, resample(rows, 0, 20), None).interval("balanced_accuracy", 3)[0] > 1 / 7
    assert above <= 2
