"""Standardising features, so that one which hardly varies in training cannot swamp the others later."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.jit import kernel

if TYPE_CHECKING:
    from twostage.heads.protocol import Rows

_FEW_ROWS = 16
_RARE_FLOOR, _FLOOR = 0.3, 0.02
"""Shares of the typical feature's deviation."""
_WIDE = 100


@kernel
def _mean_powers(basis: Floats, left: Ints, right: Ints, step: Floats, origin: Floats) -> Floats:
    """Return the mean first, second and fourth power of each feature's distance from the origin."""
    sums = np.zeros((3, len(origin)))
    for row in range(len(left)):
        a, b, share = basis[left[row]], basis[right[row]], step[row]
        for w in range(len(origin)):
            gap = a[w] + share * (b[w] - a[w]) - origin[w]
            sums[0, w] += gap
            sums[1, w] += gap * gap
            sums[2, w] += (gap * gap) * (gap * gap)
    return sums / len(left)


def _scales(mean: Floats, variance: Floats, fourth: Floats, rows: int) -> Floats:
    """Return each feature's deviation, or a floor where that says little of how far new rows may lie."""
    deviation = np.sqrt(variance)
    varies = deviation > 1e-6 * np.abs(mean) + 1e-12
    typical = np.quantile(deviation[varies], 0.5, method="lower") if varies.any() else 1.0
    # Many features are a network's, and share a unit. Few may each have their own, so being small proves nothing.
    floor = _FLOOR * np.minimum(typical, np.inf if len(mean) >= _WIDE else np.abs(mean))
    # (Σd²)² / Σd⁴ is about how many rows make the variance: a third of them in a bell curve, one for a lone spike.
    is_rare = rows * variance**2 < min(_FEW_ROWS, rows / 4) * fourth
    return np.where(varies, np.maximum(deviation, np.where(is_rare, _RARE_FLOOR * typical, floor)), max(typical, 1.0))


class Scaler(NamedTuple):
    """Features enter a head as (features − centre) / scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, rows: Rows, standardise: bool) -> Self:
        """Return the rows' mean and deviation or, without `standardise`, a scaler that changes nothing."""
        width = rows.basis.shape[1]
        if not standardise:
            return cls(np.zeros(width, np.float32), np.ones(width, np.float32))
        mean = _mean_powers(rows.basis, *rows.parts, np.zeros(width))[0]
        _, variance, fourth = _mean_powers(rows.basis, *rows.parts, mean)
        scale = _scales(mean, variance, fourth, len(rows))
        return cls(mean.astype(np.float32), scale.astype(np.float32))
