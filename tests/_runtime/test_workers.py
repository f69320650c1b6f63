"""A real Dask cluster on loopback."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold

import twostage
from twostage.experiment.fit_store import FitStore
from twostage.experiment.training_data import TrainingData
from twostage.sampling.neighbors import graph
from twostage.sampling.neighbors.distances import Nearest

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    file, dask = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *local])]
    processes += [subprocess.Popen([*dask, "worker", "--nthreads", "1", "--no-nanny", *local]) for _ in range(2)]
    try:
        with distributed.Client(scheduler_file=file, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads(file.read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("during", ["the neighbour search", "the fits"])
def test_a_cluster_gives_the_local_results_even_when_a_worker_dies(cluster, during, blobs, cache_of, monkeypatch):
    address, workers = cluster
    monkeypatch.setattr(graph, "_BLOCK", 40)
    cache = cache_of(*blobs((400, 80, 40), width=64))
    twostage.balance_all(cache, output="local")

    owner, name = (FitStore, "put") if during == "the fits" else (Nearest, "merge")
    calls, real, sent = count(), getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *given: (next(calls) == 15 and workers[0].kill()) or real(*given))
    monkeypatch.setattr(
        TrainingData, "__getstate__", lambda training_data: sent.append(1) or vars(training_data), raising=False
    )
    twostage.balance_all(cache, output="remote", scheduler=address)
    assert workers[0].wait(10) != 0
    assert Path("remote/predictions.csv").read_bytes() == Path("local/predictions.csv").read_bytes()
    assert len(sent) == 1, "the features left the client more than once"


def test_a_cluster_compares_caches_on_a_splitters_folds_as_this_machine_does(cluster, blobs, cache_of, monkeypatch):
    features, labels = blobs((90, 30))
    ids, sent = [f"i{row}" for row in range(120)], []
    caches = [cache_of(features[:, :width], labels, f"width{width}", ids=ids) for width in (4, 12)]
    options = {"techniques": "none,smote-enn", "cv": GroupKFold(3), "epochs": 2, "learning_curve": False}
    twostage.balance_all(caches, output="local", **options)
    monkeypatch.setattr(TrainingData, "__getstate__", lambda data: sent.append(1) or vars(data), raising=False)
    twostage.balance_all(caches, output="remote", scheduler=cluster[0], **options)
    assert Path("remote/predictions.csv").read_bytes() == Path("local/predictions.csv").read_bytes()
    assert len(sent) == 2


def test_a_cluster_embeds_as_this_machine_does_if_it_has_the_same_release(cluster, lesions, embedded, monkeypatch):
    remote = twostage.embed(lesions[0], labels=lesions[1], scheduler=cluster[0])
    np.testing.assert_array_equal(remote.features, embedded.features)
    monkeypatch.setattr("twostage._runtime.workers.VERSION", "99")
    with pytest.raises(twostage.TwostageError, match=f"has twostage {twostage.__version__}. Install twostage 99 there"):
        twostage.balance_all(remote, scheduler=cluster[0])


def test_an_address_that_is_not_one_is_named(blobs, cache_of):
    with pytest.raises(twostage.TwostageError, match="no Dask scheduler answers at nonsense://"):
        twostage.balance_all(cache_of(*blobs((30, 20))), scheduler="nonsense://127.0.0.1:1")
