"""NVIDIA's driver and libraries, looked at without importing Keras."""

import ctypes
import os
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_NEEDED_WHEEL = re.compile(r"nvidia-(cuda-runtime|nvjitlink|cublas|cufft|cusparse|cusolver|cudnn)(-cu\d+)?\b")
_NEEDED_LIBRARY = re.compile(r"lib(cudart|nvJitLink|cublas|cublasLt|cufft|cusparse|cusolver|cudnn)\.so\.\d+")
"""What TensorFlow opens before it accepts a card."""


def has_driver() -> bool:
    """Return whether the CUDA driver sees a card."""
    try:
        cuda, count = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    return bool(cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value)


def installed(name: str) -> metadata.Distribution | None:
    """Return the package of that name, if pip has installed it."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.distribution(name)
    return None


def cuda_wheels() -> dict[str, metadata.Distribution | None]:
    """Return the wheels that hold the libraries of this release of TensorFlow, with None for each that is missing."""
    tensorflow = installed("tensorflow")
    found = map(_NEEDED_WHEEL.match, (tensorflow and tensorflow.requires) or ())
    return {match[0]: installed(match[0]) for match in found if match}


def load_cuda_wheels() -> dict[str, str]:
    """Load the wheels' libraries, and return the loader's message for each wheel that fails.

    TensorFlow asks for them by name alone, and a name that is loaded already is always found. A copy on
    LD_LIBRARY_PATH goes first, as it would without us.
    """
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    failures = {}
    for name, wheel in cuda_wheels().items():
        # pip's list of files is read as text: `wheel.files` leaves out those that were deleted since.
        listed = (wheel and wheel.read_text("RECORD")) or ""
        for file in (Path(line.partition(",")[0]) for line in listed.splitlines()):
            if wheel and _NEEDED_LIBRARY.fullmatch(file.name):
                preferred = [folder / file.name for folder in folders if os.access(folder / file.name, os.R_OK)]
                try:
                    ctypes.CDLL(str(preferred[0] if preferred else wheel.locate_file(file)))
                except OSError as error:
                    failures[name] = str(error)
    return failures


def cudnn_version() -> tuple[int, int] | None:
    """Return the major and minor version of the cuDNN 9 that this process uses."""
    try:
        version = ctypes.CDLL("libcudnn.so.9").cudnnGetVersion()
    except OSError:
        return None
    return version // 10_000, version % 10_000 // 100
