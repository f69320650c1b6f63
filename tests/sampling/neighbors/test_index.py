import numpy as np
import pytest
from scipy.spatial import KDTree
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


def test_rows_packed_on_a_few_lines_get_exact_neighbours_without_a_float64_search(monkeypatch):
    monkeypatch.setattr(distances, "_RETRIED_AT_ONCE", 100)
    monkeypatch.delattr(distances, "_search_exactly")
    random = np.random.default_rng(0)
    basis, left = random.normal(size=(50, 16)).astype(np.float32), np.arange(3).repeat(4000)
    step = np.r_[np.zeros(50), random.permutation(np.linspace(0, 1, 10**6)[1:-1])[: len(left)]].astype(np.float32)
    rows = VirtualRows(basis, np.r_[:50, left], np.r_[:50, left + 1], step)
    expected = KDTree(rows.dense(np.float64)).query(rows.dense(np.float64), 4)[0]
    np.testing.assert_allclose(NeighborIndex(basis).nearest(rows, rows, 4)[0], expected, atol=1e-9)


@pytest.mark.parametrize(("sign", "expected"), [(1.0, [0, 2, 4]), (-1.0, [1, 3, 5])])
def test_hundreds_of_equal_rows_are_taken_in_order(sign, expected):
    rows = VirtualRows.of(np.tile(np.float32([[0.1, 0.7], [3.1, 4.7]]), (300, 1)))
    found, positions = NeighborIndex(rows.basis).nearest(rows[-2:-1], rows, 3, sign)
    assert positions.tolist() == [expected] and found == pytest.approx(0 if sign > 0 else 5)
