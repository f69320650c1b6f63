"""Writing files so that a kill, a full disk or a second writer never harms what is there."""

import errno
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twostage._runtime.messages import log
from twostage.errors import TwostageError

StrPath = str | os.PathLike[str]
_LONGEST_WINDOWS_PATH = 247
"""That of a folder, unless long paths are switched on. A file's may be 12 characters longer."""
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)
"""In seconds. Virus scanners and indexers hold a new file for about as long."""
_DEVICES = r"(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)"


class _InUse(OSError):
    """Windows will not rename, replace or delete a file that any program has open."""


def as_file_name(name: str) -> str:
    """Return a name that this system takes for a file. On Windows, a colon would start a hidden stream."""
    if sys.platform != "win32":
        return name.replace("/", "-")
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|[. ]$', "-", name)
    return f"_{name}" if re.match(_DEVICES, name, re.IGNORECASE) else name


def way_out(error: OSError) -> str:
    """Return what to do about a file that could not be written."""
    if isinstance(error, _InUse):
        return "Close it there, and run the command again."
    is_long = sys.platform == "win32" and len(str(Path(str(error.filename)).absolute())) > _LONGEST_WINDOWS_PATH
    if error.errno == errno.ENAMETOOLONG or (is_long and error.errno in (errno.ENOENT, errno.EINVAL)):
        return "Its path is too long for this system, so choose a shorter one."
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return "Choose a place where you may write."
    return "Free some space or choose another place."


def move(source: Path, target: Path) -> None:
    """Rename a file or folder over `target`. On Windows, wait a moment for a program that has either open."""
    for pause in _PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32":
                raise
            time.sleep(pause)
    raise _InUse(f"{target.name} is open in another program, or is read-only")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise TwostageError(f"cannot write {path}: {cause}. What was there is unchanged. {way_out(error)}") from error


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
            move(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def replacing_together(main: Path) -> Iterator[Path]:
    """Yield an empty folder. Once every file in it is whole, move them all into the folder of `main`, that one first.

    Nothing is replaced until all are written, so a full disk never leaves some old files and some new. Nor does a
    table that is open in Excel.
    """
    drafts = _draft_of(main)
    try:
        with _writing(main):
            drafts.mkdir()
            yield drafts
            # On some disks, macOS keeps a file's attributes in ._NAME, and moves that along with it.
            files = [draft for draft in drafts.rglob("*") if draft.is_file() and not draft.name.startswith("._")]
            moves = {draft: main.parent / draft.relative_to(drafts) for draft in files}
            for draft, target in moves.items():
                _flush(draft)
                target.parent.mkdir(exist_ok=True)
                if sys.platform == "win32" and target.exists():
                    move(target, target)  # This changes nothing, and fails if the file is open.
            for draft in sorted(moves, key=lambda draft: moves[draft] != main):
                move(draft, moves[draft])
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with the text, as UTF-8."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def discard(path: Path) -> None:
    """Delete a file or folder that is no longer needed. What is gone already, or open on Windows, is left alone."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def clear_drafts(folder: Path, names: str) -> None:
    """Delete what killed writers left of the files whose names fit a regular expression. Hold their lock first."""
    for draft in folder.glob(".*.draft*"):
        if re.fullmatch(rf"\.{names}\.draft[0-9a-f]+(\.[^.]*)?", draft.name):
            discard(draft)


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
