"""The files that `explain` writes, and whose they are."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from twostage._runtime.files import locked, replacing_together
from twostage._runtime.outputs import protect_inputs, require_replaceable
from twostage.data.records import LeftOut
from twostage.errors import TwostageError
from twostage.report.templating import environment, inline
from twostage.report.writing import content_hash, recorded_hashes

_PAGE, _SUFFIX = "explain.html", "-evidence.png"
_WRITTEN = ".explain.json"
"""The hash of each file as it was written, and under `_MODEL` the model's digest."""
_MODEL = ""
_LONGEST_NAME = 60


class Card(NamedTuple):
    """One image on the page."""

    name: str
    file: str
    predicted: str
    probability: float
    unfamiliar: bool


def is_picture_of_evidence(path: Path) -> bool:
    return path.name.endswith(_SUFFIX) and path.with_name(_WRITTEN).exists()


def picture_names(ids: Sequence[str]) -> list[str]:
    """Return a file name for each id, which any file system takes and tells from the others."""
    names, taken = [], set()
    for name in ids:
        stem = re.sub(r"[^\w-]+", "_", name)[-_LONGEST_NAME:]
        stems = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        free = next(one for one in stems if one.casefold() not in taken)
        taken.add(free.casefold())
        names.append(free + _SUFFIX)
    return names


class Drafts:
    """Files that replace those of a folder once all are written."""

    def __init__(self, drafts: Path, folder: Path, model: Path, hashes: dict[str, str]) -> None:
        self._drafts, self._folder, self._model, self._hashes = drafts, folder, model, hashes

    def add(self, name: str, content: bytes) -> None:
        (self._drafts / name).write_bytes(content)
        self._hashes[name] = content_hash(content)

    def add_page(self, cards: Sequence[Card], left_out: Sequence[LeftOut]) -> Path:
        """Add the page of all the pictures, and return where it will be."""
        templates = environment()
        style = inline(templates, "report.css", "explain.css")
        page = templates.get_template(_PAGE).render(model=str(self._model), cards=cards, left_out=left_out, style=style)
        self.add(_PAGE, page.encode(errors="backslashreplace"))
        return self._folder / _PAGE


@contextmanager
def writing_explanation(
    folder: Path, model: Path, digest: str, names: Sequence[str], images: Sequence[str], *, overwrite: bool
) -> Iterator[Drafts]:
    """Yield drafts for a folder, unless it holds another model's pictures, or other files by these names."""
    with locked(folder / _WRITTEN):
        written = recorded_hashes(folder / _WRITTEN) or {}
        paths = [folder / name for name in (_PAGE, *names) if (folder / name).exists()]
        foreign = [p for p in paths if p.is_dir() or written.get(p.name) != content_hash(p.read_bytes())]

        def check(folder: Path) -> None:
            if foreign:
                raise TwostageError(f"{foreign[0]} is not as twostage wrote it, and would be replaced.")
            if written.get(_MODEL, digest) != digest:
                raise TwostageError(f"{folder} holds the pictures of another model.")

        for path in foreign:
            protect_inputs(path, [model, *images])
        require_replaceable(folder, check, overwrite=overwrite)
        written[_MODEL] = digest
        with replacing_together(folder / _WRITTEN) as drafts:
            yield Drafts(drafts, folder, model, written)
            (drafts / _WRITTEN).write_bytes(json.dumps(written).encode())
