import numpy as np
import pytest

from twostage.data.duplicates import thumbnails


@pytest.mark.parametrize("share", [1, 0.4])
def test_the_search_misses_no_pair_that_comparing_all_would_find(monkeypatch, share):
    monkeypatch.setattr(thumbnails, "MIN_DETAIL_CORRELATION", -2)
    monkeypatch.setattr(thumbnails, "_BLOCK", 300)
    rng = np.random.default_rng(0)
    waves = np.cos(np.outer(rng.uniform(0, 0.02, 5), np.arange(1024)))
    grey = (
        (128 + 12 * rng.normal(size=(1500, 5)) @ waves + rng.normal(0, 2, (1500, 1024))).clip(0, 255).astype(np.uint8)
    )
    found, fresh = np.zeros((1500, 1500), bool), rng.random(1500) < share
    thumbnails.find_copies(grey.reshape(-1, 1, 32, 32), fresh, lambda *pairs: found.__setitem__(pairs, True))
    found |= found.T
    margin = np.triu(np.where(fresh | fresh[:, None], np.corrcoef(grey) - thumbnails.MIN_CORRELATION, -1), 1)
    assert (margin > 1e-5).sum() > 1000
    assert found[margin > 1e-5].all()
    assert not found[margin < -1e-5].any()
