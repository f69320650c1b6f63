"""The settings with which a head is trained."""

import math
from dataclasses import dataclass, replace
from typing import Any

from twostage.errors import TwostageError

MOST_HIDDEN = 8192
_FEWEST_STEPS = 150
_NARROW = 384


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train the head."""

    name: str
    standardise: bool
    lr: float
    batch_size: int
    epochs: int
    hidden: int = 128
    input_dropout: float = 0.0
    dropout: float = 0.0
    weight_decay: float = 0.0
    """AdamW's decay × learning rate × steps, so that the weights forget over the same share of any run."""
    full_rate_steps: int = 0
    """A run of fewer steps, so on few rows, lowers its learning rate in proportion."""
    cosine: bool = False
    equal_steps: bool = False
    """Whether an epoch is as long as the rows before sampling, so that every technique takes the same steps."""
    step_range: tuple[int, ...] = ()
    """The fewest and the most steps in all, unless the user sets the epochs."""

    def shortfall(self, steps: int) -> float:
        """Return the share by which a run is too short for the full learning rate."""
        return max(0.0, 1 - max(steps, _FEWEST_STEPS) / self.full_rate_steps) if self.full_rate_steps else 0.0

    def optimiser(self, steps: int, width: int) -> tuple[float, float]:
        """Return the learning rate and AdamW's weight decay for so many steps on so many features."""
        steps = max(steps, _FEWEST_STEPS)
        rate = self.lr
        if self.full_rate_steps:
            # Few inputs need larger weights for the same logits, and would otherwise be left unlearnt.
            rate *= (1 - self.shortfall(steps)) * max(1.0, _NARROW / width) ** 0.5
        return rate, self.weight_decay / rate / steps

    def as_for(self, rows: int) -> "Recipe":
        """Return the recipe that takes, on any rows, the steps that this one takes on so many."""
        steps = self.epoch_rows(rows, rows) // self.batch_size * self.epochs
        return replace(self, step_range=(steps, steps)) if self.equal_steps else self

    def epoch_rows(self, real: int, sampled: int) -> int:
        """Return how many rows one epoch draws, of `sampled` rows that were made from `real` ones."""
        if not self.equal_steps:
            return sampled
        steps = math.ceil(real / self.batch_size)
        if self.step_range:
            fewest, most = (math.ceil(bound / self.epochs) for bound in self.step_range)
            steps = min(max(steps, fewest), most)
        return steps * self.batch_size


RECIPES = {
    "tuned": Recipe(
        name="tuned",
        standardise=True,
        lr=3e-3,
        batch_size=128,
        epochs=15,
        input_dropout=0.1,
        dropout=0.3,
        weight_decay=5.0,
        full_rate_steps=500,
        cosine=True,
        equal_steps=True,
        step_range=(_FEWEST_STEPS, 3000),
    ),
    "paper": Recipe(name="paper", standardise=False, lr=1e-3, batch_size=32, epochs=40),
}


def recipe_named(name: str, **given: float | None) -> Recipe:
    """Return a recipe with the user's changes."""
    if name not in RECIPES:
        raise TwostageError(f'there is no recipe "{name}". Choose {" or ".join(RECIPES)}.')
    return changed(RECIPES[name], **given)


def changed(recipe: Recipe, **given: float | None) -> Recipe:
    """Return the recipe with those settings that are not None."""
    changes = positive_settings(given)
    if "epochs" in changes:
        changes["step_range"] = ()
    if "lr" in changes:
        changes["full_rate_steps"] = 0
    return replace(recipe, **changes)


def positive_settings(given: dict[str, float | None]) -> dict[str, Any]:
    """Return the settings that the user gave, checked."""
    changes = {key: value for key, value in given.items() if value is not None}
    for key, value in changes.items():
        most = MOST_HIDDEN if key == "hidden" else 100_000
        if not 0 < value <= most:
            raise TwostageError(f"--{key.replace('_', '-')} must be above 0 and at most {most:,}, not {value}.")
    return changes
