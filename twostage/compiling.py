"""How inner loops are compiled."""

from numba import njit

# Without the GIL, threads share one copy of the features. NaN keeps its meaning, so divergence is still seen.
kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract"})
# Free to reorder sums, so only for loops that store nothing. A loop that stores picks its vector or its scalar
# version by the arrays' addresses, and the two would then round differently from run to run.
summing_kernel = njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})
