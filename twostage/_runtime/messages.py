"""Notices and progress bars, on stderr. Raise the level of the `twostage` logger to silence both."""

import logging
import sys
from collections.abc import Sequence
from typing import Any


def printable(text: str) -> str:
    """Return the text with control characters and undecodable bytes written as escapes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def listed(names: Sequence[str]) -> str:
    """Return `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(printable(record.getMessage()), file=sys.stderr)


log = logging.getLogger("twostage")
log.addHandler(_AboveBars())
log.setLevel(logging.INFO)
log.propagate = False


def progress(description: str, total: int, unit: str, *, hidden: bool = False, **options: Any) -> Any:
    """Return a tqdm bar with rate and time left. Written to a file, it is redrawn seldom."""
    from tqdm import tqdm

    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        file=sys.stderr,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=hidden or not log.isEnabledFor(logging.INFO),
        **options,
    )
