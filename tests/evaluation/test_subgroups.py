from dataclasses import replace

import numpy as np
import pytest

from twostage._runtime.arrays import strings
from twostage.data.records import Dataset
from twostage.errors import ArgumentError
from twostage.evaluation.intervals import resample
from twostage.evaluation.subgroups import subgroup_gaps, subgroup_scores, subgroups_by_part, subgroups_of
from twostage.formats.predictions import Predictions
from twostage.formats.subgroups import Breakdown, gap_sentences, is_shown

CLASSES = ("benign", "malignant")


def table(**columns):
    metadata = {name: strings(map(str, values)) for name, values in columns.items()}
    blank = strings([""] * len(next(iter(metadata.values()))))
    ids = dict.fromkeys(("ids", "paths", "patients", "lesions", "links"), blank)
    return Dataset(**ids, labels=np.zeros(len(blank), int), classes=CLASSES, metadata=metadata)


def members(masks):
    return {name: np.flatnonzero(mask).tolist() for name, mask in masks.items()}


def simulated(cells, seed=0, photographs=1):
    """Return `subgroup_gaps`' arguments for {subgroup: [(lesions, recall) of each class]}. A lesion errs as one."""
    random = np.random.default_rng(seed)
    lesions = [
        (value, label, recall)
        for value, classes in cells.items()
        for label, (count, recall) in enumerate(classes)
        for _ in range(count)
    ]
    values, labels, recalls = map(np.array, zip(*lesions, strict=True))
    called = np.where(random.random(len(labels)) < recalls, labels, 1 - labels)
    groups = np.arange(len(labels)).repeat(photographs)
    rows = replace(Predictions.ungrouped(labels[groups], np.eye(2, dtype=np.float32)[called[groups]]), groups=groups)
    return rows, {value: values[groups] == value for value in cells}, CLASSES, 1, resample(rows, seed, 200)


def test_a_cut_point_opens_its_band_and_missing_values_stand_apart():
    found = subgroups_of(table(Age=[39.5, 40, 59, 60, "", "unknown", 85]), "age:60, 40")
    assert members(found) == {"under 40": [0], "40 to under 60": [1, 2], "60 and over": [3, 6], "(blank)": [4, 5]}
    assert list(subgroups_of(table(**{"a:1": "xy"}), "a:1")) == ["x", "y"]


@pytest.mark.parametrize(
    ("by", "message"),
    [("age:", "numbers after"), ("age:old", "numbers after"), ("age:nan", "numbers after"), ("sex:1", 'holds "f"')],
)
def test_cut_points_that_make_no_sense_are_refused(by, message):
    with pytest.raises(ArgumentError, match=message):
        subgroups_of(table(age=[1, 2], sex="fm"), by)


def test_a_test_set_is_cut_where_training_is_and_loses_no_row(capsys):
    training, test = table(age=range(1, 101), sex="Fm" * 50, site="ab" * 50), table(age=[0, 30, 120], sex="fxm")
    found = subgroups_by_part(["age", "sex", "site"], training, test)
    assert [mask.sum() for mask in found["validation"]["age"].values()] == [25] * 4
    assert members(found["test"]["age"]) == {"0 to 25": [0], "26 to 50": [1], "76 to 120": [2]}
    assert list(found["validation"]["sex"]) == ["f", "m"] and list(found["test"]["sex"]) == ["f", "m", "x"]
    assert "site" not in found["test"] and "not scored by site" in capsys.readouterr().err


def test_a_real_gap_is_found_and_named():
    setting = simulated({"f": [(300, 0.8), (100, 0.9)], "m": [(300, 0.8), (80, 0.5)]}, seed=1)
    scores, gaps = subgroup_scores(*setting), subgroup_gaps(*setting)
    assert scores["m"]["counts"] == {"benign": 300, "malignant": 80}
    gap, recall = gaps[0], {value: own["sensitivity"]["malignant"] for value, own in scores.items()}
    assert (gap["higher"], gap["classes"]) == ("f", ["malignant"]) and is_shown(gap)
    assert gap["difference"] == pytest.approx(recall["f"] - recall["m"])
    assert gap["interval"][0] < 0.4 < gap["interval"][1]
    stated = gap_sentences(Breakdown("ros", "test", "sex", scores, gaps, CLASSES, "malignant"))[0]
    assert 'sensitivity is higher for "f" than for "m"' in stated and "specificity" not in stated


def test_a_handful_of_positives_makes_no_claim_however_often_they_were_photographed():
    setting = simulated({"f": [(100, 0.8), (50, 1.0)], "m": [(100, 0.8), (4, 0.0)]}, photographs=5)
    gaps = subgroup_gaps(*setting)
    assert [gap["classes"] for gap in gaps] == [["benign"]]
    sentences = gap_sentences(Breakdown("ros", "test", "sex", subgroup_scores(*setting), gaps, CLASSES, "malignant"))
    assert sentences[0].startswith("No gap") and '"m" (malignant)' in sentences[1]


def test_perfect_recall_on_both_sides_leaves_room_for_a_gap():
    gaps = subgroup_gaps(*simulated({value: [(12, 1.0), (12, 1.0)] for value in "fm"}))
    assert len(gaps) == 3 and all(gap["interval"][1] > 0.1 for gap in gaps)


@pytest.mark.parametrize(
    ("positives", "recall", "photographs"), [((10, 10), 0.5, 3), ((10, 150), 0.8, 1), ((10, 12, 15, 20, 40), 0.7, 1)]
)
def test_equal_subgroups_are_seldom_said_to_differ(positives, recall, photographs):
    cells = {str(at): [(60, 0.8), (count, recall)] for at, count in enumerate(positives)}
    claims = [any(map(is_shown, subgroup_gaps(*simulated(cells, seed, photographs)))) for seed in range(200)]
    assert np.mean(claims) <= 0.065
