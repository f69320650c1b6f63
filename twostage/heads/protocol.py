"""What a head is. The sweep and `train` know a head only through this protocol."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, Self

from twostage._runtime.arrays import Array, Floats, Ints
from twostage.formats.model import FittedHead, History
from twostage.heads.losses import Loss
from twostage.heads.recipes import Recipe
from twostage.heads.scaling import Scaler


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


class InnerFold(NamedTuple):
    """A split of the training rows. No patient or lesion is on both sides, even as a copy or in an interpolation."""

    rows: Rows
    """Sampled, as the head's own rows are."""
    labels: Ints
    held_rows: Rows
    """Real rows, to be scored."""
    held_labels: Ints
    share: float
    """The fraction of the real rows that is not held out."""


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
    inner_folds: Callable[[], Iterable[InnerFold]] = tuple
    """For a head that tunes itself. Each fold is made when it is asked for. Very small classes may allow none."""


class Head(Protocol):
    """A classifier of features. Those that can be stored in a model's file are dense layers."""

    name: str
    """Unique within a sweep."""
    copies: int = 0
    """How many dense copies of its rows a fit holds at once."""

    @property
    def spec(self) -> str | None:
        """The name in the table that rebuilds this head. A user's classifier has none, so its fits cannot be stored."""
        return getattr(type(self), "name", self.name)  # A user may have renamed the instance.

    def fit(self, examples: Examples, recipe: Recipe, seed: int) -> tuple[FittedHead, History]:
        """Return the trained head, and the learning curves if there are any. Threads may call this at once."""

    def describe(self, recipe: Recipe, classes: int) -> str:
        """Return how the head is trained, as a methods section would say it."""

    def standardises(self, recipe: Recipe) -> bool:
        """Return whether the head takes standardised features."""
        return recipe.standardise

    def refusal(self, loss: Loss, *, needs_probabilities: bool) -> str:
        """Return why the head cannot be trained with a loss, or give probabilities to a decision rule, or nothing."""
        return ""

    def remark(self, loss: Loss) -> str:
        """Return what a reader should know of how the head applies a loss, or nothing."""
        return ""

    def load(self) -> None:
        """Do any one-time work, such as compiling, so that it does not count in the time of a fit."""
        return
