"""`cv=` takes scikit-learn's splitters, through the real sweep."""

import numpy as np
import pytest
from sklearn import model_selection as selection
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import twostage
from twostage.evaluation.splitters import IN_NO_FOLD

QUICK = {"techniques": "threshold", "epochs": 2}
ROWS = np.arange(240)


@pytest.fixture
def cache(blobs, cache_of):
    """Eight large groups. The first five rows have no label, so a cohort's positions are not the cache's."""
    features, labels = blobs((180, 60))
    return cache_of(features, np.where(ROWS < 5, "", np.array(["a", "b"])[labels]), groups=ROWS // 30)


@pytest.mark.parametrize(
    "cv",
    [
        selection.GroupKFold(3),
        selection.StratifiedGroupKFold(4, shuffle=True, random_state=0),
        selection.GroupShuffleSplit(4, test_size=0.25, random_state=0),
        selection.LeaveOneGroupOut(),
        selection.LeavePGroupsOut(7),
        selection.PredefinedSplit(ROWS // 60 - 1),
        selection.KFold(4),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_the_folds_are_the_splitters_and_the_scores_scikit_learns(cv, cache):
    results = twostage.balance_all(cache, cv=cv, **QUICK)
    rows, metrics = results.predictions["threshold"]["validation"], results["threshold"]["validation"]
    folds = [
        rows[(rows.repeat == r) & (rows.fold == f)] for r, f in sorted({*zip(rows.repeat, rows.fold, strict=True)})
    ]
    groups = None if isinstance(cv, selection.KFold | selection.PredefinedSplit) else cache.groups
    splits = list(cv.split(cache.features, cache.dataset.labels, groups))
    assert [list(fold.ids) for fold in folds] == [list(cache.dataset.ids[own[own >= 5]]) for _, own in splits]
    assert sum(results["threshold"]["counts_before"].values()) == pytest.approx(
        np.mean([(own >= 5).sum() for own, _ in splits]), abs=1
    )
    assert metrics["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(rows.labels, rows.predicted))
    assert metrics["auc"] == pytest.approx(np.mean([roc_auc_score(f.labels, f.probabilities[:, 1]) for f in folds]))
    assert (rows.weights == 1).all() and type(cv).__name__ in results.data["command"]


def test_scoring_the_same_rows_again_does_not_narrow_the_intervals(blobs, cache_of):
    cache, widths = cache_of(*blobs((180, 60))), []
    for repeats in (1, 6):
        cv = selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=repeats, random_state=0)
        results = twostage.balance_all(cache, cv=cv, **QUICK)
        widths.append(np.ptp(results["threshold"]["validation"]["intervals"]["balanced_accuracy"]))
        assert (results.data["protocol"]["folds"], results.data["protocol"]["repeats"]) == (3, repeats)
    assert widths[1] > 0.8 * widths[0]


def test_a_generator_of_pairs_is_followed_and_rows_in_no_fold_are_counted(cache):
    pairs = ((ROWS[:120], group == ROWS // 30) for group in (4, 5))
    results = twostage.balance_all(cache, cv=pairs, **QUICK)
    assert len(results.predictions["threshold"]["validation"]) == 60 and "<2 pairs" in results.data["command"]
    assert sum(item["reason"] == IN_NO_FOLD for item in results.data["left_out"]) == 60


def test_a_number_is_that_of_the_folds(cache):
    assert twostage.balance_all(cache, cv=3, **QUICK).data["protocol"]["folds"] == 3


@pytest.mark.parametrize(
    ("cv", "cause"),
    [
        (selection.StratifiedKFold(3, shuffle=True, random_state=0), "groups on both sides"),
        ([(ROWS, ROWS[:30])], "groups on both sides"),
        (selection.GroupKFold(20), "n_splits=20"),
        ([(ROWS[:120], ROWS[120:] + 1)], "from 0 to 239"),
        ([(ROWS[:120].repeat(2), ROWS[120:])], "a row twice"),
        ([ROWS], "cannot use these splits"),
        ([], "no split validates"),
        ("group", "a scikit-learn splitter"),
        (selection.GroupKFold, "a scikit-learn splitter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_splits_that_leak_or_make_no_sense_are_refused(cv, cause, cache):
    with pytest.raises(ValueError, match=f"^cv: .*{cause}"):
        twostage.balance_all(cache, cv=cv, **QUICK)


def test_folds_without_a_class_to_train_on_or_to_rank_against_are_refused(blobs, cache_of):
    features, labels = blobs((60, 30))
    cache = cache_of(features, labels)
    with pytest.raises(ValueError, match=r"^cv: .*hold no other class"):
        twostage.balance_all(cache, cv=selection.LeaveOneGroupOut(), **QUICK)
    common = np.flatnonzero(labels == 0)[:40]
    with pytest.raises(twostage.TwostageError, match="no b image to train on"):
        twostage.balance_all(cache, cv=[(common, np.setdiff1d(np.arange(90), common))], **QUICK)
    with pytest.raises(ValueError, match=r"^cv: .*alternative"):
        twostage.balance_all(cache, cv=selection.GroupKFold(3), folds=3)


def test_row_numbers_are_those_of_the_first_cache_and_the_groups_those_of_all(blobs, cache_of):
    features, labels = blobs((180, 60))
    ids = np.array([f"i{row}" for row in ROWS])
    first = cache_of(features, labels, "first", ids=ids)
    second = cache_of(features[:1:-1, :4], labels[:1:-1], "second", ids=ids[:1:-1], groups=ROWS[:1:-1] // 2)
    results = twostage.balance_all([first, second], cv=[(ROWS[:160], ROWS[160:])], **QUICK)
    assert set(results.predictions["threshold (second)"]["validation"].ids) == set(ids[160:])
    with pytest.raises(ValueError, match="trains on i160 and validates on i161"):
        twostage.balance_all([first, second], cv=[(ROWS[:161], ROWS[161:])], **QUICK)
