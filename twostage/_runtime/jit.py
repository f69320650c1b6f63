"""How inner loops are compiled."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config, njit
from numba.core import event
from numba.core.caching import FunctionCache

from twostage._runtime.messages import log
from twostage._runtime.storage import is_writable, writable_cache
from twostage.errors import TwostageError


@cache
def _cache_folder(sources: Path) -> str:
    """Return a value for Numba's CACHE_DIR that can be written. A blank means beside the sources."""
    if config.CACHE_DIR and is_writable(Path(config.CACHE_DIR)):
        return str(config.CACHE_DIR)
    return "" if is_writable(sources / "__pycache__") else str(writable_cache() / "numba")


class _Cache(FunctionCache):
    """Numba's cache of one function, in a folder that can be written. If its files fail, that only costs time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hosts, config.CACHE_DIR = config.CACHE_DIR, _cache_folder(Path(inspect.getfile(function)).parent)
        try:
            super().__init__(function)
        finally:
            config.CACHE_DIR = hosts

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):  # The disk is full, or the path is too long for Windows.
            super().save_overload(*arguments)


def _compiler(*fastmath: str) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher = njit(function, nogil=True, error_model="numpy", fastmath=set(fastmath))
        with suppress(TwostageError, RuntimeError):  # With nowhere to write, each run compiles.
            dispatcher._cache = _Cache(function)
        return dispatcher

    return compiled


# Without the GIL, threads share one copy of the features. NaN keeps its meaning, so divergence is still seen.
kernel = _compiler("contract")
# This one may reorder sums, so use it only for loops that store nothing. A loop that stores picks its vector or its
# scalar version by the arrays' addresses, and the two versions would round differently from run to run.
summing_kernel = _compiler("contract", "reassoc", "nsz")


class _CompileNotice(event.Listener):
    """Explains the wait when a kernel is not in Numba's cache."""

    given = False

    def on_start(self, compilation: Any) -> None:
        if not self.given and compilation.data["dispatcher"].py_func.__module__.startswith("twostage."):
            self.given = True
            log.info("Compiling inner loops for this CPU, which can take half a minute. This happens once.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
