import numpy as np
import pytest

import twostage
from twostage import TwostageError


@pytest.fixture
def new(blobs):
    return blobs((60, 20, 10), seed=2)


@pytest.fixture
def three(blobs, cache_of):
    return cache_of(*blobs((150, 40, 20)))


def supports(predicted):
    return {name: own["support"] for name, own in predicted.metrics["per_class"].items()}


def test_labels_of_the_data_are_mapped_onto_the_models_classes(three, new, cache_of, command):
    model = twostage.train(three, merge={"rare": "b,c"}, epochs=2)
    renamed = cache_of(new[0], np.array(["x", "y", "z"])[new[1]], "renamed")
    expected = twostage.predict(model, cache_of(*new, "new"))
    assert supports(expected) == {"a": 60, "rare": 30}
    for merge in ({"a": "X", "rare": "y,z"}, {"a": "x", "b": "y", "c": "z"}):
        assert twostage.predict(model, renamed, merge=merge).metrics == expected.metrics
    printed = command("predict", model, renamed, "--merge", "a=x", "--merge", "rare=y,z").stderr
    assert f"{expected.metrics['auc']:.3f}" in printed


def test_a_merge_overrules_that_of_training(three, new, cache_of):
    model = twostage.train(three, merge={"rare": "b,c"}, epochs=2)
    assert supports(twostage.predict(model, cache_of(*new, "new"), merge={"a": "c"})) == {"a": 70, "rare": 20}


@pytest.mark.parametrize("labels", [("a", "b", "c"), ("well", "ill", "ill"), ("0", "1", "1")])
def test_classes_of_the_model_are_summed(labels, three, new, cache_of):
    model, cache = twostage.train(three, epochs=2), cache_of(new[0], np.array(labels)[new[1]], "new")
    plain, merged = (twostage.predict(model, cache, merge=merge) for merge in (None, {"well": "a", "ill": "b,c"}))
    assert supports(merged) == {"well": 60, "ill": 30} and merged.csv().startswith("image,predicted,well,ill\n")
    np.testing.assert_allclose(merged.probabilities[:, 1], plain.probabilities[:, 1:].sum(axis=1))
    assert ((merged.predicted == "well") == (plain.predicted == "a")).all()


@pytest.mark.parametrize(
    ("merge", "cause"), [({"x": "q"}, "not a class"), ({"x": "a,b,c"}, "in one"), ({"x": "a", "y": "a"}, "two classes")]
)
def test_a_merge_that_makes_no_sense_is_refused(merge, cause, three):
    with pytest.raises(TwostageError, match=cause):
        twostage.predict(twostage.train(three, epochs=1), three, merge=merge)
