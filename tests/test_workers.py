"""A real Dask cluster on loopback."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import twostage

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


def test_a_cluster_gives_the_local_results_even_when_a_worker_dies(cluster, lesions, embedded, blobs, cache_of):
    address, workers = cluster
    remote = twostage.embed(lesions[0], labels=lesions[1], scheduler=address)
    np.testing.assert_array_equal(remote.features, embedded.features)

    cache = cache_of(*blobs((400, 80, 40), width=64))
    twostage.balance_all(cache, output="local")

    def kill_one_midway():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and len(list(Path().glob("remote/.fits/*/*.npz"))) < 15:
            time.sleep(0.01)
        workers[0].kill()

    killer = threading.Thread(target=kill_one_midway)
    killer.start()
    twostage.balance_all(cache, output="remote", scheduler=address)
    killer.join()
    assert workers[0].poll() is not None
    assert Path("remote/predictions.csv").read_bytes() == Path("local/predictions.csv").read_bytes()


def test_an_address_that_is_not_one_is_named(blobs, cache_of):
    with pytest.raises(twostage.TwostageError, match="no Dask scheduler answers at nonsense://"):
        twostage.balance_all(cache_of(*blobs((30, 20))), scheduler="nonsense://127.0.0.1:1")
