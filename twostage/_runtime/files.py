"""Writing files so that a kill, a full disk or a second writer never harms what is there."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twostage._runtime.messages import log
from twostage.errors import TwostageError

StrPath = str | os.PathLike[str]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise TwostageError(
            f"cannot write {path}: {cause}. What was there is unchanged. Free some space or choose another place."
        ) from error


def _draft_of(path: Path) -> Path:
    """Return a hidden name beside `path`, with the same suffix, that no other writer on any host will choose."""
    return path.with_name(f".{path.name}.draft{os.urandom(6).hex()}{path.suffix}")


def _flush(path: Path) -> None:
    with path.open("r+b") as written:
        os.fsync(written.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft beside `path`, and rename it over `path` once it is whole."""
    draft = _draft_of(path)
    try:
        with _writing(path):
            yield draft
            _flush(draft)
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def replacing_together(main: Path) -> Iterator[Path]:
    """Yield an empty folder. Once every file in it is whole, move them all into the folder of `main`, that one first.

    Nothing is replaced until all are written, so a full disk never leaves some old files and some new.
    """
    drafts = _draft_of(main)
    try:
        with _writing(main):
            drafts.mkdir()
            yield drafts
            moves = {draft: main.parent / draft.relative_to(drafts) for draft in drafts.rglob("*") if draft.is_file()}
            for draft, target in moves.items():
                _flush(draft)
                target.parent.mkdir(exist_ok=True)
            for draft in sorted(moves, key=lambda draft: moves[draft] != main):
                draft.replace(moves[draft])
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with the text, as UTF-8."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def clear_drafts(folder: Path, names: str) -> None:
    """Delete what killed writers left of the files whose names fit a regular expression. Hold their lock first."""
    for draft in folder.glob(".*.draft*"):
        if not re.fullmatch(rf"\.{names}\.draft[0-9a-f]+(\.[^.]*)?", draft.name):
            continue
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process writes `path`, and hold it. Drafts of it that killed writers left are deleted."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"))
    with _writing(path):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info(f"Waiting for another process that is writing {path}.")
            lock.acquire()
    try:
        clear_drafts(path.parent, re.escape(path.name))
        yield
    finally:
        lock.release()


def relative_location(path: StrPath, folder: Path) -> str:
    """Return where a file lies as seen from a folder. It stays true when both move together."""
    try:
        return Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
    except ValueError:  # On Windows, they lie on different drives.
        return Path(path).resolve().as_posix()
