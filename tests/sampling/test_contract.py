"""What every technique in the table has to do."""

from dataclasses import replace

import numpy as np
import pytest
from imblearn import combine, over_sampling, under_sampling

import twostage
from twostage._runtime.threads import one_thread
from twostage.experiment.candidates import Candidate
from twostage.experiment.fitting import draw, fit
from twostage.experiment.training_data import TrainingData
from twostage.formats.embedder import Embedder
from twostage.heads.recipes import recipe_named
from twostage.sampling.specs import technique_from
from twostage.sampling.techniques import TECHNIQUES

QUICK = recipe_named("tuned", epochs=2)
every_technique = pytest.mark.parametrize("technique", TECHNIQUES, ids=lambda technique: technique.name)
both_shapes = pytest.mark.parametrize("counts", [(200, 45), (220, 110, 30, 24)], ids=["two", "four"])


def training_data_of(features, labels, views=1):
    noise = np.random.default_rng(1).normal(size=(len(labels), views, features.shape[1])) * 0.1 * (views > 1)
    embedder = replace(Embedder.imported("test", features.shape[1]), views=views)
    return TrainingData(
        embedder, tuple("abcd"[: labels.max() + 1]), (features[:, None] + noise).astype(np.float32), labels
    )


def quick(technique):
    return Candidate(technique.name, technique, QUICK)


