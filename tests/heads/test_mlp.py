from itertools import chain

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from scipy.special import softmax
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from twostage import Head
from twostage.heads import losses, mlp
from twostage.heads.dense_kernels import Inputs
from twostage.heads.mlp_kernels import Dropout, train_epoch
from twostage.heads.mlp_state import initial_state, layers_of
from twostage.heads.recipes import RECIPES
from twostage.sampling.rows import VirtualRows


@pytest.mark.parametrize("decay", [0.0, 0.5], ids=["adam", "adamw"])
@pytest.mark.parametrize("counts", [(250, 70), (200, 80, 40)], ids=["sigmoid", "softmax"])
def test_the_head_follows_keras_for_100_steps(counts, decay, blobs):
    from twostage.backbones.layers import keras

    features, labels = blobs(counts, width=50)
    random, two = np.random.default_rng(0), len(counts) == 2
    state = initial_state(50, 128, len(counts), random)
    last = keras.layers.Dense(1, "sigmoid") if two else keras.layers.Dense(len(counts), "softmax")
    network = keras.Sequential([keras.Input((50,)), keras.layers.Dense(128, "relu"), last])
    network.set_weights(start := list(chain(*layers_of(state))))
    optimizer = keras.optimizers.Adam(1e-3, weight_decay=decay or None)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    network.compile(optimizer, "binary_crossentropy" if two else "sparse_categorical_crossentropy")
    data = Inputs(features, *VirtualRows.of(features).parts, labels, np.zeros(50, np.float32), np.ones(50, np.float32))
    dropout = Dropout(np.ones(50, np.float32), np.ones(128, np.float32), np.zeros(32, np.int64))
    for step in range(100):
        batch = random.permutation(len(labels))[:32]
        ours, _ = train_epoch(
            state, data, batch, dropout, losses.cross_entropy(np.array(counts)), 32, np.array([1e-3]), decay, step
        )
        network.reset_metrics()
        assert ours == pytest.approx(float(network.train_on_batch(features[batch], labels[batch])), rel=1e-3)
    # By norm, since rounding can put one row on the other side of one unit's ReLU.
    for ours, theirs, first in zip(chain(*layers_of(state)), network.get_weights(), start, strict=True):
        assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs - first)


@pytest.mark.parametrize(("width", "units", "classes"), [(1, 1, 3), (64, 64, 4), (1100, 70, 67)])
def test_a_step_follows_the_gradient_at_any_size_with_dropout_and_interpolated_rows(width, units, classes):
    random = np.random.default_rng(1)
    basis, centre, inverse = (random.normal(size=shape).astype(np.float32) for shape in ((9, width), width, width))
    rows = VirtualRows(basis, *random.integers(9, size=(2, 7)), random.random(7, np.float32))
    labels, offsets = random.integers(classes, size=7), random.integers(50, size=7)
    masks = [2 * (random.random(50 + size) < 0.5).astype(np.float32) for size in (width, units)]
    state = initial_state(width, units, classes, random)
    (first, _), (second, _) = layers_of(state)
    data, loss = Inputs(basis, *rows.parts, labels, centre, inverse), losses.cross_entropy(np.ones(classes))
    train_epoch(state, data, np.arange(7), Dropout(*masks, offsets), loss, 7, np.array([1.0]), 0.0, 0)
    inputs = (rows.dense() - centre) * inverse * masks[0][offsets[:, None] + np.arange(width)]
    gates = (inputs @ first > 0) * masks[1][offsets[:, None] + np.arange(units)]
    slopes = (softmax(inputs @ first * gates @ second, axis=1) - np.eye(classes)[labels]) / 7
    gradients = inputs.T @ (slopes @ second.T * gates), (inputs @ first * gates).T @ slopes
    for before, gradient, (after, _) in zip((first, second), gradients, layers_of(state), strict=True):
        np.testing.assert_allclose(before - after, gradient / (np.abs(gradient) + 1e-7 / 0.001**0.5), atol=0.01)


def test_setting_dead_units_aside_changes_no_score(blobs, monkeypatch):
    features, labels = blobs((300, 100, 50), width=40)
    head, dead, dead_units = Head(recipe="paper", lr=0.01), [], mlp._dead_units
    monkeypatch.setattr(mlp, "_dead_units", lambda *given: dead.append(dead_units(*given)) or dead[-1])
    # These rows lie where the dead units fire.
    scores = head.fit(features, labels).predict_proba(features - 3)
    assert sum(map(np.sum, dead)) > 10
    monkeypatch.setattr(mlp, "_dead_units", lambda *given: np.zeros(128, bool))
    np.testing.assert_allclose(head.fit(features, labels).predict_proba(features - 3), scores, atol=1e-3)


def test_the_tuned_recipe_gives_every_technique_the_same_steps():
    assert len({RECIPES["tuned"].epoch_rows(5000, sampled) for sampled in (300, 5000, 28_000)}) == 1
    assert RECIPES["paper"].epoch_rows(5000, 28_000) == 28_000


def test_class_weights_are_scikit_learns_balanced_ones():
    from sklearn.utils.class_weight import compute_class_weight

    expected = compute_class_weight("balanced", classes=np.arange(3), y=np.repeat([0, 1, 2], [70, 20, 10]))
    np.testing.assert_allclose(losses.class_weighted(np.array([70, 20, 10])).weights, expected)


@parametrize_with_checks([Head(epochs=30, lr=0.01)])
def test_the_estimator_keeps_scikit_learns_contract(estimator, check):
    check(estimator)


def test_the_estimator_works_in_an_imbalanced_learn_pipeline(blobs):
    features, labels = blobs((200, 30), spread=2)
    pipeline = make_pipeline(SMOTE(random_state=0), Head())
    assert (
        cross_val_score(pipeline, features, np.array(["no", "yes"])[labels], scoring="balanced_accuracy").mean() > 0.85
    )
