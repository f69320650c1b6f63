import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twostage import TwostageError
from twostage.sampling.specs import is_spec, technique_from, techniques_from
from twostage.sampling.techniques import BY_NAME

WORDS = [
    *BY_NAME,
    *":=+, ",
    "k",
    "ratio",
    "gamma",
    "members",
    "unanimous",
    "true",
    "0.5",
    "3",
    "-1",
    "nan",
    "1e999",
    "all",
]


def test_the_table_has_twenty_techniques_and_the_study_fourteen():
    assert (len(techniques_from("all")), len(techniques_from("paper"))) == (20, 14)


def test_options_and_combinations_reach_their_parts():
    technique = technique_from(" SMOTE:ratio=0.5:k=5 + Focal:gamma=1 ")
    assert technique.name == "smote:k=5:ratio=0.5+focal:gamma=1"
    assert technique.options == {"k": 5, "ratio": 0.5, "gamma": 1.0, "power": 1.0}
    assert technique_from("focal+bagging:members=3").members == 3
    assert technique_from("augment+focal").single_views


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("smoet", "Did you mean smote"),
        ("smote:n=3", "options are k, ratio"),
        ("smote:k=2.5", "whole number"),
        ("smote:ratio=nan", "from 0.001 to 1"),
        ("smote:k=2:k=3", "twice"),
        ("smote+rus", "both set the sampler"),
        ("focal+threshold", "twice"),
        (",", "no technique"),
    ],
)
def test_a_bad_spec_names_its_fault(spec, cause):
    with pytest.raises(TwostageError, match=cause):
        techniques_from(spec)


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(
    st.text()
    | st.lists(st.sampled_from(WORDS), max_size=9).map("".join)
    | st.builds("smote:k={}:ratio={}+focal:gamma={}".format, st.integers(0, 9), st.floats(0, 1), st.floats(0, 6))
)
def test_any_text_gives_our_error_or_techniques_that_their_names_rebuild(text):
    try:
        found = techniques_from(text)
    except TwostageError:
        return
    assert found and all(map(is_spec, found.values()))
