"""How inner loops are compiled."""

from numba import njit

# Without the GIL, threads share one copy of the features. NaN keeps its meaning, so divergence is still seen.
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