def library_sampler(name, labels, seed):
    counts = np.bincount(labels)
    common = np.flatnonzero(counts > counts.mean()).tolist()
    smote = over_sampling.SMOTE(k_neighbors=3, random_state=seed)
    vote = under_sampling.EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode")
    return {
        "rus": under_sampling.RandomUnderSampler(random_state=seed),
        "tomek": under_sampling.TomekLinks(sampling_strategy=common),
        **{f"nearmiss{version}": under_sampling.NearMiss(version=version) for version in (1, 2, 3)},
        "cluster-centroids": under_sampling.ClusterCentroids(random_state=seed),
        "ncr": under_sampling.NeighbourhoodCleaningRule(sampling_strategy=common, n_neighbors=3),
        "ros": over_sampling.RandomOverSampler(random_state=seed),
        "smote": smote,
        "smote:k=5:ratio=0.5": over_sampling.SMOTE(
            sampling_strategy={c: counts.max() // 2 for c in np.flatnonzero(counts < counts.max() // 2)},
            random_state=seed,
        ),
        "adasyn": over_sampling.ADASYN(random_state=seed),
        "borderline-smote": over_sampling.BorderlineSMOTE(random_state=seed),
        "smote-tomek": combine.SMOTETomek(smote=smote),
        "smote-enn": combine.SMOTEENN(smote=smote, enn=vote),
        "smote-enn:unanimous=true": combine.SMOTEENN(smote=smote),
        "bagging": under_sampling.RandomUnderSampler(replacement=True, random_state=seed),
    }[name]


@both_shapes
@pytest.mark.filterwarnings("ignore:The number of the samples")
@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize(
    "name",
    [t.name for t in TECHNIQUES if t.sampler and not t.single_views]
    + ["smote:k=5:ratio=0.5", "smote-enn:unanimous=true"],
)
def test_sampled_rows_are_imbalanced_learns_own(name, counts, width, blobs):
    features, labels = blobs(counts, width, spread=2 / width**0.5)
    training = np.flatnonzero(np.arange(len(labels)) % 5)
    training_data = training_data_of(features, labels)
    with one_thread():
        ours = draw(training_data, training_data.sample(training), technique_from(name), 7)[0][0]
    rows, theirs = library_sampler(name, labels[training], 7).fit_resample(features[training], labels[training])
    np.testing.assert_array_equal(ours.labels, theirs)
    np.testing.assert_allclose(ours.rows.dense(), rows, atol=1e-4)


@both_shapes
@every_technique
def test_held_out_rows_never_change_the_model(technique, counts, blobs):
    features, labels = blobs(counts)
    held = np.arange(len(labels)) % 4 == 0
    other_features = np.where(held[:, None], features[::-1] * 30 - 50, features)
    other_labels = np.where(held, labels[::-1], labels)
    with one_thread():
        first, second = (
            fit(training_data_of(x, y, views=8), np.flatnonzero(~held), quick(technique), 3, np.flatnonzero(held)).model
            for x, y in ((features, labels), (other_features, other_labels))
        )
    for name in ("centre", "scale", "decision_weights", "heads"):
        np.testing.assert_equal(getattr(first, name), getattr(second, name))


@both_shapes
def test_jobs_and_the_other_techniques_change_no_number(counts, blobs, cache_of):
    cache = cache_of(*blobs(counts))
    together = twostage.balance_all(cache, epochs=2, folds=3, jobs=3, output="together")
    assert [entry["name"] for entry in together.techniques if entry["status"] != "ok"] == ["augment"]
    for name, parts in together.predictions.items():
        alone = twostage.balance_all(cache, techniques=name, epochs=2, folds=3, jobs=1, output=name)
        np.testing.assert_array_equal(alone.predictions[name]["validation"].scores, parts["validation"].scores)
        for results in alone, together:  # This one lower bound allows for picking among those that ran.
            results[name]["validation"]["intervals"]["balanced_accuracy"][0] = None
        for key in ("training", "validation", "history", "counts_after", "note"):
            assert alone[name][key] == together[name][key]


def test_augment_uses_each_view_once_and_single_views_for_every_class(blobs):
    features, labels = blobs((120, 40, 10))
    training_data = training_data_of(features, labels, views=8)
    sample, notes = draw(training_data, training_data.sample(np.arange(170)), technique_from("augment"), 0)
    images, views = np.divmod(sample[0].rows.left, 8)
    assert sample[0].counts.tolist() == [120, 120, 80]
    assert len(set(sample[0].rows.left)) == 320 and set(images) == set(range(170))
    np.testing.assert_array_equal(labels[images], sample[0].labels)
    assert set(views[sample[0].labels == 0]) == set(range(8))
    assert notes == ["fell short of the balance asked for in c"]


def test_bagging_is_a_majority_vote(blobs):
    features, labels = blobs((200, 40, 30), spread=0.4)
    training_data = training_data_of(features, labels)
    model = fit(training_data, np.arange(270), quick(technique_from("bagging:members=5")), 0).model
    each = [
        replace(model, heads=(head,)).outputs(training_data.view_features).decision.argmax(1) for head in model.heads
    ]
    votes = np.eye(3)[each].sum(axis=0)
    chosen = model.outputs(training_data.view_features).decision.argmax(1)
    assert (votes.max(axis=1) < 5).any()
    np.testing.assert_array_equal(votes[np.arange(270), chosen], votes.max(axis=1))


def test_threshold_divides_the_plain_scores_by_the_priors(blobs):
    training_data = training_data_of(*blobs((200, 40, 10)))
    plain, moved = (
        fit(training_data, np.arange(250), quick(technique_from(name)), 0)
        .model.outputs(training_data.view_features)
        .decision
        for name in ("none", "threshold")
    )
    expected = plain / [200, 40, 10]
    np.testing.assert_allclose(moved, expected / expected.sum(axis=1, keepdims=True), atol=1e-6)


def test_on_binary_features_the_other_techniques_change_no_number(blobs, cache_of):
    features, labels = blobs((700, 60), width=24)
    cache, names = cache_of(features > 3.5, labels), ["borderline-smote", "adasyn", "smote", "nearmiss3"]
    alone, beside = (
        twostage.balance_all(cache, techniques=techniques, epochs=2, output=techniques[-1]).predictions
        for techniques in (names, [*names, "tomek"])
    )
    for name in names:
        np.testing.assert_array_equal(alone[name]["validation"].scores, beside[name]["validation"].scores)
