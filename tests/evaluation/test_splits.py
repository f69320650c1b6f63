import numpy as np
import pytest

from twostage import TwostageError
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.splits import SplitProtocol, assign, plan


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "protocol", [{}, {"folds": 3, "repeats": 2}, {"split": "80/10/10"}, {"split": "0.7/0.3"}], ids=str
)
def test_no_group_crosses_a_fold_and_every_class_trains(protocol, seed, blobs, cache_of):
    features, labels = blobs((200, 60, 12), seed=seed)
    groups = np.random.default_rng(seed).integers(110, size=len(labels))
    folds = plan(Cohort.of_cache(cache_of(features, labels, groups=groups)), SplitProtocol(**protocol, seed=seed)).folds
    for fold in folds:
        sides = [
            set(groups[rows]) for rows in (fold.training, *(r for part, r in fold.scored.items() if part != "training"))
        ]
        assert sum(map(len, sides)) == len(set(groups))
        assert set(labels[fold.training]) == {0, 1, 2} and set(fold.scored["training"]) <= set(fold.training)
    if "split" not in protocol:
        validated = np.concatenate([fold.scored["validation"] for fold in folds])
        assert set(np.bincount(validated)) == {protocol.get("repeats", 1)}


@pytest.mark.parametrize("shares", [[0.2] * 5, [0.8, 0.1, 0.1]], ids=str)
def test_each_class_is_dealt_in_proportion(shares):
    labels = np.repeat([0, 1, 2], [1003, 101, 20])
    parts = assign(labels, np.arange(len(labels)), shares, np.random.default_rng(0))
    for label, count in enumerate(np.bincount(labels)):
        np.testing.assert_allclose(np.bincount(parts[labels == label]), np.multiply(shares, count), atol=1.5)


@pytest.mark.parametrize(
    "options",
    [{"split": "80"}, {"split": "80/30"}, {"split": "a/b"}, {"folds": 1}, {"folds": 3, "split": "80/20"}],
    ids=str,
)
def test_an_impossible_protocol_is_refused(options):
    with pytest.raises(TwostageError, match=r"--(split|folds)"):
        SplitProtocol(**options)
