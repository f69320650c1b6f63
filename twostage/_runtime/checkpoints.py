"""Unfinished work on disk. It can be done again, so a missing or damaged file is no error."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from twostage._runtime.arrays import Array
from twostage._runtime.files import replacing


def save_work(path: Path, arrays: Mapping[str, Any]) -> None:
    """Replace `path` with an .npz archive of the arrays."""
    with replacing(path) as draft:
        np.savez(draft, **arrays)


def saved_work(path: Path, *required: str) -> dict[str, Array]:
    """Return the arrays in the order that they were saved, or none unless the file is whole and has those required."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive) if set(required) <= archive.keys() else {}
    except (OSError, ValueError, EOFError, BadZipFile):
        return {}
