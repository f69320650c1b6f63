import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from twostage.heads.scaling import Scaler
from twostage.sampling.rows import VirtualRows


def scaler_of(features):
    return Scaler.fit(VirtualRows.of(features.astype(np.float32)), True)


@pytest.mark.parametrize("units", [np.logspace(-5, 5, 12), np.logspace(-1, 1, 300)], ids=["mixed", "network"])
def test_ordinary_features_are_standardised_as_scikit_learn_does(units):
    features = (np.random.default_rng(0).normal(size=(200, len(units))) + 5) * units
    ours, theirs = scaler_of(features), StandardScaler().fit(features)
    np.testing.assert_allclose(ours, [theirs.mean_, theirs.scale_], rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize(
    ("width", "kind"), [(8, "spike"), (8, "jitter at one"), (8, "constant"), (200, "spike"), (200, "jitter at zero")]
)
def test_a_nearly_constant_feature_gives_a_new_row_no_huge_value(width, kind, unit):
    features = np.random.default_rng(0).normal(size=(40, width))
    jitter = 1e-5 * features[:, 0]
    spike = np.where(np.arange(40) < 2, jitter, 0)
    features[:, 0] = {"spike": spike, "jitter at one": 1 + jitter, "jitter at zero": jitter, "constant": 2}[kind]
    assert unit / scaler_of(features * unit).scale[0] < (4 if kind == "spike" else 60)
