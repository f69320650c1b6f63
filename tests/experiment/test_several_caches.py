"""Caches of the same images, ranked together."""

import gc
import shlex
import shutil
import weakref
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import twostage
from twostage import TwostageError
from twostage.evaluation.joining import DISPUTED, MISSING
from twostage.experiment import preparation, tasks
from twostage.formats.cache import write_cache

QUICK = {"techniques": "none,threshold", "epochs": 2, "folds": 3, "learning_curve": False}
COUNT = 240
EVERY = np.arange(COUNT)


@pytest.fixture
def made(cache_of):
    """A function that makes a cache of some of one set of images, in which the classes lie `signal` apart."""

    def make(name, signal=1.0, rows=EVERY, *, seed=0, width=6, start="i", change=None, columns=None, **arrays):
        labels = np.random.default_rng(7).permutation(np.arange(COUNT) % 4 // 3)
        features = np.random.default_rng(seed).normal(size=(COUNT, width)) + signal * labels[:, None]
        features, labels = change(features, labels) if change else (features, labels)
        arrays = {key: np.asarray(values)[rows] for key, values in arrays.items()}
        columns = columns and {key: np.asarray(values)[rows] for key, values in columns.items()}
        return cache_of(features[rows], labels[rows], name, columns, ids=[f"{start}{row}" for row in rows], **arrays)

    return make


def reasons(results):
    return {item["name"]: item["reason"] for item in results.data["left_out"]}


def ids(rows):
    return {f"i{row}" for row in rows}


def trained(*cache, **options):
    return set(twostage.train(*cache, epochs=1, overwrite=True, **options).trained_on.ids)


def test_each_cache_scores_as_it_does_alone_whatever_the_order_of_its_rows(made):
    weak, strong = made("weak", 0.2), made("strong", seed=1)
    alone = twostage.balance_all(strong, output="alone", **QUICK)
    shuffled = made("strong", rows=np.random.default_rng(0).permutation(COUNT), seed=1)
    results = twostage.balance_all(cache=[weak, shuffled], **QUICK)
    assert results.folder == Path("reports/weak+strong")
    assert {(entry["cache"], entry["head"]) for entry in results.techniques} == {
        (f"cache/{name}.h5", "mlp") for name in ("weak", "strong")
    }
    ours, theirs = (own["validation"] for own in (results.predictions["none (strong)"], alone.predictions["none"]))
    np.testing.assert_equal((ours.ids, ours.scores), (theirs.ids, theirs.scores))
    assert repr(twostage.read_results(results)) == repr(results)


def test_the_verdict_names_the_features_and_then_the_technique_with_their_mean_differences(made):
    results = twostage.balance_all([made("weak", 0.1), made("strong", seed=1)], **QUICK)
    features, technique = results.data["choices"]
    assert (features["kind"], features["chosen"], technique["kind"]) == ("features", "strong", "technique")
    scores = {
        name: balanced_accuracy_score(parts["validation"].labels, parts["validation"].predicted)
        for name, parts in results.predictions.items()
    }
    lead = np.mean([scores[f"{name} (strong)"] - scores[f"{name} (weak)"] for name in ("none", "threshold")])
    behind = features["options"][1]
    assert behind["lead"] == pytest.approx(lead) and behind["shown"] and 0 < behind["interval"][0] < lead
    assert results.advice.startswith("Use the features of `strong` and the technique")
    assert all("The choice of features matters" in text for text in (results.verdict, results.advice))
    assert repr(results).count("The choice of features") == 1 and set(results.data["beats"]) <= set(scores)
    assert all("(strong)" in baseline for baseline in results.data["beats"])


@pytest.mark.parametrize("signal", [0, 0.5])
def test_equally_good_caches_are_seldom_said_to_differ(signal, made):
    claims = 0
    for seed in range(8):
        caches = [made(name, signal, seed=10 * seed + at) for at, name in enumerate("abc")]
        results = twostage.balance_all(caches, seed=seed, **QUICK)
        claims += "features matters" in results.verdict
    assert claims <= 1


def test_a_copy_of_a_cache_ties_with_it(made):
    cache = made("one")
    results = twostage.balance_all([cache, shutil.copy(cache, "two.h5")], **QUICK)
    assert [own["lead"] for own in results.data["choices"][0]["options"]] == [0, 0]
    assert "features is not shown to matter" in results.verdict


def test_rows_that_one_cache_lacks_disputes_or_finds_absurd_are_left_out_for_all(made):
    def spoil(features, labels):
        features[10], labels[11] = 1e12, 1 - labels[11]
        return features, np.where(EVERY == 12, "", np.array(["A", "B"])[labels])

    caches = made("a", rows=EVERY[2:]), made("b", rows=EVERY[:-1], seed=1, change=spoil), made("c", seed=2)
    results = twostage.balance_all(caches, **QUICK)
    found = reasons(results)
    assert "absurd" in found.pop("i10") and len(results.data["left_out"]) == 6
    assert found == {"i0": MISSING, "i1": MISSING, "i239": MISSING, "i11": DISPUTED, "i12": "no label"}
    for parts in results.predictions.values():
        assert set(parts["validation"].ids) == ids(EVERY) - reasons(results).keys()


def test_groups_are_those_of_all_caches_together_in_the_sweep_and_in_train(made):
    pairs = made("a", groups=EVERY // 2)
    chained = made(
        "b", rows=EVERY[::-1], seed=1, columns={"lesion_id": [f"L{r // 4}{r % 4 in (1, 2) or r}" for r in EVERY]}
    )
    rows = twostage.balance_all([pairs, chained], **QUICK).predictions["none (b)"]["validation"]
    assert len({(int(name[1:]) // 4, fold) for name, fold in zip(rows.ids, rows.fold, strict=True)}) == COUNT // 4
    assert "in 60 groups" in twostage.train(pairs, epochs=1).card["training_data"]["grouping"]


def test_rows_that_one_backbone_was_fine_tuned_on_are_scored_for_no_cache(made):
    plain, tuned = made("plain", groups=EVERY // 2), made("tuned", seed=1)
    write_cache(replace(tuned, embedder=replace(tuned.embedder, seen=tuned.fingerprints.take(EVERY[:41]))))
    for parts in twostage.balance_all([plain, tuned], **QUICK).predictions.values():
        assert set(parts["validation"].ids) == ids(EVERY[42:])


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"start": "other"}, "have 0 images in common"),
        ({"change": lambda features, labels: (features, 1 - labels)}, "disagree on the labels of 240"),
        ({"change": lambda features, labels: (features, np.full(COUNT, ""))}, "b.h5 has no labels"),
        (None, "are the same cache"),
    ],
)
def test_caches_that_cannot_be_compared_are_refused_and_nothing_is_written(other, cause, made):
    caches = [made("a"), made("b", seed=1, **other) if other else "cache/../cache/a.h5"]
    with pytest.raises(ValueError, match=f"^cache.*{cause}"):
        twostage.balance_all(caches, **QUICK)
    assert not Path("reports").exists()


def test_a_merge_reconciles_two_namings_of_the_classes(made):
    other = made("b", seed=1, change=lambda features, labels: (features, np.array(["0", "1"])[labels]))
    results = twostage.balance_all([made("a"), other], merge={"a": "0", "b": "1"}, **QUICK)
    assert results.data["protocol"]["counts"] == {"a": 180, "b": 60}
    assert twostage.train(other, epochs=1).classes == ("a", "b")


def test_arrays_without_ids_are_paired_in_order_only_if_their_labels_are(blobs):
    features, labels = blobs((60, 30))
    a, b, c = (
        twostage.import_features(features[::step, :width], labels=labels[::step], name=f"w{width}")
        for width, step in ((4, 1), (8, 1), (12, -1))
    )
    assert twostage.balance_all([a, b], **QUICK).data["protocol"]["images"] == 90
    with pytest.raises(TwostageError, match="matched by their ids"):
        twostage.balance_all([a, c], **QUICK)


def test_caches_with_one_stem_are_told_apart_by_their_folders(made):
    for folder, signal in (("x", 0.1), ("y", 1)):
        Path(folder).mkdir()
        shutil.move(made("same", signal), folder)
    results = twostage.balance_all(["x/same.h5", "y/same.h5"], **QUICK)
    assert results.recommended.endswith("(y/same)")
    assert twostage.train(epochs=1).card["training_data"]["source"] == str(Path("y/same.h5"))


def test_images_are_found_under_other_names_formats_and_in_imported_features(embedded):
    names = np.array(embedded.dataset.classes)[embedded.dataset.labels]
    for row, path in enumerate(embedded.dataset.paths[1:], 1):
        (copy := Path("copies", names[row], f"{997 * row % 101}x.png")).parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).save(copy) if row % 2 else shutil.copy(path, copy.with_suffix(".jpg"))
    renamed = twostage.embed("copies")
    files = [f"{name}.JPG" for name in embedded.dataset.ids[::-1]]
    imported = twostage.import_features(embedded.features[::-1], labels=names[::-1], ids=files, name="imported")
    results = twostage.balance_all([imported, embedded, renamed], **QUICK)
    assert list(reasons(results).values()) == [MISSING] and "in 30 groups" in results.data["protocol"]["grouping"]
    scores = [results.predictions[f"none ({name})"]["validation"].scores for name in ("imported", "lesions", "copies")]
    np.testing.assert_array_equal(scores[0], scores[1])
    np.testing.assert_allclose(scores[2], scores[1], atol=0.05)
    assert "data:image/jpeg" in Path(results, "report.html").read_text()


@pytest.fixture
def tested(made):
    """Two caches and their tests. Only the first knows that its first two images show a lesion of the test set."""
    lesions = {"lesion_id": [f"L{max(row, 1)}" for row in EVERY]}
    test_lesions = {"lesion_id": [f"L{1000 * row + 1}" for row in EVERY]}
    caches = made("a", 0.1, columns=lesions), made("b", seed=1, width=9)
    tests = [
        made("ta", 0.1, EVERY[:80], seed=2, start="t", columns=test_lesions),
        made("tb", rows=EVERY[78::-1], seed=3, width=9, start="t"),
    ]
    return caches, tests


def test_test_caches_are_paired_by_their_features(tested):
    caches, tests = tested
    results = twostage.balance_all(caches, test=tests[::-1], **QUICK)
    assert [own["test_cache"] for own in results.data["caches"]] == ["cache/ta.h5", "cache/tb.h5"]
    assert results["threshold (b)"]["test"]["auc"] > 0.9 > results["threshold (a)"]["test"]["auc"]
    assert reasons(results).keys() == {"i0", "i1", "t79"} and len(results.predictions["none (a)"]["test"]) == 79
    with pytest.raises(ValueError, match=r"^test: no test cache has the features of cache[/\\]b\.h5"):
        twostage.balance_all(caches, test=tests[0], **QUICK)
    with pytest.raises(ValueError, match="more than once"):
        twostage.balance_all(caches[0], test=tests, **QUICK)


def test_test_caches_of_different_images_are_refused(tested, made):
    caches, tests = tested
    with pytest.raises(ValueError, match=r"^test: .* 0 images in common"):
        twostage.balance_all(caches, test=[tests[0], made("tc", seed=4, width=9, start="u")], **QUICK)


def test_the_printed_commands_work_and_what_any_cache_held_out_stays_out(tested, command):
    caches, tests = tested
    results = twostage.balance_all(caches, test=tests, output="my report", **QUICK)
    command(*shlex.split(results.data["command"])[1:], "-o", "again")
    assert twostage.read_results("again").verdict == results.verdict
    assert str(Path("cache/b.h5")) in command(*shlex.split(results.advice.split("`")[-2])[1:]).stdout
    assert trained(caches[1]) == ids(EVERY[2:])
    shutil.rmtree("cache/.held-out")
    redrawn = Path(twostage.redraw(results, output="paper/report")).resolve()
    with chdir("paper"):
        assert trained(from_report=redrawn) == ids(EVERY[2:])


def test_a_split_that_one_cache_knows_holds_for_both(made):
    parts = np.where(EVERY < 180, "train", "test")
    plain, marked = made("plain"), made("marked", seed=1, columns={"part": parts})
    options = QUICK | {"folds": None}
    results = twostage.balance_all([plain, marked], output="elsewhere", **options)
    assert set(results.predictions["none (plain)"]["test"].ids) == ids(EVERY[180:])
    assert trained(plain) == ids(EVERY[:180])
    with pytest.raises(ValueError, match="splits 120 images otherwise"):
        twostage.balance_all([marked, made("other", seed=2, columns={"part": parts[::-1]})], **options)


def test_the_test_part_of_a_random_split_stays_out_of_every_caches_model(made):
    caches = made("a"), made("b", rows=EVERY[::-1], seed=1)
    results = twostage.balance_all(caches, **QUICK | {"folds": None, "split": "60/20/20"})
    assert trained(caches[0]) == trained(caches[1]) == ids(EVERY) - set(results.predictions["none (a)"]["test"].ids)


def test_train_takes_the_pick_of_all_or_that_of_the_named_cache(made):
    weak, strong = made("weak", 0.55), made("strong", 3, seed=1)
    alone = twostage.balance_all(weak, output="alone", **QUICK)
    results = twostage.balance_all([weak, strong], **QUICK)
    assert (results.recommended, alone.recommended) == ("none (strong)", "threshold")

    def choice(*cache, **options):
        card = twostage.train(*cache, **options).card
        return Path(card["training_data"]["source"]).stem, card["technique"]

    assert choice() == choice(from_report=results) == ("strong", "none")
    assert choice(weak) == choice(from_report=results, technique="threshold (weak)") == ("weak", "threshold")
    with pytest.raises(ValueError, match=r"an entry of cache[/\\]weak\.h5"):
        choice(strong, from_report=results, technique="threshold (weak)")
    with pytest.raises(ValueError, match="did not compare the features"):
        choice(made("third", width=3), from_report=results)


def test_fits_of_fewer_caches_are_reused_and_a_comparison_is_not_replaced_by_less(made, monkeypatch):
    fitted, real = [], tasks.fit
    monkeypatch.setattr(tasks, "fit", lambda *given: fitted.append(given[2].features) or real(*given))
    a, b, c = (made(name, seed=seed) for seed, name in enumerate("abc"))
    for caches, new in (([a], {"a"}), ([a, b], {"b"}), ([a, b], set()), ([c, b, a], {"c"})):
        fitted.clear()
        twostage.balance_all(caches, **QUICK)
        assert set(fitted) == new
    twostage.balance_all([a, b], output="reports/a", **QUICK)
    with pytest.raises(TwostageError, match=r"a comparison with cache[/\\]b\.h5"):
        twostage.balance_all(a, **QUICK)


def test_one_caches_features_are_in_memory_at_a_time(made, monkeypatch):
    loaded, alive, real = [], [], preparation.Design.with_features

    def noting(design, cache, features, test_features):
        alive.append(sum(earlier() is not None for earlier in loaded) + len(cache.view_features))
        loaded.append(weakref.ref(features))
        return real(design, cache, features, test_features)

    monkeypatch.setattr(preparation.Design, "with_features", noting)
    paths = [made(name, signal, seed=seed).path for seed, (name, signal) in enumerate([("a", 1), ("b", 0), ("c", 0)])]
    gc.disable()
    try:
        twostage.balance_all(paths, **QUICK | {"learning_curve": True, "techniques": "none,smote-enn"})
    finally:
        gc.enable()
    assert alive == [0, 0, 0, 0]
