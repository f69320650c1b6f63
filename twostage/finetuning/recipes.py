"""The recipes with which a whole backbone is trained."""

from collections.abc import Sequence

from twostage.heads.recipes import Recipe

_STALL_EPOCHS = 3

BACKBONE_RECIPES = {
    "tuned": Recipe(
        name="tuned",
        epochs=30,
        lr=2e-4,
        dropout=0.3,
        weight_decay=0.05,
        decay_per_step=True,
        cosine=True,
        fitted_head=True,
    ),
    "paper": Recipe(name="paper", epochs=100, lr=0.1, l2=1e-5, dropout=0.5),
}
"""With `cosine`, the rate warms up and then decays. Without it, the rate falls tenfold once the loss has stalled."""


def has_stalled(losses: Sequence[float]) -> bool:
    """Return whether the training loss has ever gone three epochs without a new low."""
    return any(
        min(losses[at : at + _STALL_EPOCHS]) >= min(losses[:at]) for at in range(1, len(losses) - _STALL_EPOCHS + 1)
    )


def describe(recipe: Recipe, backbone: str) -> str:
    """Return the settings as a methods section gives them."""
    start = "a logistic regression on its frozen features" if recipe.fitted_head else "random weights"
    optimiser = f"AdamW (weight decay {recipe.weight_decay:g})" if recipe.weight_decay else f"Adam (L2 {recipe.l2:g})"
    rate = "with warm-up and cosine decay" if recipe.cosine else "lowered tenfold once the training loss stalled"
    return (
        f"An ImageNet-pretrained {backbone} was trained whole for {recipe.epochs} epochs at batch size "
        f"{recipe.batch_size}, under dropout {recipe.dropout:g} and a softmax layer that started from {start}. "
        f"The optimiser was {optimiser} at a learning rate of {recipe.lr:g}, {rate}. "
        "The last epoch was kept, so no score picked it."
    )
