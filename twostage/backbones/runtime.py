"""Starting Keras without its backend's log noise, and finding what the hardware can do."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

_stderr_turn = threading.RLock()


@contextmanager
def muted() -> Iterator[None]:
    """Drop what native code writes to stderr. No setting silences all of it."""
    with _stderr_turn, Path(os.devnull).open("w") as nowhere:
        sys.stderr.flush()
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)


@cache
def load_keras() -> Any:
    """Return the Keras module, with its devices set up."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    is_hosts = "tensorflow" in sys.modules
    with muted():
        import keras

        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            if not is_hosts:  # A program that loaded TensorFlow itself keeps its own log level.
                tf.get_logger().setLevel("ERROR")
            tf.config.list_logical_devices()
    return keras


def is_quick_in_eight_bits() -> bool:
    """Return whether this CPU runs eight-bit weights faster than float32: it has AVX2, or ARM's dot product."""
    from numpy._core._multiarray_umath import __cpu_features__ as has

    return bool(has.get("AVX2") or has.get("ASIMDDP"))


def has_driver() -> bool:
    """Return whether the CUDA driver sees a card. This is quick, as it does not import Keras."""
    try:
        cuda, count = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    return bool(cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value)


def gpu() -> tuple[str, int] | None:
    """Return the name and major compute capability of the card that Keras would use."""
    if not has_driver():
        return None
    if load_keras().backend.backend() == "jax":
        import jax

        card = jax.devices()[0]
        return (card.device_kind, int(float(card.compute_capability))) if card.platform == "gpu" else None
    import tensorflow as tf

    for card in tf.config.list_physical_devices("GPU"):
        details = tf.config.experimental.get_device_details(card)
        return details.get("device_name", "GPU"), details.get("compute_capability", (0,))[0]
    return None
