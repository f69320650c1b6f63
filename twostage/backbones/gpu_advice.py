"""Why a card that the driver sees cannot be used, and what mends that."""

import os
import platform

from twostage._runtime.messages import listed
from twostage.backbones.cuda import cuda_wheels, has_driver, installed, load_cuda_wheels
from twostage.backbones.runtime import Started, gpu, start_keras

_CHECK_THE_CARD = "`nvidia-smi` shows whether another program fills the card, and whether the driver has CUDA 12."


def _tensorflow_advice(started: Started) -> str:
    import tensorflow as tf

    if not tf.test.is_built_with_cuda():
        if platform.machine() != "x86_64":
            return "TensorFlow has no CUDA build for this processor. Install `jax[cuda12]` and set KERAS_BACKEND=jax."
        return "this build of TensorFlow has no CUDA. Uninstall it, and run: pip install 'tensorflow[and-cuda]'"
    if tf.config.list_physical_devices("GPU"):
        return "this program has hidden it from TensorFlow. Leave out `tf.config.set_visible_devices`."
    wheels = cuda_wheels()
    if missing := [name for name, wheel in wheels.items() if not wheel]:
        lacking = "its CUDA libraries" if len(missing) == len(wheels) else listed(missing)
        return f"TensorFlow lacks {lacking}. Run: pip install 'tensorflow[and-cuda]=={tf.__version__}'"
    for name, message in load_cuda_wheels().items():
        wheel = wheels[name]
        reinstall = f"pip install --force-reinstall --no-deps {name}=={wheel and wheel.version}"
        first = "Take any other CUDA off LD_LIBRARY_PATH, or run" if os.environ.get("LD_LIBRARY_PATH") else "Run"
        return f"a CUDA library does not load ({message}). {first}: {reinstall}"
    if started.was_loaded:
        return (
            "TensorFlow looked for its CUDA libraries before twostage could load them. "
            "Restart Python, and call twostage before anything else uses TensorFlow."
        )
    return (
        "TensorFlow rejects it, although its CUDA libraries load. The driver may be older than CUDA 12. "
        "For TensorFlow's own reason, run: python -c 'import tensorflow as tf; tf.config.list_physical_devices()'"
    )


def _keras_advice(started: Started) -> str:
    if platform.system() == "Windows":
        return "neither TensorFlow nor JAX uses a GPU on Windows itself. Install and run twostage under WSL2."
    if started.card:
        return (
            f"the {started.card.name} has compute capability {started.card.capability}, and the installed cuDNN needs "
            "7.5. Choose a newer card, such as a T4, or run: pip install nvidia-cudnn-cu12==9.10.2.21"
        )
    if started.error:
        return f"it failed to start ({started.error}). {_CHECK_THE_CARD}"
    backend = started.keras.backend.backend()
    if backend == "tensorflow":
        return _tensorflow_advice(started)
    if backend == "jax" and not any(installed(f"jax-cuda{release}-plugin") for release in (12, 13)):
        return "JAX has no CUDA plugin. Run: pip install 'jax[cuda12]'"
    return f"{backend} does not find it. Set KERAS_BACKEND=tensorflow."


def why_keras_has_no_gpu() -> str | None:
    """Return the cause and the fix, where there is a card that Keras cannot use."""
    if gpu() or not has_driver():
        return None
    return f"There is an NVIDIA GPU, but Keras cannot use it: {_keras_advice(start_keras())}"


def why_torch_has_no_gpu() -> str | None:
    """Return the cause and the fix, where there is a card. Call this once PyTorch has found none."""
    import torch

    if not has_driver():
        return None
    cause = f"the driver may be older than its CUDA {torch.version.cuda}" if torch.version.cuda else "it has no CUDA"
    return (
        f"There is an NVIDIA GPU, but this build of PyTorch cannot use it: {cause}. "
        "Install the build that pytorch.org gives for the CUDA version in `nvidia-smi`."
    )
