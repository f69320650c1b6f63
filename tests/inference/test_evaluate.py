import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import twostage
from twostage import TwostageError

NAMES = np.array(["NV", "MEL", "BCC"])


def files(folder):
    """Without HDF5 files, which record when they were written."""
    paths = (path for path in Path(folder).rglob("[!.]*.*") if path.suffix != ".h5")
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def scores_of(results):
    return results.techniques[0]["test"]


@pytest.fixture
def training(blobs):
    features, labels = blobs((150, 50, 30))
    return features, NAMES[labels]


@pytest.fixture
def model(training, cache_of):
    return twostage.train(cache_of(*training, "home"), epochs=5, lr=0.02)


@pytest.fixture
def fresh(blobs):
    features, labels = blobs((120, 50, 30), seed=2)
    return features, NAMES[labels]


def test_the_stored_predictions_give_the_stored_scores(model, fresh, cache_of):
    results = twostage.evaluate(model, cache_of(*fresh, "away"))
    with Path("reports/home-on-away/predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    truth, called = ([row[key] for row in rows] for key in ("label", "predicted"))
    probabilities = np.array([[float(row[f"probability_{name}"]) for name in sorted(NAMES)] for row in rows])
    (entry,) = json.loads(Path(results, "results.json").read_text())["techniques"]
    assert entry["test"]["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, called))
    assert entry["test"]["auc"] == pytest.approx(metrics.roc_auc_score(truth, probabilities, multi_class="ovr"))
    assert entry["test"]["auc"] == twostage.predict(model, "cache/away.h5").metrics["auc"]


def test_it_is_read_redrawn_and_repeated_by_its_own_command(model, fresh, cache_of, command):
    away = cache_of(*fresh, "away", columns={"age": np.arange(200) % 70 + 15})
    results = twostage.evaluate(model, away, by="age:40,60", specificity=0.8, merge={"bad": ["MEL", "BCC"]})
    written = files(results.folder)
    assert list(results["home"]["test_subgroups"]["age:40,60"]) == ["under 40", "40 to under 60", "60 and over"]
    stored = twostage.read_results(results.folder)
    assert repr(stored) == repr(results) and len(stored.predictions["home"]["test"]) == 200
    twostage.redraw(stored)
    assert files(results.folder) == written
    assert (
        twostage.redraw(stored, output="paper").folder.joinpath("report.html").read_bytes()
        == written[Path("report.html")]
    )
    printed = command(*shlex.split(results.data["command"])[1:]).stdout
    assert files(results.folder) == written
    assert all(words in printed for words in ("specificity of 0.8 ", "Brier", "60 and over"))
    twostage.evaluate(twostage.train("cache/home.h5", epochs=5, lr=0.02), away, output="paper")
    assert not list(Path("paper").rglob("*bad*"))


def test_what_the_model_saw_copies_and_contradictions_change_no_score(model, training, fresh, cache_of):
    (x, y), (old_x, old_y) = fresh, training
    plain = twostage.evaluate(model, cache_of(x[1:], y[1:], "plain"))
    features, labels = (
        np.vstack([x, old_x[:40], x[5:25], x[:1]]),
        np.r_[y, old_y[:40], y[5:25], NAMES[y[0] != NAMES][:1]],
    )
    mixed = twostage.evaluate(model, cache_of(features, labels, "mixed"))
    assert scores_of(mixed)["confusion"] == scores_of(plain)["confusion"]
    assert scores_of(mixed)["brier"]["score"] == pytest.approx(scores_of(plain)["brier"]["score"])
    assert (mixed.data["outside"]["seen"], len(mixed.data["left_out"]), mixed.data["protocol"]["images"]) == (
        40,
        42,
        199,
    )
    assert "left out 40 images" in Path(mixed, "methods.md").read_text()


def test_a_patient_of_the_training_set_is_left_out_by_the_metadata(training, fresh, cache_of):
    home = cache_of(*training, "home", columns={"patient_id": [f"P{row}" for row in range(230)]})
    Path("ids.csv").write_text("image,patient_id\n" + "".join(f"away{row},P{220 + row}\n" for row in range(200)))
    results = twostage.evaluate(twostage.train(home, epochs=1), cache_of(*fresh, "away"), metadata="ids.csv")
    assert results.data["outside"]["seen"] == 10


def test_other_classes_are_counted_and_absent_ones_named(model, fresh, cache_of):
    features, labels = fresh
    results = twostage.evaluate(model, cache_of(features, np.where(labels == "BCC", "SCC", labels), "away"))
    header = Path(results, "report.html").read_text().partition('id="scores"')[0]
    assert "SCC 30" in header and "no image of BCC" in header
    assert np.sum(scores_of(results)["confusion"]) == 170
    assert sum(scores_of(results)["unknown_classes"]["SCC"].values()) == 30


@pytest.mark.parametrize("merge", [{}, {"bad": "MEL,BCC"}], ids=["three", "two"])
@pytest.mark.parametrize(("label", "count"), [("MEL", 20), ("NV", 1)])
def test_images_of_one_class_give_its_recall(label, count, merge, model, fresh, cache_of):
    rows = np.flatnonzero(fresh[1] == label)[:count]
    results = twostage.evaluate(model, cache_of(fresh[0][rows], fresh[1][rows], "away"), merge=merge)
    assert "its recall is" in results.verdict and "better" not in results.verdict and scores_of(results)["auc"] is None


def test_merged_classes_add_their_probabilities(model, fresh, cache_of):
    features, labels = fresh
    away = cache_of(features, np.where(labels == "NV", "benign", "malignant"), "away")
    with pytest.raises(TwostageError, match="--merge"):
        twostage.evaluate(model, away)
    results = twostage.evaluate(model, away, merge={"malignant": "MEL,BCC", "benign": "NV"})
    malignant = 1 - model.outputs(features[:, None]).probabilities[:, model.classes.index("NV")].astype(float)
    assert scores_of(results)["brier"]["score"] == pytest.approx(np.mean((malignant - (labels != "NV")) ** 2), 1e-5)
    assert results.data["positive"] == "malignant" and "own source" not in results.verdict


def test_unfamiliar_images_and_a_shifted_set_are_stated(model, fresh, cache_of):
    features, labels = fresh
    same = twostage.evaluate(model, cache_of(features, labels, "same"))
    other = twostage.evaluate(model, cache_of(features * np.tile([1, -1], 6), labels, "other"))
    assert not same.data["protocol"]["cautions"] and same.data["outside"]["unfamiliar"] <= 2
    assert other.data["outside"]["unfamiliar"] == other.data["protocol"]["images"] == 200
    assert all(
        "As a whole" in text and "100.0%" in text for text in (repr(other), Path(other, "report.html").read_text())
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"specificity": 90}, "below 1"),
        ({"specificity": float("nan")}, "below 1"),
        ({"seed": -1}, "0 or more"),
        ({"by": "sex"}, "--metadata"),
        ({"merge": {"bad": "SCC"}}, "not a class"),
        ({"inputs": "cache/home.h5"}, "is new to models/home.model. Left out 230"),
    ],
    ids=str,
)
def test_a_mistake_is_named_and_writes_nothing(options, cause, model, fresh, cache_of):
    with pytest.raises(TwostageError, match=cause):
        twostage.evaluate(**{"model": model, "inputs": cache_of(*fresh, "away")} | options)
    assert not Path("reports").exists()


