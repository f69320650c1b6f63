"""The CPU engine: the Keras model converted once to LiteRT, and one single-threaded interpreter per core."""

import hashlib
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from twostage._runtime.arrays import Array, Floats, Images
from twostage._runtime.files import locked
from twostage._runtime.messages import log
from twostage._runtime.storage import cached_file
from twostage.backbones.backbone import Backbone
from twostage.backbones.runtime import muted
from twostage.errors import TwostageError

_CONVERTED = r".+-[0-9a-f]{16}\.tflite"
"""The names that `converted` gives."""
_CONVERTER = """
from twostage._runtime.garbage import collect_seldom
collect_seldom()
from twostage.backbones.converting import main
main()
"""


class ConversionError(TwostageError):
    """The converter could not write a network."""


def converted(backbone: Backbone) -> Path:
    """Return the network's .tflite file, and make it if need be. Its name changes with its record and its code."""
    digest = hashlib.sha256(repr(backbone).encode())
    for name in ("layers", "lesion", "networks", "own/keras_files" if backbone.origin else backbone.architecture):
        digest.update((Path(__file__).parent / f"{name}.py").read_bytes())
    path = cached_file(f"{'own' if backbone.origin else backbone.name}-{digest.hexdigest()[:16]}.tflite")
    if not path.exists():
        with locked(path):
            if not path.exists():
                log.info(f"Converting {backbone.name} for this CPU. This happens once.")
                in_converter("convert_network", backbone, path)
    return path


def in_converter(job: str, *arguments: Any) -> None:
    """Run a function of `converting` in a child process, so that TensorFlow's memory and log lines stay there."""
    environment = os.environ | {
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "-1",
        "PYTHONIOENCODING": "utf-8",
    }
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    command = [sys.executable, "-P", "-c", _CONVERTER, job]
    done = subprocess.run(command, input=pickle.dumps(arguments), capture_output=True, env=environment, check=False)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"status {done.returncode}"]
        if done.returncode == 2:
            raise TwostageError(lines[-1])
        raise ConversionError(f"the conversion failed: {lines[-1]}")


def interpreter_of(content: bytes) -> Any:
    """Return a single-threaded interpreter, ready to run. All the interpreters of one `content` share it.

    LiteRT is never given a path: it would hold the file open, and on Windows it cannot open one with an accent.
    """
    from ai_edge_litert.interpreter import Interpreter

    with muted():
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
    return interpreter


def _as_input(image: Array, source: dict[str, Any]) -> Array:
    """Return an image in the layout and type of a network's input. A signed byte holds a pixel less 128."""
    if source["shape"][-1] != 3:
        image = image.transpose(2, 0, 1)
    if source["dtype"] == np.int8:
        image = image.astype(np.int16) - 128
    return np.broadcast_to(image.astype(source["dtype"], copy=False), source["shape"])


def _as_features(output: Array, source: dict[str, Any], target: dict[str, Any]) -> Floats:
    """Return a network's output as real numbers, and as a mean over any positions that it has."""
    scale, zero = target["quantization"]
    values = (output.astype(np.float32) - zero) * np.float32(scale or 1)
    if source["shape"][-1] != 3 and values.ndim == 3:
        values = values.transpose(1, 2, 0)
    return values.reshape(-1, values.shape[-1]).mean(axis=0)


class LiteRT:
    """Turns pixels into features. Each thread that calls it at once gets an interpreter of its own."""

    def __init__(self, path: Path) -> None:
        self._idle = SimpleQueue[Any]()
        try:
            self._content = path.read_bytes()
            self._idle.put(first := interpreter_of(self._content))
        except OSError as error:
            raise TwostageError(f"cannot read {path}: {error.strerror}.") from error
        except (ValueError, RuntimeError) as error:
            fix = "Delete it, and it is made again." if re.fullmatch(_CONVERTED, path.name) else "Convert it again."
            raise TwostageError(f"{path} is damaged, or needs operators that LiteRT lacks. {fix}") from error
        self.inputs, self.outputs = first.get_input_details(), first.get_output_details()

    def __call__(self, pixels: Images) -> Floats:
        try:
            interpreter = self._idle.get_nowait()
        except Empty:
            interpreter = interpreter_of(self._content)
        try:
            source, target, features = self.inputs[0], self.outputs[0], []
            for image in pixels:
                interpreter.set_tensor(source["index"], _as_input(image, source))
                interpreter.invoke()
                features.append(_as_features(interpreter.get_tensor(target["index"])[0], source, target))
            return np.array(features)
        finally:
            self._idle.put(interpreter)
