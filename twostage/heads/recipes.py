"""The settings of gradient descent, for a head or for a whole backbone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from twostage.errors import ArgumentError

MOST_HIDDEN = 8192
_FEWEST_STEPS = 150
_NARROW = 384


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train. A setting that is zero or false is not in use."""

    name: str
    epochs: int
    lr: float
    batch_size: int = 0
    """If zero, fine-tuning picks one that suits the machine."""
    standardise: bool = False
    hidden: int = 0
    input_dropout: float = 0.0
    dropout: float = 0.0
    weight_decay: float = 0.0
    """AdamW's decay × learning rate × steps, so that weights shrink by the same amount over a run of any length."""
    decay_per_step: bool = False
    """If set, `weight_decay` is AdamW's decay itself."""
    l2: float = 0.0
    """A penalty on the squared weights, added to the loss."""
    cosine: bool = False
    full_rate_steps: int = 0
    """A run of fewer steps than this lowers its learning rate in proportion."""
    equal_steps: bool = False
    """Whether an epoch is as long as the rows before sampling, so that every technique takes the same steps."""
    step_range: tuple[int, ...] = ()
    """The fewest and the most steps in all, unless the user sets the epochs."""
    fitted_head: bool = False
    """Whether fine-tuning starts from a logistic regression on the frozen features."""

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Return the recipe that results.json holds."""
        settings: dict[str, Any] = {**record, "step_range": tuple(record["step_range"])}
        return cls(**settings)

    def changed(self, **given: float | None) -> Self:
        """Return the recipe with those of the user's settings that are not None."""
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        for key, value in changes.items():
            most = MOST_HIDDEN if key == "hidden" else 100_000
            if not 0 < value <= most:
                raise ArgumentError(f"--{key.replace('_', '-')} must be above 0 and at most {most:,}, not {value}.")
        if "epochs" in changes:
            changes["step_range"] = ()
        if "lr" in changes:
            changes["full_rate_steps"] = 0
        return replace(self, **changes)

    def shortfall(self, steps: int) -> float:
        """Return the fraction of `full_rate_steps` that a run of so many steps lacks."""
        return max(0.0, 1 - max(steps, _FEWEST_STEPS) / self.full_rate_steps) if self.full_rate_steps else 0.0

    def optimiser(self, steps: int, width: int) -> tuple[float, float]:
        """Return the learning rate and AdamW's weight decay for so many steps on so many features."""
        steps = max(steps, _FEWEST_STEPS)
        rate = self.lr
        if self.full_rate_steps:
            # Narrow features need larger weights to give the same logits, so they get a higher rate.
            rate *= (1 - self.shortfall(steps)) * max(1.0, _NARROW / width) ** 0.5
        return rate, self.weight_decay if self.decay_per_step else self.weight_decay / rate / steps

    def with_steps_of(self, rows: int) -> Self:
        """Return the recipe with its number of steps fixed at what it would take on so many rows."""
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
        hidden=128,
        input_dropout=0.1,
        dropout=0.3,
        weight_decay=5.0,
        full_rate_steps=500,
        cosine=True,
        equal_steps=True,
        step_range=(_FEWEST_STEPS, 3000),
    ),
    "paper": Recipe(name="paper", hidden=128, lr=1e-3, batch_size=32, epochs=40),
}
"""The recipes for a head."""


def recipe_named(name: str, **given: float | None) -> Recipe:
    """Return a head's recipe with the user's changes."""
    return recipe_among(RECIPES, name, **given)


def recipe_among[AnyRecipe: Recipe](table: Mapping[str, AnyRecipe], name: str, **given: float | None) -> AnyRecipe:
    """Return one of the table's recipes with the user's changes."""
    if name not in table:
        raise ArgumentError(f'--recipe cannot be "{name}". Choose {" or ".join(table)}.')
    return table[name].changed(**given)
