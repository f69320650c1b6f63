"""The recipes with which a whole backbone is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from twostage._runtime.machine import cores
from twostage.backbones.backbone import Backbone, Pooling
from twostage.backbones.runtime import is_quick_in_bfloat16
from twostage.finetuning.depths import depths_of
from twostage.heads.recipes import Recipe, recipe_among

SMALL_SIZE = 160
"""The side of the images in the first epochs of a recipe that starts small."""
_STALL_EPOCHS = 3
_DROPOUT_OVER_LESION = 0.7
"""Those features are wide enough for the softmax layer to learn the training images without the backbone."""
_FEWEST_EPOCHS, _CPU_SECONDS, _MOST_USEFUL_CORES = 3, 1800, 16


@dataclass(frozen=True, kw_only=True)
class BackboneRecipe(Recipe):
    """With `cosine`, the rate warms up and then decays. Without it, it falls tenfold once the loss has stalled."""

    late_stages_only: bool = False
    stage_factor: float = 0.0
    """If set, each stage learns at this share of the rate of the one above it, and each filter by its own size."""
    starts_small: bool = False
    """Whether the first half of the epochs uses smaller images."""
    suits_machine: bool = False
    """Whether a CPU trains for fewer than `epochs` where those would take long."""


BACKBONE_RECIPES = {
    "tuned": BackboneRecipe(
        name="tuned",
        epochs=30,
        lr=2e-4,
        dropout=0.3,
        weight_decay=0.05,
        decay_per_step=True,
        cosine=True,
        fitted_head=True,
        standardise=True,
        late_stages_only=True,
        stage_factor=0.75,
        starts_small=True,
        suits_machine=True,
    ),
    "paper": BackboneRecipe(name="paper", epochs=100, lr=0.1, l2=1e-5, dropout=0.5),
}


def backbone_recipe(
    name: str, backbone: Backbone, *, epochs: int | None, lr: float | None, batch_size: int | None
) -> BackboneRecipe:
    """Return a recipe for a backbone, with the user's changes."""
    recipe = recipe_among(BACKBONE_RECIPES, name, epochs=epochs, lr=lr, batch_size=batch_size)
    if recipe.late_stages_only and not lr:
        recipe = replace(recipe, lr=recipe.lr * depths_of(backbone).rate_share)
    if recipe.standardise and backbone.pooling is Pooling.LESION:
        recipe = replace(recipe, dropout=_DROPOUT_OVER_LESION)
    return replace(recipe, suits_machine=recipe.suits_machine and not epochs)


def epochs_on_this_cpu(recipe: BackboneRecipe, backbone: Backbone, images: int) -> int:
    """Return the epochs that take about half an hour. They come from a table and no clock, so that they repeat."""
    recent, older = depths_of(backbone).images_a_second
    rate = (recent if is_quick_in_bfloat16() else older) * min(cores(), _MOST_USEFUL_CORES)
    affordable = _CPU_SECONDS * rate / max(images, 1)
    return min(max(int(affordable), _FEWEST_EPOCHS), recipe.epochs)


def has_stalled(losses: Sequence[float]) -> bool:
    """Return whether the training loss has ever gone three epochs without a new low."""
    return any(
        min(losses[at : at + _STALL_EPOCHS]) >= min(losses[:at]) for at in range(1, len(losses) - _STALL_EPOCHS + 1)
    )


def describe(recipe: BackboneRecipe, backbone: Backbone, small_epochs: int) -> str:
    """Return the settings as a methods section gives them."""
    depths = depths_of(backbone)
    extent = f"in its {depths.in_words}" if recipe.late_stages_only else "whole"
    start = "a logistic regression on its frozen features" if recipe.fitted_head else "random weights"
    optimiser = f"AdamW (weight decay {recipe.weight_decay:g})" if recipe.weight_decay else f"Adam (L2 {recipe.l2:g})"
    rate = "with warm-up and cosine decay" if recipe.cosine else "lowered tenfold once the training loss stalled"
    sentences = [
        f"A pretrained {backbone.name} was trained {extent} "
        f"for {recipe.epochs} epochs at batch size {recipe.batch_size}, under dropout {recipe.dropout:g} and a softmax "
        f"layer that started from {start}.",
        f"The optimiser was {optimiser} at a learning rate of {recipe.lr:g}, {rate}.",
    ]
    if recipe.stage_factor:
        sentences.append(
            f"Each earlier stage had {recipe.stage_factor:g} times the rate of the next, and each filter's rate was in "
            "proportion to its pretrained weights."
        )
    if small_epochs:
        sentences.append(f"Images had {SMALL_SIZE} pixels up to epoch {small_epochs}.")
    return " ".join([*sentences, "The last epoch was kept, so no score picked it."])
