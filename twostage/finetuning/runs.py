"""The table of runs: techniques for fine-tuning, which say what views each class gains and what loss is minimised."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from twostage._runtime.arrays import Ints
from twostage.errors import ArgumentError
from twostage.heads.losses import Loss, cross_entropy, logit_adjusted
from twostage.sampling.techniques import Family, Technique

_MOST_VIEWS = 5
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


def _to_the_mean_count(counts: Ints) -> Ints:
    """Return how many views of each image bring its class nearest to the mean count."""
    return np.clip(np.ceil(counts.mean() / counts - 0.5), 1, _MOST_VIEWS).astype(np.int64)


def drawn_counts(run: Technique, counts: Ints) -> Ints:
    """Return how many views of each class an epoch draws, of the `counts` that there are.

    With random views, each is in proportion to √count. A repeated image is then a new view, and the steps are not
    spent on the commonest class.
    """
    if not run.random_views:
        return counts
    ends = np.round(np.cumsum(np.sqrt(counts)) / np.sqrt(counts).sum() * counts.sum()).astype(np.int64)
    return np.diff(ends, prepend=0)


def _focal(weights: Sequence[float] | None, counts: Ints, *, gamma: float = 2.0) -> Loss:
    """Return the focal loss with the given class weights, or else with √(rarest count / count)."""
    by_class = np.array(weights) if weights else np.sqrt(counts.min() / counts).round(3)
    return cross_entropy(counts)._replace(weights=by_class, gamma=gamma)


RUNS = (
    Technique(
        name="original",
        family=Family.RUN,
        strength="The data as it is, with cross-entropy.",
        weakness="Favours common classes.",
    ),
    Technique(
        name="augmented",
        family=Family.RUN,
        view_counts=_to_the_mean_count,
        strength="Rare classes gain turned and flipped views.",
        weakness="Only rare classes are ever turned, and most imbalance stays.",
    ),
    Technique(
        name="focal",
        family=Family.RUN,
        loss=partial(_focal, None),
        strength="Class weights, and less weight on images that are already right.",
        weakness="Rare images are still few enough to memorise.",
    ),
    Technique(
        name="augmented-focal",
        family=Family.RUN,
        view_counts=_to_the_mean_count,
        loss=partial(_focal, None),
        strength="Both of the study's remedies.",
        weakness="The same few views come back in every epoch.",
    ),
    Technique(
        name="balanced",
        family=Family.RUN,
        random_views=True,
        loss=logit_adjusted,
        strength="Rare classes are drawn more often, in new turns, crops and colours, under a prior-adjusted loss.",
        weakness="Prediction takes eight passes, and plain accuracy is given up for recall.",
    ),
)


def runs_named(names: Sequence[str], gamma: float) -> list[Technique]:
    """Return the named runs, or all of them for `all`, with the focal loss's exponent set."""
    wanted = {name.strip().lower() for item in names for name in item.split(",")}
    if (unknown := wanted - {"all", *(run.name for run in RUNS)}) or not wanted:
        choices = ", ".join(run.name for run in RUNS)
        raise ArgumentError(f'there is no run "{min(unknown, default="")}". Choose from {choices} or all.', "run")
    if not 0 <= gamma <= 10:
        raise ArgumentError(f"--gamma must be from 0 to 10, not {gamma}.")
    runs = [run for run in RUNS if wanted & {"all", run.name}]
    return [replace(run, loss=partial(_focal, None, gamma=gamma)) if "gamma" in run.options else run for run in runs]


def for_classes(run: Technique, classes: Sequence[str]) -> Technique:
    """Return the run with the study's own views and weights, if the classes are those of ISIC 2019."""
    if {name.upper() for name in classes} != _STUDY.keys():
        return run
    added, plain_weights, weights_with_views = zip(*(_STUDY[name.upper()] for name in classes), strict=True)
    if run.view_counts:
        run = replace(run, view_counts=lambda counts: 1 + np.array(added))
    if "gamma" in run.options:
        weights = weights_with_views if run.view_counts else plain_weights
        run = replace(run, loss=partial(_focal, weights, gamma=run.options["gamma"]))
    return run