def test_other_work_is_never_replaced(model, fresh, cache_of):
    away, also = cache_of(*fresh, "away"), cache_of(fresh[0][:99], fresh[1][:99], "also")
    twostage.evaluate(model, away, output="kept")
    twostage.balance_all("cache/home.h5", techniques="none", epochs=1, output="sweep")
    Path("mine").mkdir()
    Path("mine/methods.md").write_text("Mine.")
    before = [files(folder) for folder in ("kept", "sweep", "mine")]
    retrained = twostage.train("cache/home.h5", epochs=1, output="other/home.model")
    for call, cause in (
        (lambda: twostage.evaluate(model, also, output="kept"), "other images"),
        (lambda: twostage.evaluate(retrained, away, output="kept"), "another model"),
        (lambda: twostage.evaluate(model, away, output="sweep"), "balance-all"),
        (lambda: twostage.evaluate(model, away, output="mine"), "methods.md"),
        (lambda: twostage.balance_all(away, techniques="none", output="kept"), "evaluate"),
        (lambda: twostage.train(away, from_report="kept"), "not a report of"),
    ):
        with pytest.raises(TwostageError, match=cause):
            call()
    assert [files(folder) for folder in ("kept", "sweep", "mine")] == before
    assert twostage.evaluate(model, also, output="kept", overwrite=True).data["protocol"]["images"] == 99


def test_images_are_checked_before_they_are_embedded(lesions, embedded, capsys):
    images, labels = lesions
    for path in sorted(images.iterdir())[:40]:
        Path("home").mkdir(exist_ok=True)
        shutil.copy(path, "home")
    model = twostage.train(twostage.embed("home", labels=labels), epochs=1, folds=2)
    capsys.readouterr()
    for options, cause in (({}, "no labels"), ({"labels": labels, "by": "sex"}, "--by")):
        with pytest.raises(TwostageError, match=cause):
            twostage.evaluate(model, images, **options)
    assert "Embedd" not in capsys.readouterr().err
    trained = set(model.trained_on.lesions)
    seen = sum(lesion in trained for lesion in embedded.dataset.lesions)
    assert 40 < seen == twostage.evaluate(model, images, labels=labels).data["outside"]["seen"]


def test_a_model_of_the_first_release_is_evaluated(lesions):
    model = Path(__file__).parents[1] / "formats/1/head.model"
    results = twostage.evaluate(model, twostage.embed(lesions[0], labels=lesions[1], backbone="mobilenetv2"))
    assert results.data["outside"]["unfamiliar"] is None and "cannot tell" in Path(results, "report.html").read_text()
