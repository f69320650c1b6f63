"""The CPU engine: the Keras model converted once to LiteRT, and one single-threaded interpreter per core."""

import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Images
from twostage._runtime.files import locked
from twostage._runtime.machine import user_cache
from twostage._runtime.messages import log
from twostage.backbones.backbone import Backbone
from twostage.backbones.runtime import muted
from twostage.errors import TwostageError


def converted_path(backbone: Backbone) -> Path:
    """Return where the converted network is kept. The name changes with its record and its code."""
    digest = hashlib.sha256(repr(backbone).encode())
    for name in ("layers", "networks", backbone.architecture):
        digest.update(Path(__file__).with_name(f"{name}.py").read_bytes())
    return user_cache() / f"{backbone.name}-{digest.hexdigest()[:16]}.tflite"


def in_converter(job: str, *arguments: Any) -> None:
    """Run a function of `converting` in a child process, so that TensorFlow's memory and log lines stay there."""
    environment = os.environ | {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-P", "-m", f"{__package__}.converting", job]
    done = subprocess.run(command, input=pickle.dumps(arguments), capture_output=True, env=environment, check=False)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"]
        raise TwostageError(lines[-1] if done.returncode == 2 else f"the conversion failed: {lines[-1]}")


def interpreter_of(path: Path) -> Any:
    """Return a single-threaded interpreter, ready to run."""
    from ai_edge_litert.interpreter import Interpreter

    with muted():
        interpreter = Interpreter(str(path), num_threads=1)
        interpreter.allocate_tensors()
    return interpreter


class LiteRT:
    """Turns pixels into features. Each thread that calls it at once gets an interpreter of its own."""

    def __init__(self, backbone: Backbone) -> None:
        path = converted_path(backbone)
        if not path.exists():
            with locked(path):
                if not path.exists():
                    log.info(f"Converting {backbone.name} for this CPU. This happens once.")
                    in_converter("convert_network", backbone, path)
        self._path, self._idle = path, SimpleQueue[Any]()
        try:
            self._idle.put(interpreter_of(path))
        except (ValueError, RuntimeError) as error:
            raise TwostageError(f"the converted network {path} is damaged. Delete it, and it is made again.") from error

    def __call__(self, pixels: Images) -> Floats:
        try:
            interpreter = self._idle.get_nowait()
        except Empty:
            interpreter = interpreter_of(self._path)
        try:
            source, target = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
            features = []
            for image in pixels:
                interpreter.set_tensor(source, image[None])
                interpreter.invoke()
                features.append(interpreter.get_tensor(target)[0])
            return np.array(features)
        finally:
            self._idle.put(interpreter)
