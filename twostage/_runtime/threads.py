"""One thread per task inside libraries, whose thread counts are settings of the whole process."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

_LARGE_BLOCK = 16 << 20


class _Setting:
    """A setting that `apply` makes when the first thread enters, and that is undone when the last one leaves."""

    def __init__(self, apply: Callable[[ExitStack], None]) -> None:
        self._apply, self._lock, self._undo, self._users = apply, threading.Lock(), ExitStack(), 0

    @contextmanager
    def held(self, module: str) -> Iterator[None]:
        with self._lock:
            # Imported under the lock: threads that import one package at once can see it half made.
            import_module(module)
            if not self._users:
                self._apply(self._undo)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


@_Setting
def _blas(undo: ExitStack) -> None:
    undo.enter_context(threadpool_limits(1, "blas"))
    # What the samplers warn of is checked afterwards and becomes a note. Filters are the whole process's too.
    undo.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module="imblearn|sklearn")


@_Setting
def _opencv(undo: ExitStack) -> None:
    import cv2

    undo.callback(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)


@contextmanager
def one_thread(*, samplers: bool = False) -> Iterator[None]:
    """Limit BLAS to one thread, since the number of threads changes the bits of a matrix product.

    Set `samplers` where imbalanced-learn will run, so that the libraries which it loads are limited too.
    """
    with _blas.held("imblearn" if samplers else "scipy.linalg"):
        yield


def reuse_freed_memory() -> None:
    """Make glibc keep freed blocks of a few megabytes, as it does once it has freed a larger one.

    Until then it hands them back to the system, and each task of a thread has to fetch them again page by page.
    """
    np.empty(_LARGE_BLOCK, np.uint8)


@contextmanager
def own_threads(count: int) -> Iterator[Executor]:
    """Yield threads for many short rounds of array work, each with one thread of BLAS.

    Unlike a `Pool`, they are started once, give results in order, and are not polled for them every 10 ms.
    """
    reuse_freed_memory()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(count) as pool:
        yield pool


@contextmanager
def one_opencv_thread() -> Iterator[None]:
    """Limit OpenCV to one thread. On small images, more threads only add to the work."""
    with _opencv.held("cv2"):
        yield
