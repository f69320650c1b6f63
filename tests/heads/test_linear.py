from pathlib import Path

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import twostage
from twostage._runtime.threads import one_thread
from twostage.heads import linear
from twostage.sampling.techniques import TECHNIQUES

both_shapes = pytest.mark.parametrize("counts", [(200, 45), (220, 110, 30, 24)], ids=["two", "four"])


@pytest.fixture
def fits(monkeypatch):
    """The examples, layer and penalty of every regression so far."""
    found, regress = [], linear.regress

    def watched(examples, seed):
        found.append((examples, *regress(examples, seed)))
        return found[-1][1:]

    monkeypatch.setattr(linear, "regress", watched)
    return found


def scaled(examples):
    return ((examples.rows.dense() - examples.scaler.centre) / examples.scaler.scale).astype(np.float64)


def with_views(features):
    return features[:, None] + np.random.default_rng(1).normal(size=(len(features), 4, features.shape[1])) * 0.1


@both_shapes
@pytest.mark.parametrize("width", [3, 150])
@pytest.mark.parametrize("technique", ["none", "class-weight", "ros", "smote", "augment", "cluster-centroids"])
def test_it_is_scikit_learns_regression_at_the_chosen_penalty(technique, width, counts, blobs, fit_head, fits):
    features, labels = blobs(counts, width, spread=3 / width**0.5)
    fit_head("linear", technique, with_views(features), labels)
    examples, layer, penalty = fits[0]
    weights = "balanced" if technique == "class-weight" else None
    theirs = LogisticRegression(C=1 / penalty, class_weight=weights, tol=1e-9, max_iter=2000)
    theirs.fit(scaled(examples), examples.labels)
    assert np.linalg.norm(layer.kernel.T - theirs.coef_) < 0.02 * np.linalg.norm(theirs.coef_)
    np.testing.assert_allclose(layer.bias, theirs.intercept_, atol=0.03)


@pytest.mark.parametrize("technique", ["focal", "logit-adjust:tau=2", "smote:ratio=0.5+focal:gamma=1"])
def test_other_losses_reach_the_minimum_that_scipy_finds(technique, blobs, fit_head, fits):
    fit_head("linear", technique, *blobs((150, 60, 25), width=5, spread=2))
    examples, layer, penalty = fits[0]
    inputs, labels, (weights, shifts, gamma) = scaled(examples), examples.labels, examples.loss

    def objective(flat):
        kernel, bias = flat[:15].reshape(5, 3), flat[15:]
        log_p = log_softmax(inputs @ kernel + bias + shifts, axis=1)[np.arange(len(labels)), labels]
        return -(weights[labels] * (1 - np.exp(log_p)) ** gamma) @ log_p + penalty * (kernel**2).sum() / 2

    best = minimize(objective, np.zeros(18)).fun
    assert objective(np.r_[layer.kernel.ravel(), layer.bias]) == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize(("width", "spread"), [(4, 5), (200, 0.4), (200, 0.1)])
def test_the_chosen_penalty_is_about_the_best_for_new_rows(width, spread, blobs, fit_head):
    features, labels = blobs((400, 150, 80), width, spread)
    new, truth = blobs((4000, 1500, 800), width, spread, seed=1)
    model = fit_head("linear", "none", features, labels).model
    others = (LogisticRegression(C=C, max_iter=500).fit(features - 3, labels) for C in np.logspace(-4, 2, 13))
    with one_thread():
        best = min(log_loss(truth, other.predict_proba(new - 3)) for other in others)
    assert log_loss(truth, model.outputs(new[:, None]).mean) < best + 0.015


@pytest.mark.parametrize(
    "technique", ["none", "ros", "smote", "augment", "bagging:members=2", SMOTE(), RandomOverSampler()], ids=str
)
def test_copies_and_patients_do_not_pass_noise_off_as_signal(technique, fit_head):
    random = np.random.default_rng(0)
    groups = np.arange(600) // 3
    features, labels = random.normal(size=(200, 300))[groups] + 0.1 * random.normal(size=(600, 300)), groups % 5 // 4
    new = random.normal(size=(500, 1, 300)).astype(np.float32)

    def spread_of_logits(groups):
        scores = fit_head("linear", technique, with_views(features), labels, groups=groups).model.outputs(new).mean
        return np.log(scores[:, 1] / scores[:, 0]).std()

    assert spread_of_logits(groups) < 0.5 and spread_of_logits(None) > 1.5


