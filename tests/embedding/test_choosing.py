"""Which backbone, views and precision a cache gets and keeps."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import twostage
from twostage.backbones import engines

OLD_CACHE = Path(__file__).parents[1] / "formats/1/cache.h5"


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """A function that says whether eight bits are quick here, and which GPU there is. At first: yes, and none."""

    def become(*, quick=True, card=None):
        monkeypatch.setattr(engines, "is_quick_in_eight_bits", lambda: quick)
        monkeypatch.setattr(engines, "gpu", lambda: card)

    become()
    return become


@pytest.fixture(scope="module")
def files(lesions):
    return sorted(lesions[0].iterdir())[:4]


def kind(cache):
    return cache.embedder.backbone, cache.embedder.views, cache.embedder.precision


@pytest.mark.parametrize(
    ("hardware", "options", "precision"),
    [
        ({}, {}, "int8"),
        ({}, {"precision": "Float32"}, "float32"),
        ({"quick": False}, {}, "float32"),
        ({"card": ("T4", 7)}, {}, "float32"),
        ({"card": ("T4", 7)}, {"engine": "litert"}, "int8"),
    ],
)
def test_a_new_cache_gets_lesion_features_at_the_fastest_precision(hardware, options, precision, machine, files):
    machine(**hardware)
    cache = twostage.embed(files, **options)
    assert kind(cache) == ("mobilenetv2-lesion", 1, precision)
    assert twostage.info(cache)["embedder"]["precision"] == precision


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_a_rerun_on_any_machine_adds_rows_of_the_same_kind(precision, machine, files):
    options = {"backbone": "mobilenetv2", "views": 2, "precision": precision}
    whole = twostage.embed(files, output="whole.h5", **options)
    twostage.embed(files[:2], output="grown.h5", **options)
    machine(quick=precision == "float32")
    grown = twostage.embed(files, output="grown.h5")
    assert kind(grown) == kind(whole)
    assert kind(twostage.embed(files[:1], backbone=whole, output="test.h5"))[:2] == kind(whole)[:2]
    np.testing.assert_array_equal(grown.view_features, whole.view_features)


def test_eight_bit_rows_are_never_joined_by_float_ones(files):
    before = twostage.embed(files[:2], output="a.h5").features
    with pytest.raises(twostage.ArgumentError, match="eight bits"):
        twostage.embed(files, output="a.h5", precision="float32")
    with pytest.raises(twostage.ArgumentError, match="only LiteRT"):
        twostage.embed(files, output="a.h5", engine="compiled")
    replaced = twostage.embed(files, output="a.h5", precision="float32", overwrite=True)
    np.testing.assert_array_equal(replaced.features, twostage.embed(files, output="b.h5", precision="float32").features)
    assert not np.array_equal(replaced.features[:2], before)


def test_a_cache_of_the_first_release_keeps_its_features(files):
    shutil.copy(OLD_CACHE, "old.h5")
    record = twostage.info("old.h5")["embedder"]
    kept = record["backbone"], record["views"], "float32"
    assert kind(twostage.embed(files, output="old.h5", overwrite=True)) == kept
    assert kind(twostage.embed(files, backbone=OLD_CACHE, output="test.h5")) == kept


def test_a_model_scores_features_of_the_other_precision(lesions, machine):
    eight, full = (
        twostage.embed(lesions[0], labels=lesions[1], precision=precision, output=f"{precision}.h5")
        for precision in ("auto", "float32")
    )
    model = twostage.train(eight)
    own, other = twostage.predict(model, eight), twostage.predict(model, full)
    assert 0 < np.abs(own.probabilities - other.probabilities).mean() < 0.02 and not other.unfamiliar.any()
    machine(quick=False)
    np.testing.assert_allclose(twostage.predict(model, lesions[0]).probabilities, other.probabilities, atol=1e-6)


def test_a_mismatch_gives_options_that_mend_it(lesions, files, command):
    model = twostage.train(twostage.embed(lesions[0], labels=lesions[1], backbone="mobilenetv2", views=2))
    other = twostage.embed(files, output="other.h5")
    with pytest.raises(twostage.TwostageError, match="--backbone mobilenetv2 --views 2") as refusal:
        twostage.predict(model, other)
    command("embed", *files, "-o", other, *shlex.split(str(refusal.value).partition("images with ")[2].rstrip(".")))
    assert len(twostage.predict(model, other).probabilities) == len(files)


@pytest.mark.parametrize("options", [{"views": 3}, {"views": 0}, {"precision": "half"}], ids=str)
def test_other_values_are_refused(options, files):
    with pytest.raises(twostage.ArgumentError, match=next(iter(options))):
        twostage.embed(files, **options)
