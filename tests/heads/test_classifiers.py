import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sklearn
from imblearn import pipeline as imbalanced
from imblearn.under_sampling import RandomUnderSampler
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import twostage
from twostage.experiment.training_data import Skipped
from twostage.formats.model import write_model
from twostage.heads.table import HEADS, heads_named


def scaled(classifier):
    return make_pipeline(StandardScaler(), classifier)


@pytest.fixture
def scores_of(fit_head):
    def scores(head, technique, features, labels, **options):
        return fit_head(head, technique, features, labels, **options).model.outputs(features[:, None]).decision

    return scores


@pytest.mark.parametrize(
    ("items", "names"),
    [
        (" MLP,linear,mlp", ["mlp", "linear"]),
        (RandomForestClassifier(), ["RandomForestClassifier"]),
        (scaled(SVC()), ["SVC"]),
        (["linear", SVC(), scaled(SVC()), SVC(C=2)], ["linear", "SVC", "SVC-2", "SVC-3"]),
        ({"net": "mlp", "mlp": "mlp", "svm": SVC()}, ["net", "mlp", "svm"]),
    ],
)
def test_heads_get_unique_names(items, names):
    assert [head.name for head in heads_named(items)] == names
    assert list(HEADS) == [head.name for head in HEADS.values()]


def test_only_a_head_of_the_table_can_be_rebuilt():
    assert [head.spec for head in heads_named({"net": "mlp", "svm": SVC()})] == ["mlp", None]


@pytest.mark.parametrize(
    "items", [[], {}, "", "forest", 3, [SVC], LinearRegression(), StandardScaler(), {"linear": SVC()}, {"": "mlp"}]
)
def test_what_is_no_head_is_refused_by_the_parameters_name(items):
    with pytest.raises(twostage.ArgumentError, match=r"^head: "):
        heads_named(items, "head")


@pytest.mark.parametrize("counts", [(80, 30), (80, 30, 20)])
@pytest.mark.parametrize(
    "classifier",
    [
        GaussianNB(),
        KNeighborsClassifier(),
        RidgeClassifier(),
        scaled(LinearSVC()),
        SVC(decision_function_shape="ovo", kernel="linear", C=0.1),
        VotingClassifier([("bayes", GaussianNB()), ("ridge", RidgeClassifier())]),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_it_predicts_what_the_classifier_does_on_the_cached_features(classifier, counts, blobs, scores_of):
    features, labels = blobs(counts, spread=1.5)
    scores = scores_of(classifier, "none", features, labels)
    np.testing.assert_array_equal(scores.argmax(axis=1), clone(classifier).fit(features, labels).predict(features))
    assert not hasattr(classifier, "classes_")


def test_huge_margins_keep_their_order(blobs, scores_of):
    features, labels = blobs((150, 60), spread=0.5)
    classifier, features = SGDClassifier(random_state=1), (features - 3) * 100
    margins = clone(classifier).fit(features, labels).decision_function(features)
    assert roc_auc_score(labels, scores_of(classifier, "none", features, labels)[:, 1]) == pytest.approx(
        roc_auc_score(labels, margins)
    )


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [lambda own: own, scaled, lambda own: scaled(scaled(own)), lambda own: GridSearchCV(scaled(own), {}, cv=2)],
    ids=["bare", "pipeline", "nested", "search"],
)
def test_class_weights_reach_the_classifier(wrap, routing, blobs, scores_of):
    features, labels = blobs((120, 30, 15))
    expected = wrap(RidgeClassifier(class_weight="balanced")).fit(features, labels).predict(features)
    with sklearn.config_context(enable_metadata_routing=routing):
        scores = scores_of(wrap(RidgeClassifier()), "class-weight", features, labels)
    np.testing.assert_array_equal(scores.argmax(axis=1), expected)


@pytest.mark.parametrize("technique", ["logit-adjust", "threshold"])
def test_shifting_the_logits_is_training_with_equal_priors(technique, blobs, fit_head):
    features, labels = blobs((120, 30, 15))
    fitted = fit_head(GaussianNB(), technique, features, labels)
    expected = GaussianNB(priors=np.ones(3) / 3).fit(features, labels).predict_proba(features)
    np.testing.assert_allclose(fitted.model.outputs(features[:, None]).decision, expected, atol=1e-5)
    assert any("after training" in note for note in fitted.notes) == (technique == "logit-adjust")


@pytest.mark.parametrize(
    ("classifier", "technique", "reason"),
    [
        (LogisticRegression(), "focal", "focal"),
        (KNeighborsClassifier(), "class-weight", "sample_weight"),
        (scaled(KNeighborsClassifier()), "ros:ratio=0.5+class-weight", "sample_weight"),
        (CalibratedClassifierCV(scaled(SVC())), "class-weight", "sample_weight"),
        (imbalanced.make_pipeline(RandomUnderSampler(), SVC()), "class-weight", "sample_weight"),
        (LinearSVC(), "logit-adjust", "probabilities"),
        (RidgeClassifier(), "threshold", "probabilities"),
    ],
)
def test_what_a_classifier_cannot_honour_is_skipped(classifier, technique, reason, blobs, fit_head):
    with pytest.raises(Skipped, match=reason):
        fit_head(classifier, technique, *blobs((80, 20)))


def test_it_is_seeded_unless_it_has_a_seed(blobs, scores_of):
    data, forest = blobs((80, 30)), scaled(RandomForestClassifier(3))
    first, again, other = (scores_of(forest, "none", *data, seed=seed) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any() and forest[-1].random_state is None
    own = RandomForestClassifier(3, random_state=7)
    np.testing.assert_allclose(scores_of(own, "none", *data), clone(own).fit(*data).predict_proba(data[0]), atol=1e-6)


def test_liblinear_gives_the_same_on_threads(blobs, scores_of):
    data, classifier = blobs((600, 300), width=30, spread=0.3), LinearSVC(dual=True, max_iter=100)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: scores_of(classifier, "none", *data), range(8)))
    assert all((scores == results[0]).all() for scores in results)


def test_it_can_be_sent_to_a_worker_but_is_never_written(blobs, fit_head):
    features, labels = blobs((80, 30))
    head = pickle.loads(pickle.dumps(heads_named(GaussianNB())[0]))
    model = fit_head(head.estimator, "bagging:members=3", features, labels).model
    assert model.outputs(features[:, None]).decision.shape == (110, 2)
    with pytest.raises(twostage.TwostageError, match="cannot hold a scikit-learn classifier"):
        write_model(model, Path("own.model"))
    assert not list(Path().iterdir())
