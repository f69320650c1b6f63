"""The settings with which a backbone is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from twostage.errors import TwostageError
from twostage.heads.recipes import positive_settings

_STALL_EPOCHS = 3


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to train the backbone."""

    name: str
    epochs: int
    lr: float
    batch_size: int = 0
    """Zero stands for 128 on a GPU and 32 on a CPU."""
    dropout: float = 0.3
    gamma: float = 2.0
    l2: float = 0.0
    weight_decay: float = 0.0
    cosine: bool = False
    """Warm-up and cosine decay; otherwise the rate falls tenfold once the training loss stalls."""
    fitted_head: bool = False

    def stalled(self, losses: Sequence[float]) -> bool:
        """Return whether the training loss has ever gone three epochs without a new low."""
        return any(
            min(losses[at : at + _STALL_EPOCHS]) >= min(losses[:at]) for at in range(1, len(losses) - _STALL_EPOCHS + 1)
        )

    def sentence(self, backbone: str) -> str:
        """Return the settings as a methods section gives them."""
        start = "a logistic regression on its frozen features" if self.fitted_head else "random weights"
        optimiser = f"AdamW (weight decay {self.weight_decay:g})" if self.weight_decay else f"Adam (L2 {self.l2:g})"
        rate = "with warm-up and cosine decay" if self.cosine else "lowered tenfold once the training loss stalled"
        return (
            f"An ImageNet-pretrained {backbone} was trained whole for {self.epochs} epochs at batch size "
            f"{self.batch_size}, under dropout {self.dropout:g} and a softmax layer that started from {start}. "
            f"The optimiser was {optimiser} at a learning rate of {self.lr:g}, {rate}. "
            "The last epoch was kept, so no score picked it."
        )


SCHEDULES = {
    "tuned": Schedule(name="tuned", epochs=30, lr=2e-4, weight_decay=0.05, cosine=True, fitted_head=True),
    "paper": Schedule(name="paper", epochs=100, lr=0.1, l2=1e-5, dropout=0.5),
}


def schedule_named(name: str, gamma: float, **given: float | None) -> Schedule:
    """Return a schedule with the user's changes."""
    if name not in SCHEDULES:
        raise TwostageError(f'there is no recipe "{name}". Choose {" or ".join(SCHEDULES)}.')
    if not 0 <= gamma <= 10:
        raise TwostageError(f"--gamma must be from 0 to 10, not {gamma}.")
    return replace(SCHEDULES[name], gamma=float(gamma), **positive_settings(given))
