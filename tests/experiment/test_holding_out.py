"""Rows that were once held out stay held out."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from PIL import Image

import twostage

QUICK = {"techniques": "none", "epochs": 1}
PARTS = ["Train"] * 100 + ["TEST"] * 30


def trained(cache, **options):
    return set(twostage.train(cache, epochs=1, **options).trained_on.ids)


def rows(start, stop):
    return {f"made{row}" for row in range(start, stop)}


@pytest.fixture(params=["test cache", "split column"])
def swept(request, blobs, cache_of, tmp_path):
    """A cache, and a sweep outside reports/ that held out its last 30 rows."""
    features, labels = blobs((90, 40))
    if request.param == "test cache":
        cache, options = cache_of(features, labels), {"test": cache_of(features[100:], labels[100:], "test")}
    else:
        other = ["test"] * 30 + ["train"] * 100
        cache, options = cache_of(features, labels, columns={"part": PARTS, "other": other}), {"split_column": "part"}
    twostage.balance_all(cache, output="elsewhere", **QUICK, **options)
    Path("cache/test.h5").unlink(missing_ok=True)
    return tmp_path / cache.path, tmp_path / "elsewhere"


def test_a_named_technique_in_another_directory_stays_clear(swept):
    Path("away").mkdir()
    with chdir("away"):
        assert trained(swept[0], technique="smote") == trained(swept[0]) == rows(0, 100)
        assert trained(swept[0], all_rows=True) == rows(0, 130)


def test_the_report_alone_knows_the_test_set(swept):
    Path("away").mkdir()
    with chdir("away"):
        cache, report = shutil.copy(swept[0], "copy.h5"), shutil.copytree(swept[1], "report")
        assert trained(cache, from_report=report) == trained(cache, from_report=report, technique="ros") == rows(0, 100)


def test_neither_a_later_sweep_nor_a_new_name_releases_the_test_set(swept):
    twostage.balance_all(swept[0], folds=2, output=swept[1], **QUICK)
    assert trained(swept[0].rename(swept[0].with_stem("renamed")), from_report=swept[1]) == rows(0, 100)


def test_results_from_before_0_2_keep_their_test_set(swept):
    shutil.rmtree("cache/.held-out")
    (swept[1] / "images.h5").unlink()
    assert trained(swept[0], from_report=swept[1]) == rows(0, 100)


def test_the_test_set_of_other_images_is_not_applied(swept, blobs, cache_of):
    assert trained(cache_of(*blobs((90, 40), seed=9))) == rows(0, 130)


def test_train_takes_a_test_set_or_a_column_of_its_own(blobs, cache_of):
    features, labels = blobs((90, 40))
    cache, test = cache_of(features, labels), cache_of(features[100:], labels[100:], "test")
    assert trained(cache, test=test) == trained(cache) == rows(0, 100)
    cache = cache_of(features + 1, labels, columns={"a": PARTS, "b": PARTS[::-1]})
    with pytest.raises(ValueError, match="a and b hold different splits"):
        twostage.train(cache)
    assert trained(cache, split_column="B") == rows(30, 130)


def test_a_column_of_train_and_test_is_followed_or_pooled_aloud(blobs, cache_of, capsys):
    cache = cache_of(*blobs((90, 40)), columns={"subset": PARTS})
    assert trained(cache) == rows(0, 100)
    parts = twostage.balance_all(cache, **QUICK).predictions["none"]
    assert (set(parts["validation"].ids), set(parts["test"].ids)) == (rows(0, 100), rows(100, 130))
    assert len(twostage.balance_all(cache, folds=5, **QUICK).predictions["none"]["validation"]) == 130
    assert 'rows of the column "subset" are pooled' in capsys.readouterr().err


def test_the_test_part_of_a_random_split_stays_out_of_that_sweeps_model(blobs, cache_of):
    cache = cache_of(*blobs((90, 40)))
    for seed in (0, 1):
        results = twostage.balance_all(cache, split="60/20/20", seed=seed, **QUICK)
        assert trained(cache) == rows(0, 130) - set(results.predictions["none"]["test"].ids)


def test_a_model_knows_resized_and_renamed_copies_of_its_pictures(lesions, embedded):
    for row, path in enumerate(embedded.dataset.paths[:20]):
        copy = Path("copies", embedded.dataset.classes[embedded.dataset.labels[row]], f"new{row}.png")
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((130, 130)).save(copy)
    predicted = twostage.predict(twostage.train(embedded, epochs=1), "copies")
    assert (predicted.seen, predicted.metrics) == (20, None)
