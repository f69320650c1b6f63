"""The files that `audit -o` writes, and whose they are."""

import json
from itertools import count
from pathlib import Path

from twostage._runtime.files import StrPath, locked, replacing_together
from twostage._runtime.messages import listed, log
from twostage._runtime.outputs import protect_inputs, require_replaceable
from twostage._runtime.shell import quoted
from twostage.auditing.corrections import corrections_table
from twostage.auditing.findings import Audit
from twostage.auditing.flags import notes, suggested_labels
from twostage.errors import TwostageError
from twostage.formats.cache import Cache
from twostage.report.audit_page import audit_html
from twostage.report.writing import content_hash, recorded_hashes

_PAGE, _TABLE = "audit.html", "corrections.csv"
_WRITTEN = ".audit.json"
"""The hash of each file as it was written. A report keeps its own, so both can share a folder."""


def require_audit_folder(folder: Path, inputs: list[StrPath | None], *, overwrite: bool) -> None:
    """Refuse a folder where an audit would take the names of other people's files."""

    def check(folder: Path) -> None:
        if not (folder / _WRITTEN).exists() and (found := [n for n in (_PAGE, _TABLE) if (folder / n).exists()]):
            raise TwostageError(f"{folder} is not a twostage audit, and its {listed(found)} would be replaced.")

    for name in (_PAGE, _TABLE):
        protect_inputs(folder / name, inputs)
    require_replaceable(folder, check, overwrite=overwrite)


def _free_name(path: Path, written: dict[str, str]) -> Path:
    """Return the path, or a numbered one beside it if the user has edited that file.

    An edited table stays where it is, since a command that gives it back names it.
    """
    paths = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    free = next(
        one
        for one in paths
        if not one.exists() or (one.is_file() and written.get(one.name) == content_hash(one.read_bytes()))
    )
    if free != path:
        log.warning(f"{path} has been edited, so it is left as it is. The new one is {free.name}.")
    return free


def _argument(path: Path) -> str:
    """Return a path that a command line will not take for an option, or for a home folder."""
    return f"./{path}" if str(path).startswith(("-", "~")) else str(path)


def write_audit(found: Audit, cache: Cache, test: Cache | None, folder: Path, *, overwrite: bool) -> Audit:
    """Write the page and the table of corrections, and return the audit with its `review`."""
    with locked(folder / _WRITTEN):
        written = recorded_hashes(folder / _WRITTEN) or {}
        page, table = (folder / name if overwrite else _free_name(folder / name, written) for name in (_PAGE, _TABLE))
        command = quoted("twostage", "embed", _argument(cache.path), "--labels", _argument(table))
        found = {**found, "review": {"page": str(page), "corrections": str(table), "command": command}}
        contents = {
            page.name: audit_html(found, cache, test).encode(),
            table.name: corrections_table(cache.dataset, suggested_labels(found), notes(found)),
        }
        written |= {name: content_hash(content) for name, content in contents.items()}
        with replacing_together(folder / _WRITTEN) as drafts:
            for name, content in (contents | {_WRITTEN: json.dumps(written).encode()}).items():
                (drafts / name).write_bytes(content)
    return found
