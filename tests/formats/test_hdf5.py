import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

import twostage
from twostage import TwostageError
from twostage.formats.cache import read_cache
from twostage.formats.model import read_model


@pytest.fixture(params=["cache", "model"])
def stored(request, blobs, cache_of):
    """A file, the function that opens it, and one of its arrays."""
    cache = cache_of(*blobs((30, 20)))
    if request.param == "cache":
        return cache.path, read_cache, "features"
    return twostage.train(cache, epochs=1, hidden=4).path, read_model, "centre"


def replaced(path, name, make):
    with h5py.File(path, "r+") as file:
        values = file[name][:]
        del file[name]
        make(file, values)


def virtual(file, name, values):
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[...] = h5py.VirtualSource("other.h5", name, values.shape)
    file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("how", ["link", "external", "virtual", "filtered", "nan", "shape", "huge"])
def test_arrays_from_elsewhere_and_bad_values_are_refused(how, stored):
    path, read, name = stored
    shutil.copy(path, "other.h5")
    changes = {
        "link": lambda file, values: file.__setitem__(name, h5py.ExternalLink("other.h5", name)),
        "external": lambda file, values: file.create_dataset(name, values.shape, "f4", external="other.h5"),
        "virtual": lambda file, values: virtual(file, name, values),
        "filtered": lambda file, values: file.create_dataset(name, data=values, compression="gzip"),
        "nan": lambda file, values: file.create_dataset(name, data=values * np.nan),
        "shape": lambda file, values: file.create_dataset(name, data=values[:-1]),
        "huge": lambda file, values: file.create_dataset(name, (10**6, 10**6), "f4"),
    }
    replaced(path, name, changes[how])
    with pytest.raises(TwostageError, match=f"{path.name} is damaged"):
        read(path)


def test_a_changed_byte_is_refused_or_changes_nothing(stored):
    path, read, _ = stored
    whole, rows = path.read_bytes(), np.ones((2, 1, 12), np.float32)

    def content(record):
        return (
            record.digest
            if read is read_cache
            else (record.card, record.classes, record.outputs(rows).probabilities.tolist())
        )

    expected, refused = content(read(path)), 0
    for place in np.random.default_rng(0).integers(len(whole), size=150):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert content(read(path)) == expected
        except TwostageError:
            refused += 1
    assert refused > 30


def test_truncated_foreign_newer_and_mistaken_files_are_named(stored):
    path, read, _ = stored
    Path("cut.h5").write_bytes(path.read_bytes()[:3000])
    Path("text.h5").write_text("hello")
    h5py.File("foreign.h5", "w").close()
    with h5py.File(shutil.copy(path, "newer.h5"), "r+") as file:
        file.attrs["format_version"] = 2
    for name, cause in {
        "cut": "damaged",
        "text": "not a twostage",
        "foreign": "not a twostage",
        "newer": "Upgrade",
    }.items():
        with pytest.raises(TwostageError, match=f"{name}.h5.*{cause}"):
            read(Path(f"{name}.h5"))
    with pytest.raises(TwostageError, match="is needed"):
        (read_model if read is read_cache else read_cache)(path)


@contextmanager
def open_in_another_process(path, mode, change="pass"):
    code = f"import h5py; file = h5py.File({str(path)!r}, {mode!r}); {change}; file.flush(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


locks_out = pytest.mark.skipif(sys.platform == "win32", reason="on Windows, HDF5's lock keeps other readers out")


@locks_out
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_is_open_here_or_elsewhere_is_read(stored, mode):
    path, read, _ = stored
    expected = read(path).embedder
    with h5py.File(path, mode):
        assert read(path).embedder == expected
    with open_in_another_process(path, mode):
        assert read(path).embedder == expected
    # That process was killed, so a writer's flag is still in the file.
    assert read(path).embedder == expected


@locks_out
def test_a_file_that_another_process_is_changing_is_refused_for_that_reason(stored):
    path, read, name = stored
    with open_in_another_process(path, "r+", f"file[{name!r}][0] = 7"), pytest.raises(TwostageError) as refusal:
        read(path)
    assert "open for writing" in str(refusal.value) and "damaged" not in str(refusal.value)
