"""Files that stay open for the length of one command, since opening them takes long."""

from collections.abc import Callable

from twostage._runtime.memo import Memo

_MOST = 64
_open = Memo(_MOST)


def kept_open[Opened](path: str, stamp: object, open_file: Callable[[str], Opened]) -> Opened:
    """Return `open_file(path)`, which is called again only if the file's `stamp` has changed."""
    return _open.get((path, stamp), lambda: open_file(path))


def let_go() -> None:
    """Forget the files. Each closes once no thread reads it, after which Windows lets it be moved."""
    global _open
    _open = Memo(_MOST)
