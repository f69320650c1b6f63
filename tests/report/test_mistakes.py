import numpy as np
import pytest

from twostage.formats.predictions import Predictions
from twostage.report.mistakes import chosen_mistakes


def shown(classes, kinds, positive=None):
    """Return the true and the called class of each mistake shown, given how many there are of each kind."""
    pairs = np.array([list(map(classes.index, kind)) for kind, count in kinds.items() for _ in range(count)])
    # The commonest mistakes are also the surest.
    scores = np.eye(len(classes))[pairs[:, 1]] * np.linspace(1, 0.6, len(pairs))[:, None]
    chosen = chosen_mistakes(Predictions.ungrouped(pairs[:, 0], scores), classes, positive, 24, 8)
    return [tuple(classes[label] for label in pairs[at]) for at in chosen]


@pytest.mark.parametrize(
    ("harmless", "ill", "positive"),
    [("0", "1", "1"), ("benign", "malignant", "benign"), ("non-melanoma", "Melanoma", "non-melanoma")],
)
def test_missed_cancers_come_first_and_are_not_crowded_out(harmless, ill, positive):
    kinds = {(harmless, ill): 200, (ill, harmless): 41}
    assert shown([harmless, ill], kinds, positive) == [(ill, harmless)] * 8 + [(harmless, ill)] * 8


def test_each_kind_of_mistake_has_its_turn():
    kinds = {("nv", "mel"): 300, ("mel", "bcc"): 50, ("mel", "nv"): 30, ("mel", "df"): 1, ("df", "nv"): 2}
    found = shown(["bcc", "df", "mel", "nv"], kinds)
    assert found[:3] == [("mel", "nv"), ("mel", "df"), ("mel", "bcc")] and set(found) == set(kinds)
