"""What a head is given to train on."""

from typing import Protocol, Self

from twostage._runtime.arrays import Array, Floats, Ints


class Rows(Protocol):
    """Virtual rows: row i is basis[left[i]] + step[i] × (basis[right[i]] − basis[left[i]])."""

    @property
    def basis(self) -> Floats: ...

    @property
    def parts(self) -> tuple[Ints, Ints, Floats]:
        """The arrays left, right and step."""

    def dense(self) -> Floats:
        """Return the rows' features as a new array."""

    def __len__(self) -> int: ...

    def __getitem__(self, which: Array | slice) -> Self: ...
