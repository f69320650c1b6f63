import re

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import twostage
from twostage.report.many_classes import commonest_confusions, shown_classes

COUNTS = {f"kind{number:03}": 6 + number % 3 for number in range(149)} | {"melanoma": 7}


@pytest.fixture(scope="module")
def many(sweep):
    return sweep(COUNTS, techniques="none,ros", folds=2, by="sex", lr=0.05)


def test_cancers_and_the_rarest_and_commonest_are_shown():
    counts = {f"c{size}": size for size in range(100)} | {"BCC": 50, "melanoma": 51}
    names, note = shown_classes(counts)
    assert names == [*(f"c{size}" for size in (*range(1, 10), *range(91, 100))), "BCC", "melanoma"]
    assert "Of 102 classes, 20 are shown" in note
    assert shown_classes(few := dict(list(counts.items())[:60])) == (list(few), "")


def test_the_commonest_confusions_are_the_largest_cells_off_the_diagonal():
    matrix = confusion_matrix(list("aaaaaabbbccc"), list("aaabbcbaaccc"))
    found = commonest_confusions(matrix.tolist(), "abc", 2)
    assert found == [("b", "a", 2, 2 / 3), ("a", "b", 2, 2 / 6)]
    assert commonest_confusions(np.eye(3).tolist(), "abc", 2) == []


def test_a_sweep_names_every_class_once_and_otherwise_only_some(many):
    page = (many.folder / "report.html").read_text(encoding="utf-8")
    # This one is neither rare nor common.
    assert len(re.findall(r'<th scope="row">kind100\b', page)) == 1 and len(page) < 700_000
    assert "Of 150 classes, 20 are shown" in page and "6 to 8 in each of 150 classes" in page
    assert "Commonest confusions" in (many.folder / "figures/best-confusion-validation.svg").read_text(encoding="utf-8")
    assert "kind100" not in (many.folder / "table.tex").read_text(encoding="utf-8")
    assert "recall[kind100]" in (many.folder / "table.csv").read_text(encoding="utf-8")


def test_an_outside_validation_and_an_audit_stay_small(cache_of):
    cache = cache_of(COUNTS)
    model = twostage.train(cache, technique="none", epochs=2, lr=0.05)
    folder = twostage.evaluate(model, cache_of(dict.fromkeys([*COUNTS, "new"], 2), seed=1)).folder
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(f">{name}" in page for name in (*COUNTS, "new")) and len(page) < 500_000
    assert len(list(folder.glob("figures/*.svg"))) == 60 and list(folder.glob("figures/roc-*-melanoma.pdf"))
    twostage.audit(cache, output=folder)
    assert "6 to 8 in each of 150 classes" in (folder / "audit.html").read_text(encoding="utf-8")


def test_of_very_many_classes_enough_scores_are_stored_to_draw_the_same_report(sweep, tmp_path):
    results = sweep({f"kind{number}": 6 for number in range(210)}, techniques="none", folds=2, lr=0.05)
    whole, stored = (own.predictions["none"]["validation"] for own in (results, twostage.read_results(results)))
    for scores, kept in ((whole.scores, stored.scores), (whole.probabilities, stored.probabilities)):
        np.testing.assert_array_equal(np.sort(kept)[:, -10:], np.sort(scores)[:, -10:])
        assert (kept == scores)[np.arange(len(kept)), whole.labels].all() and (kept > 0).mean() < 0.1
    twostage.redraw(results.folder, output=tmp_path / "again")
    for name in ("report.html", "predictions.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (results.folder / name).read_bytes()
