import os
import subprocess
import sys

import pytest

from twostage.backbones.runtime import _cpu_has

ASK_TENSORFLOW = """
from twostage.backbones.runtime import load_keras
load_keras()
from tensorflow.python.util._pywrap_util_port import IsMklEnabled
print(IsMklEnabled())
"""


@pytest.mark.skipif(not _cpu_has("AVX2"), reason="the processor has no AVX2")
def test_tensorflow_uses_onednn_on_any_processor_with_avx2_and_says_nothing_of_it():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run([sys.executable, "-c", ASK_TENSORFLOW], capture_output=True, text=True, env=environment)
    assert (done.stdout.strip(), done.stderr) == ("True", "")
