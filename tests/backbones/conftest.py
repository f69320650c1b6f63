import ctypes
from types import SimpleNamespace

import pytest

from twostage.backbones import runtime


@pytest.fixture
def plug_in(monkeypatch):
    """A function that makes the driver see a card, and TensorFlow too if it has a name. Work still runs on the CPU."""
    runtime.load_keras()
    import tensorflow as tf

    libraries, load = {}, ctypes.CDLL

    def one_card(count):
        count._obj.value = 1
        return 0

    def plug(name=None, capability=(7, 5), cudnn=92_900):
        libraries["libcuda.so.1"] = libraries["nvcuda.dll"] = SimpleNamespace(
            cuInit=lambda flags: 0, cuDeviceGetCount=one_card
        )
        libraries["libcudnn.so.9"] = SimpleNamespace(cudnnGetVersion=lambda: cudnn)
        details = {"device_name": name, "compute_capability": capability}
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [details] if name else [])
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: device)
        runtime.start_keras.cache_clear()

    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *rest, **options: libraries.get(name) or load(name, *rest, **options)
    )
    monkeypatch.setattr("twostage.backbones.engines._WORTH_A_GPU", 0)
    yield plug
    runtime.start_keras.cache_clear()
