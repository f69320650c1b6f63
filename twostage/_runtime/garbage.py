"""Python's garbage collector, in the processes that are twostage's own."""

import atexit
import gc


def collect_seldom() -> None:
    """Collect less often, and not at exit. Imports create many objects and no garbage, so that only costs time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
