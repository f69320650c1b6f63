"""The nearest descriptors within a cell are those that a full sort gives."""

import numpy as np

from twostage.data.duplicates import voting


def test_the_largest_products_pass_over_a_row_s_own_set_in_every_block(monkeypatch):
    monkeypatch.setattr(voting, "_BLOCK", 500)
    random = np.random.default_rng(0)
    left, right = (random.normal(size=(count, 32)).astype(np.float32) for count in (70, 25))
    own, sets = random.integers(6, size=70), random.integers(1, 5, size=25)
    products = np.where(own[:, None] == sets, -np.inf, left @ right.T)
    places, values = voting._largest(left, right, 2, voting._equal_pairs(own, sets))
    np.testing.assert_array_equal(places, np.argsort(-products)[:, :2])
    np.testing.assert_allclose(values, -np.sort(-products)[:, :2], atol=1e-4)
