from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import twostage
from twostage._runtime.workers import Pool
from twostage.experiment import tasks
from twostage.sampling.neighbors import distances, graph


def graph_of(basis, threads):
    return graph.neighbour_graph(basis, threads, Pool(threads), graph.compare, basis).neighbours


@pytest.mark.parametrize(("rows", "block"), [(30, 2048), (700, 2048), (700, 130), (701, 350), (333, 21)])
def test_any_blocking_gives_the_neighbours_of_brute_force(rows, block, monkeypatch):
    monkeypatch.setattr(distances, "_TILE", 40)
    monkeypatch.setattr(graph, "_BLOCK", block)
    basis = np.random.default_rng(rows).normal(50, size=(rows, 9)).astype(np.float32)
    expected = np.argsort(cdist(basis, basis), axis=1)[:, : graph.NEIGHBOURS]
    for threads in (1, 3):
        np.testing.assert_array_equal(graph_of(basis, threads), expected)


def test_fewer_rows_than_neighbours_are_padded():
    found = graph_of(np.array([[0], [1], [3]], np.float32), 1)
    assert found[:, :4].tolist() == [[0, 1, 2, -1], [1, 0, 2, -1], [2, 1, 0, -1]]


def test_a_long_search_says_beforehand_how_long(monkeypatch, capsys):
    monkeypatch.setattr(graph, "_LONG_SECONDS", 0)
    monkeypatch.setattr(graph, "_BLOCK", 10)
    graph_of(np.eye(30, dtype=np.float32), 1)
    assert capsys.readouterr().err.startswith("Comparing all pairs of 30 rows, once for all folds: about 0.0 minutes")


def test_the_graph_is_kept_for_as_long_as_the_rows_are_the_same(blobs, cache_of, monkeypatch):
    searches, real = [], tasks.compare
    monkeypatch.setattr(tasks, "compare", lambda *given: searches.append(1) or real(*given))

    def searched(cache, techniques="tomek,smote-enn+focal", **options):
        searches.clear()
        twostage.balance_all(cache, techniques=techniques, **{"epochs": 1, "folds": 2} | options)
        return bool(searches)

    features, labels = blobs((90, 30, 20))
    cache = cache_of(features, labels)
    assert [searched(cache, "smote"), searched(cache), searched(cache, seed=1, epochs=2, folds=3)] == [0, 1, 0]
    assert searched(cache, seed=1, epochs=2, folds=3, output="anew") == 1
    assert Path("anew/predictions.csv").read_bytes() == Path("reports/made/predictions.csv").read_bytes()
    next(Path("reports/made/.fits").glob("*graph.npz")).write_bytes(b"cut short")
    assert searched(cache) == searched(cache, drop_class="c") == searched(cache_of(features[::-1], labels)) == 1
    assert len(list(Path("reports/made/.fits").glob("*graph.npz"))) == 1
