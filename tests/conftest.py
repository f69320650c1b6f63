import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real images and reference features, which is not part of the project."""
    folder = Path(os.environ.get("TWOSTAGE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("the real images are absent: set TWOSTAGE_SHARED to the folder that holds data/ and reference/")
    return folder
