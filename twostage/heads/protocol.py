"""What a head is. The sweep and `train` know a head only through this protocol."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints
from twostage.formats.model import History, Layers
from twostage.heads.losses import Loss
from twostage.heads.recipes import Recipe

_BLOCK = 4096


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


class Scaler(NamedTuple):
    """Features enter a head as (features − centre) / scale."""

    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, rows: Rows, recipe: Recipe) -> "Scaler":
        """Return the rows' mean and deviation, or a scaler that changes nothing if the recipe has none."""
        width = rows.basis.shape[1]
        if not recipe.standardise:
            return cls(np.zeros(width, np.float32), np.ones(width, np.float32))
        origin = rows[:_BLOCK].dense().mean(axis=0)
        sums = np.zeros((2, width))
        for start in range(0, len(rows), _BLOCK):
            block = rows[start : start + _BLOCK].dense()
            block -= origin
            sums += block.sum(axis=0), np.einsum("ij,ij->j", block, block)
        mean, square = sums / len(rows)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        varies = deviation > 1e-6 * np.abs(origin) + 1e-12
        return cls((origin + mean).astype(np.float32), np.where(varies, deviation, 1).astype(np.float32))


class Examples(NamedTuple):
    """What one head is trained on."""

    rows: Rows
    labels: Ints
    scaler: Scaler
    """The head's layers must expect features that it has scaled."""
    loss: Loss
    """It holds each class's weight."""
    unsampled: int
    """How many rows there were before sampling."""
    validation: tuple[Floats, Ints] | None = None
    """Features and labels for the learning curves. They must not affect the fit."""


class Head(Protocol):
    """A classifier of features that can be stored as dense layers."""

    name: str

    def fit(self, examples: Examples, recipe: Recipe, seed: int) -> tuple[Layers, History]:
        """Return the trained layers, and the learning curves if there are any. Threads may call this at once."""

    def describe(self, recipe: Recipe, classes: int) -> str:
        """Return how the head is trained, as a methods section would say it."""

    def load(self) -> None:
        """Do any one-time work, such as compiling, so that it does not count in the time of a fit."""
        return
