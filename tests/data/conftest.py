import logging

import numpy as np
import pytest
from PIL import Image

from twostage._runtime.messages import log


@pytest.fixture
def notices(caplog):
    """What the user is told on stderr."""
    log.logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, log.name):
        yield caplog
    log.logger.removeHandler(caplog.handler)


@pytest.fixture
def tree(tmp_path):
    """Make empty files, which is enough for everything that opens no image, and return their root."""

    def make(*names):
        for name in names:
            path = tmp_path / "root" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return tmp_path / "root"

    return make


@pytest.fixture
def table(tmp_path):
    def write(text, name="labels.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


@pytest.fixture
def lesion():
    """Draw a 320×240 dark blob on mottled skin. Seeds differ only in the mottling, as many real lesions do."""

    def draw(seed):
        y, x = np.mgrid[:240, :320]
        mottling = Image.fromarray(np.random.default_rng(seed).normal(0, 6, (24, 32))).resize((320, 240))
        grey = 190 - 120 * np.exp(-((x - 150) ** 2 + (y - 110) ** 2) / 70**2) + np.asarray(mottling)
        return Image.fromarray((grey[..., None] * [1, 0.8, 0.7]).astype(np.uint8))

    return draw
