import numpy as np
import pytest

from twostage.evaluation.classes import positive_of


@pytest.mark.parametrize(
    "classes",
    [
        ("benign", "Malignant"),
        ("non-melanoma", "melanoma"),
        ("NotMelanoma", "Melanoma"),
        ("no_cancer", "skin_cancer"),
        ("nv", "MEL"),
        ("negative", "positive"),
        ("0", "1"),
    ],
)
@pytest.mark.parametrize("counts", [(10, 90), (90, 10)])
def test_the_disease_is_positive_however_common_it_is(classes, counts):
    assert positive_of(classes, np.array(counts), None) == 1
    assert positive_of(classes[::-1], np.array(counts), None) == 0


@pytest.mark.parametrize("classes", [("even", "odd"), ("melanoma", "carcinoma"), ("melasma", "vitiligo")])
def test_where_names_do_not_tell_the_rarer_class_is_positive(classes):
    assert [positive_of(classes, np.array(counts), None) for counts in ((10, 90), (90, 10))] == [0, 1]
