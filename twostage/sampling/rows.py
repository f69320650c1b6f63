"""Training rows as references into a feature matrix, so that resampling copies no features."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class VirtualRows:
    """Row i is basis[left[i]] + step[i] × (basis[right[i]] − basis[left[i]]). A real row has left == right."""

    basis: Floats
    left: Ints
    right: Ints
    step: Floats

    @classmethod
    def of(cls, basis: Floats, positions: Ints | None = None) -> Self:
        """Return real rows of `basis`: all of them, or those at `positions`."""
        positions = np.arange(len(basis)) if positions is None else positions.astype(np.int64)
        return cls(basis, positions, positions, np.zeros(len(positions), np.float32))

    @classmethod
    def from_mixing(cls, basis: Floats, mixing: Any) -> Self:
        """Return the rows `mixing @ basis`, for a sparse matrix with one or two weights a row that sum to one."""
        mixing = mixing.tocsr().sorted_indices()
        first, last = mixing.indptr[:-1], mixing.indptr[1:] - 1
        step = np.where(first == last, 0, mixing.data[last]).astype(np.float32)
        return cls(basis, mixing.indices[first].astype(np.int64), mixing.indices[last].astype(np.int64), step)

    def mixing(self) -> Any:
        """Return the sparse matrix A for which these rows are A @ basis."""
        from scipy.sparse import csr_matrix

        places = np.tile(np.arange(len(self)), 2), np.concatenate([self.left, self.right])
        return csr_matrix((np.concatenate([1 - self.step, self.step]), places), shape=(len(self), len(self.basis)))

    def __len__(self) -> int:
        return len(self.left)

    def __getitem__(self, which: Array | slice) -> Self:
        return type(self)(self.basis, self.left[which], self.right[which], self.step[which])

    @property
    def real(self) -> Array:
        """Which rows are rows of the basis."""
        return self.left == self.right

    @property
    def parts(self) -> tuple[Ints, Ints, Floats]:
        """The references, as the compiled kernels take them."""
        return self.left, self.right, self.step

    def dense(self, dtype: Any = np.float32) -> Floats:
        """Return the features themselves."""
        features = self.basis[self.left].astype(dtype, copy=False)
        mixed = np.flatnonzero(~self.real)
        features[mixed] += self.step[mixed, None] * (self.basis[self.right[mixed]] - features[mixed])
        return features

    def digest(self) -> str:
        """Return a hash of the references, which is the same for the same rows."""
        return hashlib.sha256(b"".join(part.tobytes() for part in self.parts)).hexdigest()
