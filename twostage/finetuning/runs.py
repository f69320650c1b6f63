"""The table of runs: which views each class gains, and which loss is minimised."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twostage._runtime.arrays import Ints
from twostage.errors import TwostageError
from twostage.heads.losses import Loss, cross_entropy, logit_adjusted

VIEW_NAMES = ("as it is", "90°", "180°", "270°", "vertical flip")
"""The study's views, numbered as `data.images.views` numbers them."""
_STUDY = {  # added views, weight without them, weight with them
    "MEL": (0, 0.3, 0.3),
    "NV": (0, 0.1, 0.1),
    "BCC": (0, 0.4, 0.4),
    "AK": (1, 1.0, 0.7),
    "BKL": (0, 0.5, 0.5),
    "DF": (4, 1.0, 1.0),
    "VASC": (4, 1.0, 1.0),
    "SCC": (2, 1.0, 0.7),
}


def _study_rows(classes: Sequence[str]) -> list[tuple[int, float, float]]:
    """Return the study's row for each class, if these are its classes."""
    names = [name.upper() for name in classes]
    return [_STUDY[name] for name in names] if set(names) == _STUDY.keys() else []


@dataclass(frozen=True, kw_only=True)
class Run:
    """One way to fine-tune."""

    name: str
    strength: str
    weakness: str
    multiplied: bool = False
    """Whether rare classes gain fixed views."""
    focal: bool = False
    varied: bool = False
    """Whether every image is turned, cropped and recoloured at random, under a prior-adjusted loss."""

    def copies(self, classes: Sequence[str], counts: Ints) -> Ints:
        """Return how many views of each image of a class are trained on: the study's, or as fit in the mean count."""
        if not self.multiplied:
            return np.ones(len(classes), np.int64)
        if study := _study_rows(classes):
            return np.array([1 + row[0] for row in study])
        return np.clip(np.ceil(counts.mean() / counts - 0.5), 1, len(VIEW_NAMES)).astype(np.int64)

    def loss(self, classes: Sequence[str], counts: Ints, gamma: float) -> Loss:
        """Return the loss for the counts after augmentation. Focal weights are the study's, or √(rarest / count)."""
        if self.varied:
            return logit_adjusted(counts)
        if not self.focal:
            return cross_entropy(counts)
        weights = [row[1 + self.multiplied] for row in _study_rows(classes)] or np.sqrt(counts.min() / counts).round(3)
        return cross_entropy(counts)._replace(weights=np.array(weights), gamma=gamma)


RUNS = (
    Run(name="original", strength="The data as it is, with cross-entropy.", weakness="Favours common classes."),
    Run(
        name="augmented",
        multiplied=True,
        strength="Rare classes gain turned and flipped views.",
        weakness="Only rare classes are ever turned, and most imbalance stays.",
    ),
    Run(
        name="focal",
        focal=True,
        strength="Class weights, and less weight on images that are already right.",
        weakness="Rare images are still few enough to memorise.",
    ),
    Run(
        name="augmented-focal",
        multiplied=True,
        focal=True,
        strength="Both of the study's remedies.",
        weakness="The same few views come back in every epoch.",
    ),
    Run(
        name="balanced",
        varied=True,
        strength="New turns, crops and colours in every epoch, a prior-adjusted loss, and the mean of eight views.",
        weakness="Prediction takes eight passes, and plain accuracy is given up for recall.",
    ),
)


def runs_named(names: str) -> list[Run]:
    """Return the runs for `all` or for comma-separated names."""
    wanted = {name.strip().lower() for name in names.split(",")}
    if unknown := wanted - {"all", *(run.name for run in RUNS)}:
        raise TwostageError(f'there is no run "{min(unknown)}". Choose from {", ".join(r.name for r in RUNS)} or all.')
    return [run for run in RUNS if wanted & {"all", run.name}]
