"""How inner loops are compiled."""

from typing import Any

from numba import njit
from numba.core import event

from twostage._runtime.messages import log

# Without the GIL, threads share one copy of the features. NaN keeps its meaning, so divergence is still seen.
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract"})
# This one may reorder sums, so use it only for loops that store nothing. A loop that stores picks its vector or its
# scalar version by the arrays' addresses, and the two versions would round differently from run to run.
summing_kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})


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
