"""A card that the driver sees and Keras cannot use."""

import ctypes
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import twostage
from twostage.backbones import runtime

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the CUDA wheels are for Linux")


def install(name, version, requires=(), files=()):
    folder = Path("site", f"{name.replace('-', '_')}-{version}.dist-info")
    folder.mkdir(parents=True)
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {line}" for line in requires)]
    (folder / "METADATA").write_text("\n".join(lines))
    (folder / "RECORD").write_text("".join(f"{file},,\n" for file in files))


@pytest.fixture
def advice(plug_in, lesions, capsys, monkeypatch):
    """A function that returns what `embed` says, with a TensorFlow that needs two wheels and has one."""
    import tensorflow as tf

    install("tensorflow", "2.21.0", [f'nvidia-{name}-cu99>=1; extra == "and-cuda"' for name in ("cusolver", "cudnn")])
    install("nvidia-cudnn-cu99", "9.1")
    monkeypatch.syspath_prepend(Path("site").resolve())
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    plug_in()

    def said():
        assert len(twostage.embed(sorted(lesions[0].iterdir())[:2]).features) == 2
        (line,) = (line for line in capsys.readouterr().err.splitlines() if "NVIDIA GPU" in line)
        return line

    return said


def test_a_missing_wheel_is_named(advice):
    assert "lacks nvidia-cusolver-cu99. Run: pip install 'tensorflow[and-cuda]==" in advice()


def test_an_extra_that_is_installed_is_never_advised(advice):
    install("nvidia-cusolver-cu99", "11.7")
    said = advice()
    assert "install" not in said and "Restart Python" in said


def test_a_library_that_does_not_load_is_named(advice):
    install("nvidia-cusolver-cu99", "11.7", files=["nvidia/cusolver/lib/libcusolver.so.11"])
    said = advice()
    assert "libcusolver.so.11: cannot open" in said and said.endswith("--no-deps nvidia-cusolver-cu99==11.7")


def test_windows_is_sent_to_wsl2(advice, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    said = advice()
    assert "WSL2" in said and "pip" not in said


def test_a_card_that_fails_to_start_is_hidden(advice, monkeypatch):
    import tensorflow as tf

    hidden = []

    def start():
        if not hidden:
            raise tf.errors.InternalError(None, None, "cudaSetDevice() on GPU:0 failed. Status: out of memory")

    monkeypatch.setattr(tf.config, "list_logical_devices", start)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *given: hidden.append(given))
    assert "Status: out of memory" in advice() and hidden == [([], "GPU")]


def test_an_old_card_is_used_only_with_a_cudnn_that_has_its_kernels(advice, plug_in):
    plug_in("Tesla P100", (6, 0))
    assert "Tesla P100 has compute capability 6.0" in advice()
    plug_in("Tesla P100", (6, 0), cudnn=91_002)
    assert runtime.gpu() == ("Tesla P100", 6.0)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_starting_keras_makes_a_wheels_library_findable_by_name(advice):
    library = Path("site/nvidia/cusolver/lib/libcusolver.so.99")
    library.parent.mkdir(parents=True)
    subprocess.run(["cc", "-shared", f"-Wl,-soname,{library.name}", "-o", library, "-xc", "/dev/null"], check=True)
    install("nvidia-cusolver-cu99", "11.7", files=[library.relative_to("site")])
    with pytest.raises(OSError):
        ctypes.CDLL(library.name)
    runtime.load_keras()
    assert ctypes.CDLL(library.name)
