"""A file in a folder's place closes it on every system, and to root too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = """
from twostage._runtime.jit import kernel

@kernel
def doubled(x):
    return 2 * x
"""
CALL = "from closed import doubled; print(doubled(21), sum(doubled.stats.cache_hits.values()))"
FOLDER = "from twostage._runtime.storage import writable_cache; print(writable_cache())"


@pytest.fixture
def run(tmp_path):
    """Run Python with a module in a closed folder, a closed home, and a temporary folder of its own."""
    Path("closed.py").write_text(KERNEL)
    Path("__pycache__").touch()
    Path("home").touch()
    Path("temp").mkdir()
    places = ("HOME", "XDG_CACHE_HOME", "TWOSTAGE_CACHE_DIR", "NUMBA_CACHE_DIR")
    environment = os.environ | dict.fromkeys(places, str(tmp_path / "home/inner")) | {"TMPDIR": str(tmp_path / "temp")}

    def python(code):
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()

    return python


def test_kernels_are_compiled_once_with_a_closed_installation_and_home(run):
    assert [run(CALL), run(CALL)] == ["42 0", "42 1"]


def test_kernels_run_when_their_cache_breaks_or_nothing_can_be_written(run):
    run(CALL)
    [index] = Path("temp").rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert run(CALL) == "42 0"
    assert run(f"import tempfile; tempfile.tempdir = 'home/temp'; {CALL}") == "42 0"


@pytest.mark.skipif(sys.platform == "win32", reason="on Windows, users do not share a temporary folder")
def test_a_temporary_folder_that_others_can_write_is_not_used(run):
    usual = Path(run(FOLDER))
    usual.chmod(0o777)
    other = Path(run(FOLDER))
    assert other != usual and not other.exists()


def test_a_file_in_a_closed_cache_is_used_where_it_lies(monkeypatch, tmp_path):
    from twostage._runtime import storage

    monkeypatch.setenv("TWOSTAGE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(storage, "is_writable", lambda folder: False)
    Path("a.tflite").touch()
    assert storage.cached_file("a.tflite") == tmp_path / "a.tflite"
