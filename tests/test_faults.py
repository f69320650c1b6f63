"""Kills, full disks and rivals. TWOSTAGE_KILLS sets how many kills each command gets."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import twostage
from twostage.formats.cache import read_cache

KILLS = int(os.environ.get("TWOSTAGE_KILLS", 2))
ON_WINDOWS = sys.platform == "win32"


def start(*words, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "twostage", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return errors


def seconds_of(*words):
    started = time.perf_counter()
    finish(start(*words))
    return time.perf_counter() - started


def kill_after(seconds, *words):
    process = start(*words)
    time.sleep(seconds)
    process.kill()
    process.communicate()


@pytest.fixture
def old(lesions):
    """A cache of a few of the images, and the words that bring it up to all of them."""
    cache = twostage.embed(sorted(lesions[0].iterdir())[:5], output="cache/old.h5")
    return cache.path, ("embed", lesions[0], "--labels", lesions[1], "-o", cache.path)


def test_a_killed_embed_loses_nothing(old, embedded):
    path, words = old
    before = path.read_bytes()
    whole, clean = seconds_of(*words), read_cache(embedded.path).digest
    for moment in np.random.default_rng(0).uniform(0.3, 1, KILLS) * whole:
        path.write_bytes(before)
        kill_after(moment, *words)
        assert path.read_bytes() == before or read_cache(path).digest == clean
        finish(start(*words))
        assert read_cache(path).digest == clean
        assert {file.name for file in path.parent.iterdir()} <= {"old.h5", ".old.h5.lock"}


def test_a_killed_sweep_loses_nothing(blobs, cache_of):
    cache = cache_of(*blobs((300, 60, 30), width=64))
    twostage.balance_all(cache, techniques="rus", output="old")
    words = "balance-all", "--folds", "3", "-o"
    whole, clean = seconds_of(*words, "clean"), Path("clean/predictions.csv").read_bytes()
    for number, moment in enumerate(np.random.default_rng(0).uniform(0.3, 1, KILLS) * whole):
        folder = Path(shutil.copytree("old", f"killed{number}"))
        kill_after(moment, *words, folder)
        assert len(twostage.read_results(folder).techniques) in (1, 20)
        assert (folder / "predictions.csv").read_bytes() in (clean, Path("old/predictions.csv").read_bytes())
        assert (folder / "report.html").read_text().rstrip().endswith("</html>")
        finish(start(*words, folder))
        assert (folder / "predictions.csv").read_bytes() == clean


@pytest.mark.skipif(ON_WINDOWS, reason="Windows sends Ctrl-C to a whole console, not to one process")
def test_ctrl_c_stops_quietly_and_the_sweep_resumes(blobs, cache_of):
    cache_of(*blobs((600, 100), width=256))
    words = "balance-all", "--epochs", "100", "--techniques", "none,ros,rus,focal"
    process = start(*words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while process.poll() is None and not list(Path().glob("reports/made/.fits/*/[!.]*.npz")):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in errors
    assert "Reusing" in finish(start(*words))


@pytest.mark.parametrize("room", [100, 5000, 200_000, 440_000])
def test_a_full_disk_leaves_the_old_cache_whole(room, old, command):
    resource = pytest.importorskip("resource", reason="only POSIX can limit the size of files")
    path, words = old
    before = path.read_bytes()
    done = command(*words, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert "cannot write" in done.stderr and path.read_bytes() == before
    assert not list(path.parent.rglob("*draft*"))


def test_a_folder_that_cannot_be_written_gives_one_message(lesions, command):
    Path("closed").touch() if ON_WINDOWS or not os.geteuid() else Path("closed").mkdir(0o555)
    output = Path("closed/x.h5")
    assert f"cannot write {output}" in command("embed", lesions[0], "-o", output, status=2).stderr


@pytest.mark.skipif(ON_WINDOWS, reason="Windows does not replace a file that is open")
def test_two_writers_and_a_reader_of_one_cache_and_one_converted_network(old, embedded, tmp_path):
    path, words = old
    environment = os.environ | {"TWOSTAGE_CACHE_DIR": str(tmp_path / "converted")}
    with h5py.File(path) as reader:
        writers = [start(*given, env=environment) for given in (words, words, (*words[:-1], "second.h5"))]
        errors = "".join(map(finish, writers))
        assert reader["features"][:].shape == (5, 2088)
    assert errors.count("Converting") == 1
    assert read_cache(path).digest == read_cache(Path("second.h5")).digest == read_cache(embedded.path).digest
