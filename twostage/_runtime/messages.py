"""Notices and progress bars.

Importing this sets nothing up. Notices go to the `twostage` logger if the host program has configured logging, and
otherwise to stderr. Raising that logger's level silences both notices and bars.
"""

import logging
import sys
from collections.abc import Sequence
from typing import Any

_MOST_LISTED, _FIRST_OF_MANY = 60, 10


def printable(text: str) -> str:
    """Return the text with control characters and undecodable bytes written as escapes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def listed(names: Sequence[str]) -> str:
    """Return `a, b and c`. Of more than anyone would read, only the first are named."""
    if len(names) > _MOST_LISTED:
        names = [*names[:_FIRST_OF_MANY], f"{len(names) - _FIRST_OF_MANY:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class _Stderr(logging.Handler):
    """Writes to stderr without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(printable(record.getMessage()), file=sys.stderr)


class _Log(logging.LoggerAdapter):
    """Falls back to stderr, from INFO upwards, while the host program has no handler."""

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if self.logger.hasHandlers():
            super().log(level, msg, *args, **options)
        elif level >= self.logger.level:
            _STDERR.handle(logging.makeLogRecord({"msg": msg, "args": args}))


_STDERR = _Stderr()
log = _Log(logging.getLogger("twostage"))


def log_to_stderr() -> None:
    """Send notices to stderr alone, whatever logging a dependency sets up. This is for the command line."""
    log.logger.addHandler(_STDERR)
    log.logger.setLevel(log.logger.level or logging.INFO)
    log.logger.propagate = False


def shows_progress() -> bool:
    """Return whether progress bars are wanted."""
    return bool(log.logger.level <= logging.INFO)


def progress(description: str, total: int, unit: str, *, hidden: bool = False, **options: Any) -> Any:
    """Return a tqdm bar with rate and time left. When stderr is a file, it is redrawn less often."""
    from tqdm import tqdm

    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        file=sys.stderr,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=hidden or not shows_progress(),
        **options,
    )
