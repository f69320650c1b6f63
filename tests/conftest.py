import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twostage
from twostage._runtime.garbage import collect_seldom
from twostage._runtime.messages import log_to_stderr
from twostage.data.synthetic import draw_lesions

collect_seldom()


@pytest.fixture(scope="session")
def real():
    """The folder of real images that benchmarks/prepare.py builds. It is not part of the project."""
    folder = Path(os.environ.get("TWOSTAGE_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("the real images are absent: set TWOSTAGE_DATA to the folder that benchmarks/prepare.py builds")
    return folder


def _blobs(counts, width=12, spread=1.0, seed=0):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
    centres = np.random.default_rng(99).normal(size=(len(counts), width)) * spread / 2
    return (centres[labels] + random.normal(size=(len(labels), width)) + 3).astype(np.float32), labels


@pytest.fixture(scope="session")
def blobs():
    """A function from class counts to overlapping Gaussian features and their labels."""
    return _blobs


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cache_of(tmp_path):
    """A function from features and labels to an imported cache."""

    def make(features, labels, name="made", columns=None, **arrays):
        ids = arrays.pop("ids", [f"{name}{row}" for row in range(len(labels))])
        labels = np.asarray(labels)
        names = np.array(list("abcdefghij"))[labels] if labels.dtype.kind == "i" else labels
        np.savez(tmp_path / f"{name}.npz", features=features, labels=names, ids=ids, **arrays)
        table = None
        if columns:
            rows = zip(["image", *ids], *([key, *map(str, values)] for key, values in columns.items()), strict=True)
            (table := tmp_path / f"{name}.csv").write_text("\n".join(map(",".join, rows)))
        return twostage.import_features(tmp_path / f"{name}.npz", metadata=table, overwrite=True)

    return make


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """Sixty drawn images and their table, with a lesion id for every two of a class."""
    images, labels = draw_lesions(tmp_path_factory.mktemp("lesions"), 0, {"even": 36, "ragged": 14, "veiled": 10})
    rows = sorted((line.split(",") for line in labels.read_text().splitlines()[1:]), key=lambda row: row[1])
    labels.write_text("image,label,lesion_id\n" + "".join(f"{i},{c},L{n // 2}\n" for n, (i, c) in enumerate(rows)))
    return images, labels


@pytest.fixture(scope="session")
def embedded(lesions, tmp_path_factory):
    return twostage.embed(lesions[0], labels=lesions[1], output=tmp_path_factory.mktemp("cache") / "lesions.h5")


@pytest.fixture(scope="session")
def command():
    """A function that runs the real command line in a process of its own."""

    def run(*words, status=0, before="", **options):
        code = f"{before}\nfrom twostage.cli import main\nmain(prog_name='twostage')"
        done = subprocess.run(
            [sys.executable, "-c", code, *map(os.fspath, words)], capture_output=True, text=True, **options
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session", autouse=True)
def notices_on_stderr():
    """As on the command line. pytest's own handlers would otherwise take them."""
    log_to_stderr()


QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET, chromium_sandbox=not is_root)
