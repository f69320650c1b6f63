"""Writing files so that a kill, a full disk or a second writer never harms what is there."""

import os
import re
from collections.abc import Iterable, Iterator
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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft beside `path`, with the same suffix, and rename it over `path` once it is whole."""
    draft = path.with_name(f".{path.name}.draft{os.getpid()}{path.suffix}")
    try:
        with _writing(path):
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    """Replace `path` with the text, as UTF-8."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _is_running(process: int) -> bool:
    import psutil

    return bool(psutil.pid_exists(process))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only writer of `path`: wait for any other, then clear the drafts that killed writers left beside it."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"))
    with _writing(path):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info(f"Waiting for another process that is writing {path}.")
            lock.acquire()
    try:
        for draft in path.parent.glob(".*.draft*"):
            if (writer := re.search(r"\.draft(\d+)(\.[^.]*)?$", draft.name)) and not _is_running(int(writer[1])):
                draft.unlink(missing_ok=True)
        yield
    finally:
        lock.release()


def protect_inputs(output: Path, inputs: Iterable[StrPath | None]) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    if not output.exists():
        return
    for source in inputs:
        if source and Path(source).exists() and output.samefile(source):
            raise TwostageError(f"the output {output} is also an input. Choose another output with -o.")
