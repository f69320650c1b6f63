"""One BLAS thread per task: the number of threads changes the bits of a matrix product."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

from threadpoolctl import threadpool_limits

_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@contextmanager
def one_thread(*, samplers: bool = False) -> Iterator[None]:
    """Limit BLAS for as long as any thread of this process is inside. The setting is the whole process's.

    Set `samplers` where imbalanced-learn will run, so that the libraries which it loads are limited too.
    """
    global _users
    with _lock:
        # Imported under the lock: threads that import one package at once can see it half made.
        import_module("imblearn" if samplers else "scipy.linalg")
        if not _users:
            _limits.enter_context(threadpool_limits(1, "blas"))
            # What the samplers warn of is checked afterwards and becomes a note. Filters are the whole process's too.
            _limits.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="imblearn|sklearn")
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()