@pytest.mark.parametrize("technique", [*(t.name for t in TECHNIQUES), SMOTE()], ids=str)
def test_no_group_lies_on_both_sides_of_an_inner_fold(technique, blobs, fit_head, fits):
    features, labels = blobs((140, 60, 40), spread=0.6)
    groups = np.arange(240) // 3
    # A column for each group shows what any sampled row is made of.
    marked = np.concatenate([with_views(features), np.eye(80)[groups, None].repeat(4, axis=1)], axis=2)
    fit_head("linear", technique, marked, labels, groups=groups)
    folds = [fold for examples, *_ in fits for fold in examples.inner_folds()]
    assert len(folds) == 4 * len(fits)
    for fold in folds:
        trained, held = ((rows.dense()[:, 12:] > 1e-4).any(axis=0) for rows in (fold.rows, fold.held_rows))
        assert trained.any() and held.any() and not (trained & held).any()


@pytest.mark.parametrize("technique", TECHNIQUES, ids=lambda technique: technique.name)
def test_held_out_rows_never_change_the_penalty_or_the_model(technique, blobs, fit_head):
    features, labels = blobs((200, 60, 40))
    held = np.arange(300) % 4 == 0
    others = np.where(held[:, None], features[::-1] * 30, features), np.where(held, labels[::-1], labels)
    first, second = (
        fit_head("linear", technique, with_views(x), y, rows=np.flatnonzero(~held)).model.heads
        for x, y in ((features, labels), others)
    )
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize(
    "technique", ["none", "ros", "rus", "focal", "bagging:members=2", RandomOverSampler()], ids=str
)
@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (30, 1), (9, 2, 1)])
def test_classes_too_small_to_split_are_still_learnt(counts, technique, blobs, fit_head):
    features, labels = blobs(counts, spread=20)
    scores = fit_head("linear", technique, features, labels).model.outputs(features[:, None]).decision
    assert (scores.argmax(axis=1) == labels).all()


def test_train_keeps_the_caches_groups_whole_inside_its_fits(cache_of):
    random = np.random.default_rng(0)
    groups = np.arange(600) // 3
    features = random.normal(size=(200, 300))[groups] + 0.3 * random.normal(size=(600, 300))
    model = twostage.train(cache_of(features, groups % 2, groups=groups), technique="none", head="linear", folds=2)
    assert np.linalg.norm(model.heads[0][0].kernel) < 0.5


def test_constant_features_give_the_priors(fit_head):
    features, labels = np.ones((40, 5), np.float32), np.arange(40) % 4 // 3
    scores = fit_head("linear", "none", features, labels).model.outputs(features[:1, None]).mean
    np.testing.assert_allclose(scores, [[0.75, 0.25]], atol=1e-4)


def test_the_recipe_changes_nothing(blobs, fit_head):
    tuned, paper = (fit_head("linear", "none", *blobs((60, 30)), recipe=name).model for name in ("tuned", "paper"))
    np.testing.assert_equal((tuned.heads, tuned.scale), (paper.heads, paper.scale))


def test_from_a_sweep_on_any_threads_to_a_models_file(blobs, cache_of):
    cache = cache_of(*blobs((150, 60, 30)))
    one, three = (
        twostage.balance_all(cache, heads="linear", folds=2, leaky=True, jobs=n, output=f"r{n}") for n in (1, 3)
    )
    assert [entry["name"] for entry in one.techniques if entry["status"] != "ok"] == ["augment"]
    for name, parts in one.predictions.items():
        np.testing.assert_array_equal(three.predictions[name]["validation"].scores, parts["validation"].scores)
        assert one[name]["leaky"] and three[name]["leaky"] == one[name]["leaky"]
    assert "logistic regression" in Path(one, "methods.md").read_text()
    model = twostage.train(cache, from_report=one, technique="bagging", folds=2)
    assert (model.card["head"], len(model.heads), len(model.heads[0])) == ("linear", 10, 1)
    np.testing.assert_array_equal(
        twostage.predict(model.path, cache).decision, model.outputs(cache.view_features).decision
    )
