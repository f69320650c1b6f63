import numpy as np
import pytest
from scipy.spatial.distance import cdist

from twostage.sampling.neighbors import distances
from twostage.sampling.neighbors.index import NeighborIndex
from twostage.sampling.rows import VirtualRows


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_searches_over_many_tiles_equal_brute_force(seed, sign, monkeypatch):
    monkeypatch.setattr(distances, "_TILE", 50)
    monkeypatch.setattr(distances, "_MIXED_TILE", 90)
    random = np.random.default_rng(seed)
    # Tight clusters far from the origin: held out whole, they leave rows with no usable neighbour in the shared graph.
    basis = (random.normal(size=(12, 9)).repeat(40, 0) + random.normal(size=(480, 9)) * 0.2 + 1000).astype(np.float32)
    real = np.flatnonzero((np.arange(480) >= 80) | (np.arange(480) % 40 == 0))
    ends = random.choice(real, (2, 300))
    ends = ends[:, ends[0] != ends[1]]
    step = np.r_[np.zeros(len(real)), random.random(ends.shape[1])].astype(np.float32)
    rows = VirtualRows(basis, np.r_[real, ends[0]], np.r_[real, ends[1]], step)
    exact = basis.astype(float)[rows.left] + step[:, None] * (basis.astype(float)[rows.right] - basis[rows.left])
    found, positions = NeighborIndex(basis, 2).nearest(rows, rows, 5, sign)
    expected = cdist(exact, exact)
    np.testing.assert_array_equal(positions, np.argsort(sign * expected, axis=1)[:, :5])
    np.testing.assert_allclose(found, np.take_along_axis(expected, positions, 1), atol=1e-8)


def test_a_long_search_among_interpolated_rows_says_beforehand_how_long(monkeypatch, capsys):
    monkeypatch.setattr(distances, "_PAIRS_A_SECOND", 2)
    rows = VirtualRows(np.eye(11, dtype=np.float32), np.arange(10), np.arange(1, 11), np.full(10, 0.5, np.float32))
    NeighborIndex(rows.basis).nearest(rows, rows, 2)
    assert "Finding neighbours of 10 rows for one fit, which takes roughly 50 s." in capsys.readouterr().err


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize("with_graph", [False, True])
def test_tied_distances_go_to_the_earlier_row_however_they_are_searched(with_graph, sign):
    basis = (np.random.default_rng(0).random((700, 12)) < 0.3).astype(np.float32)
    index, reference = NeighborIndex(basis), VirtualRows.of(basis, np.flatnonzero(np.arange(700) % 5))
    if with_graph:
        index.nearest(VirtualRows.of(basis), VirtualRows.of(basis), 2)
    expected = np.argsort(sign * cdist(basis[:50], reference.dense(), "sqeuclidean"), axis=1, kind="stable")[:, :11]
    np.testing.assert_array_equal(index.nearest(VirtualRows.of(basis, np.arange(50)), reference, 11, sign)[1], expected)
