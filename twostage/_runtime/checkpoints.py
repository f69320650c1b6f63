"""The one store of unfinished work, from which `embed`, `balance-all` and `finetune` resume."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from twostage._runtime.arrays import Array
from twostage._runtime.files import clear_drafts, discard, replacing


def digest_of(*inputs: object) -> str:
    """Return a short name that changes with any of the inputs: arrays by their content, the rest by their repr."""
    digest = hashlib.sha256()
    for value in inputs:
        if isinstance(value, np.ndarray):
            value = value.tolist() if value.dtype == object else value.tobytes()
        digest.update(value if isinstance(value, bytes) else repr(value).encode())
        digest.update(b"|")
    return digest.hexdigest()[:24]


@dataclass(frozen=True)
class Checkpoints:
    """Named sets of arrays, in files called PREFIX + KEY-NAME.npz.

    The key is a digest of all that the work depends on, so work done for other inputs is never loaded.
    A missing or damaged file is no error, since its work can be done again.
    """

    folder: Path
    prefix: str
    key: str

    def path(self, name: str, suffix: str = ".npz") -> Path:
        return self.folder / f"{self.prefix}{self.key}-{name}{suffix}"

    def names(self) -> list[str]:
        """Return the names that have been saved, sorted."""
        start = f"{self.prefix}{self.key}-"
        return sorted(path.stem.removeprefix(start) for path in self.folder.glob(f"{start}*.npz"))

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        with replacing(self.path(name)) as draft:
            np.savez(draft, **arrays)

    def load(self, name: str, *required: str) -> dict[str, Array]:
        """Return the arrays in the order that they were saved, or none unless all those `required` are there."""
        try:
            with self.path(name).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return dict(archive) if set(required) <= archive.keys() else {}
        except OSError, ValueError, EOFError, BadZipFile:
            return {}

    def others(self) -> list[Path]:
        """Return the files of work that was done for other inputs."""
        found = self.folder.glob(f"{self.prefix}*")
        return [path for path in found if not path.name.startswith(f"{self.prefix}{self.key}-")]

    def discard_others(self) -> None:
        """Delete the work done for other inputs, and what killed writers left. Hold the output's lock first."""
        clear_drafts(self.folder, f"{re.escape(self.prefix)}.*")
        for path in self.others():
            discard(path)
