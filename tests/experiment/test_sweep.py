import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from sklearn.metrics import balanced_accuracy_score

import twostage
from twostage import TwostageError
from twostage.experiment import tasks, training_data

FEW = {"techniques": "none,threshold,smote", "epochs": 3}


def reasons(results):
    return {item["name"]: item["reason"] for item in results.data["left_out"]}


def test_the_files_hold_what_the_design_lists_and_agree(blobs, cache_of):
    test = cache_of(*blobs((60, 20, 10), seed=1), name="test")
    results = twostage.balance_all(cache_of(*blobs((150, 40, 20))), test=test, repeats=2, **FEW)
    stored = json.loads(Path("reports/made/results.json").read_text())
    assert {"classes", "protocol", "best", "tied", "versions", "cache_digest", "format_version"} <= stored.keys()
    with Path("reports/made/predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (
        ",".join(rows[0])
        == "technique,part,repeat,fold,image,label,predicted,a,b,c,group,probability_a,probability_b,probability_c"
    )
    for entry in stored["techniques"]:
        assert {"status", "note", "seconds", "counts_before", "counts_after", "history", "training"} <= entry.keys()
        for part, count in (("validation", 420), ("test", 90)):
            own = [
                (row["label"], row["predicted"])
                for row in rows
                if (row["technique"], row["part"]) == (entry["name"], part)
            ]
            assert len(own) == count
            assert entry[part]["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*zip(*own, strict=True)))
    assert stored["best"] == max(stored["techniques"], key=lambda e: e["validation"]["balanced_accuracy"])["name"]
    assert repr(twostage.read_results("reports/made")) == repr(results)
    assert "<table>" in results._repr_html_()


def test_the_recorded_command_repeats_the_run(blobs, cache_of, command):
    options = {"merge": {"rare": ["b", "c"]}, "split": "70/30", "seed": 4, "leaky": True, "rank_by": "auc"}
    first = twostage.balance_all(cache_of(*blobs((150, 40, 20))), **options, **FEW)
    command(*shlex.split(first.data["command"])[1:], "-o", "again")
    assert twostage.read_results("again")["smote"]["validation"] == first["smote"]["validation"]


@pytest.mark.parametrize(
    ("counts", "spread"), [((80, 30, 2), 1), ((50, 50), 1), ((80, 20), 60), ((80, 30, 4), 1), ((2, 2), 1)], ids=str
)
def test_awkward_data_gives_a_result_or_a_named_reason(counts, spread, blobs, cache_of):
    results = twostage.balance_all(cache_of(*blobs(counts, spread=spread)))
    assert results["none"]["status"] == "ok"
    for entry in results.techniques:
        assert entry["note"] if entry["status"] != "ok" else 0 <= entry["validation"]["balanced_accuracy"] <= 1
    if counts == (2, 2):
        assert results["smote"]["status"] == "failed" and "a has only 1 training" in results["smote"]["note"]
    if counts == (50, 50):
        assert results["smote"]["note"] == "changed no class's count"
    if spread == 60:
        assert "no neighbour in another class" in results["adasyn"]["note"]
        assert results[results.best]["validation"]["balanced_accuracy"] == 1


def test_a_class_in_one_lesion_is_left_out_by_name(blobs, cache_of):
    features, labels = blobs((60, 30, 8))
    results = twostage.balance_all(cache_of(features, labels, groups=np.where(labels == 2, -5, np.arange(98))), **FEW)
    assert results.data["classes"] == ["a", "b"]
    assert [reason for reason in reasons(results).values() if "one group" in reason] == [*reasons(results).values()]
    assert len(reasons(results)) == 8


def test_a_single_class_is_refused_and_nothing_is_written(blobs, cache_of):
    with pytest.raises(TwostageError, match="only one class, a"):
        twostage.balance_all(cache_of(*blobs((30,))))
    assert not Path("reports").exists()


def test_rows_shared_with_the_test_set_never_train(blobs, cache_of):
    features, labels = blobs((80, 30))
    other, other_labels = blobs((20, 10), seed=5)
    other[0], ids = features[0], ["copy", "made1", *(f"t{n}" for n in range(28))]
    lesion = [f"L{n}" for n in range(110)]
    lesion[3] = lesion[0]
    cache = cache_of(features, labels, columns={"lesion_id": lesion})
    test = cache_of(other, other_labels, "test", {"lesion_id": ["x", "y", "L2", *map(str, range(27))]}, ids=ids)
    results = twostage.balance_all(cache, test=test, **FEW)
    shares = {"made0": "picture", "made1": "id", "made2": "lesion", "made3": "group"}
    assert reasons(results) == {name: f"shares its {what} with the test set" for name, what in shares.items()}
    assert (len(results.predictions["none"]["test"]), len(results.predictions["none"]["validation"])) == (30, 106)


def test_copies_under_two_labels_are_left_out(blobs, cache_of):
    features, labels = blobs((60, 30))
    first, second = np.flatnonzero(labels == 0)[0], np.flatnonzero(labels == 1)[0]
    features[first] = features[second]
    assert reasons(twostage.balance_all(cache_of(features, labels), **FEW)).keys() == {f"made{first}", f"made{second}"}


@pytest.mark.parametrize(
    ("training", "testing", "positive", "support"),
    [
        (["sick", "well"], ["1", "0"], None, {"sick": 10, "well": 40}),
        (["sick", "well"], ["1", "0"], "well", {"sick": 40, "well": 10}),
        (["1", "0"], ["sick", "well"], None, {"0": 40, "1": 10}),
        (["sick", "well"], ["SICK", "Well"], None, {"sick": 10, "well": 40}),
    ],
)
def test_test_classes_are_aligned_by_name_or_as_flags(training, testing, positive, support, blobs, cache_of):
    (x, y), (test_x, test_y) = blobs((20, 80)), blobs((10, 40), seed=1)
    test = cache_of(test_x, np.array(testing)[test_y], "test")
    results = twostage.balance_all(cache_of(x, np.array(training)[y]), test=test, positive=positive, **FEW)
    assert {name: own["support"] for name, own in results["none"]["test"]["per_class"].items()} == support


def test_test_classes_that_training_lacks_are_reported_apart(blobs, cache_of):
    test = cache_of(*blobs((20, 10, 7), seed=1), name="test")
    scored = twostage.balance_all(cache_of(*blobs((80, 30))), test=test, **FEW)["none"]["test"]
    assert np.sum(scored["confusion"]) == 30
    assert sum(scored["unknown_classes"]["c"].values()) == 7


def test_merge_drop_and_subgroups(blobs, cache_of):
    features, labels = blobs((80, 30, 20, 10))
    cache = cache_of(features, labels, columns={"Sex": ["m", "F", "f", ""] * 35, "age": range(140)})
    results = twostage.balance_all(cache, merge={"ill": "B,c"}, drop_class="d", by=["sex", "age"], **FEW)
    assert results.data["protocol"]["counts"] == {"a": 80, "ill": 50}
    groups = results["none"]["subgroups"]
    assert groups["sex"]["f"]["images"] == np.isin(np.flatnonzero(labels < 3) % 4, (1, 2)).sum()
    assert len(groups["age"]) == 4 and sum(band["images"] for band in groups["age"].values()) == 130
    with pytest.raises(TwostageError, match='"z", which is not a class'):
        twostage.balance_all(cache, merge={"ill": "z"})


def test_a_split_column_is_followed_and_groups_that_cross_it_leave_training(blobs, cache_of):
    parts, lesion = ["Train"] * 80 + ["val"] * 30 + ["test"] * 30, [*range(139), 0]
    cache = cache_of(*blobs((100, 40)), columns={"part": parts, "lesion_id": lesion})
    results = twostage.balance_all(cache, split_column="part", **FEW)
    assert list(reasons(results)) == ["made0"]
    assert set(results.predictions["none"]["test"].ids) == {f"made{row}" for row in range(110, 140)}
    assert sum(results["none"]["counts_before"].values()) == 79


def test_the_leaky_score_is_inflated_on_noise_and_never_ranked(cache_of):
    features = np.random.default_rng(0).normal(size=(300, 200))
    results = twostage.balance_all(
        cache_of(features, np.arange(300) % 10 // 9), techniques="none,ros", recipe="paper", leaky=True
    )
    assert results["ros"]["leaky"]["balanced_accuracy"] > 0.9
    assert results["ros"]["validation"]["balanced_accuracy"] < 0.6


class Broken:
    def __init__(self, how):
        self.how = how

    def fit_resample(self, features, labels):
        return {"empty": (features[labels == 0], labels[labels == 0]), "nan": (features * np.nan, labels)}[self.how]


def test_users_samplers_run_and_broken_ones_fail_alone(blobs, cache_of):
    own = {"mine": SMOTE(k_neighbors=3), "smote": "smote", **{how: Broken(how) for how in ("empty", "nan", "raises")}}
    results = twostage.balance_all(cache_of(*blobs((90, 30))), techniques=own, epochs=3)
    assert results["mine"]["validation"]["confusion"] == results["smote"]["validation"]["confusion"]
    assert [results[how]["status"] for how in ("empty", "nan", "raises")] == ["failed"] * 3
    assert "left no row of b" in results["empty"]["note"]


def test_a_technique_too_large_for_memory_is_skipped_with_the_estimate(blobs, cache_of, monkeypatch):
    monkeypatch.setattr(training_data, "free_memory", lambda: 1000)
    results = twostage.balance_all(cache_of(*blobs((90, 30))), techniques="smote,cluster-centroids", epochs=1)
    assert (results["smote"]["status"], results["cluster-centroids"]["status"]) == ("ok", "skipped")
    assert "GB of memory" in results["cluster-centroids"]["note"]


def test_finished_fits_are_reused_and_stale_ones_never(blobs, cache_of, monkeypatch):
    fitted, real = [], tasks.fit
    monkeypatch.setattr(tasks, "fit", lambda *given: fitted.append(given[2].name) or real(*given))

    def run(cache, techniques="none", **options):
        fitted.clear()
        twostage.balance_all(
            cache, techniques=techniques, **{"epochs": 1, "folds": 2, "learning_curve": False} | options
        )
        return sorted(fitted)

    features, labels = blobs((60, 20, 20))
    cache = cache_of(features, labels)
    assert run(cache) == ["none"] * 2
    assert run(cache, "none,rus") == ["rus"] * 2
    assert run(cache, "none,rus", rank_by="auc") == []
    next(Path("reports/made/.fits").glob("*/*.npz")).write_bytes(b"cut short")
    assert len(run(cache, "none,rus")) == 1
    assert run(cache, {"none": SMOTE()}) == ["none"] * 2
    for change in ({"seed": 1}, {"lr": 0.1}, {"merge": {"a": "b"}}, {"recipe": "paper"}):
        run(cache)
        assert run(cache, **change) == ["none"] * 2
    run(cache)
    assert run(cache_of(features + 1, labels)) == ["none"] * 2
    monkeypatch.setattr("twostage.formats.results.VERSION", "99")
    assert run(cache) == ["none"] * 2
