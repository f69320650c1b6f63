"""Starting Keras without its backend's log noise, and finding what the hardware can do."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from twostage.backbones.cuda import cudnn_version, has_driver, load_cuda_wheels
from twostage.backbones.faults import cause_of

_stderr_turn = threading.RLock()
_OLD_BELOW, _FIRST_CUDNN_WITHOUT_OLD = 7.5, (9, 11)


class Card(NamedTuple):
    """A GPU."""

    name: str
    capability: float

    @property
    def is_old(self) -> bool:
        """Whether it is of a generation that the latest CUDA builds have dropped, as the P100 and V100 are."""
        return 0 < self.capability < _OLD_BELOW


class Started(NamedTuple):
    """How Keras started in this process."""

    keras: Any
    card: Card | None
    """The card on which the backend places its work, even one that cannot do it."""
    error: str
    """Why the backend could not start on the card that it found."""
    was_loaded: bool
    """Whether the host program imported TensorFlow before we did."""


@contextmanager
def muted() -> Iterator[None]:
    """Drop what native code writes to stderr. No setting silences all of it."""
    with _stderr_turn, Path(os.devnull).open("wb") as nowhere:
        sys.stderr.flush()
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)


def _cpu_has(feature: str) -> bool:
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get(feature))


def _start_tensorflow() -> tuple[Card | None, str]:
    import tensorflow as tf

    try:
        tf.config.list_logical_devices()
    except (RuntimeError, tf.errors.OpError) as error:
        # Left visible, the card would fail every later operation, even one on the CPU.
        tf.config.set_visible_devices([], "GPU")
        tf.config.list_logical_devices()
        return None, cause_of(error)
    for device in tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(device)
        major, minor = details.get("compute_capability", (0, 0))
        return Card(details.get("device_name", "GPU"), float(f"{major}.{minor}")), ""
    return None, ""


def _start_jax() -> tuple[Card | None, str]:
    import jax

    try:
        device = jax.devices()[0]
    except RuntimeError as error:
        jax.config.update("jax_platforms", "cpu")
        return None, cause_of(error)
    return (Card(device.device_kind, float(device.compute_capability)) if device.platform == "gpu" else None), ""


@cache
def start_keras() -> Started:
    """Import Keras and set up its devices."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The same for JAX, which takes 75% of a card.
    was_loaded, has_card = "tensorflow" in sys.modules, has_driver()
    if not was_loaded and _cpu_has("AVX2"):
        # TensorFlow turns oneDNN on only for newer processors, but it trains faster on every one with AVX2.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with muted():
        if has_card and os.environ.get("KERAS_BACKEND") != "jax":
            load_cuda_wheels()
        import keras

        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            if not was_loaded:  # A program that loaded TensorFlow itself keeps its own log level.
                tf.get_logger().setLevel("ERROR")
            card, error = _start_tensorflow()
        else:
            card, error = _start_jax() if has_card and keras.backend.backend() == "jax" else (None, "")
    return Started(keras, card, error, was_loaded)


def load_keras() -> Any:
    """Return the Keras module, with its devices set up."""
    return start_keras().keras


def is_quick_in_eight_bits() -> bool:
    """Return whether eight-bit weights are at least as fast as float32 here: the CPU has AVX2, or ARM's dot product."""
    return _cpu_has("AVX2") or _cpu_has("ASIMDDP")


def is_quick_in_bfloat16() -> bool:
    """Return whether the processor multiplies in bfloat16, as Zen 4 and Sapphire Rapids do."""
    return _cpu_has("AVX512BF16") or _cpu_has("AVX512_SPR")


def lacks_kernels(card: Card) -> bool:
    """Return whether the installed cuDNN has dropped the card."""
    return card.is_old and (cudnn_version() or (0, 0)) >= _FIRST_CUDNN_WITHOUT_OLD


def gpu() -> Card | None:
    """Return the card that Keras can use. Without a driver this is quick, as Keras is not imported."""
    card = start_keras().card if has_driver() else None
    return None if card and lacks_kernels(card) else card
