"""The table of techniques, which drives the sweep, the help, the report and the contract tests."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.formats.schema import Entry
from twostage.heads import losses
from twostage.heads.losses import Loss
from twostage.sampling import samplers


class Family(StrEnum):
    BASELINE = "baseline"
    UNDER = "under"
    OVER = "over"
    HYBRID = "hybrid"
    ENSEMBLE = "ensemble"
    LOSS = "loss"
    DECISION = "decision"
    COMBINED = "combined"
    CUSTOM = "custom"
    RUN = "run"
    """Of `finetune`, whose table is in finetuning/runs.py."""


def options_of(part: Callable[..., Any] | None) -> dict[str, Any]:
    """Return the options of a sampler, loss or decision rule, with their values."""
    parameters = signature(part).parameters.values() if part else ()
    return {p.name: p.default for p in parameters if p.kind is Parameter.KEYWORD_ONLY}


@dataclass(frozen=True, kw_only=True)
class Technique:
    """A remedy for imbalance: a change to the rows, the loss or the decision, or to several."""

    name: str
    family: Family
    strength: str
    weakness: str
    sampler: Callable[..., samplers.LabelledRows] | None = None
    loss: Callable[..., Loss] | None = None
    decision: Callable[..., Floats] | None = None
    """From the class counts that the head saw to a weight for each class's score."""
    members: int = 1
    """Heads that vote, each on its own sample."""
    single_views: bool = False
    """Whether the head is trained and scored on single views, in place of their mean."""
    view_counts: Callable[[Ints], Ints] | None = None
    """In fine-tuning, from the class counts to how many fixed views of each class's images are trained on."""
    random_views: bool = False
    """In fine-tuning, whether every image is turned, cropped and recoloured at random."""
    copies: int = 0
    """How many dense copies of the training features the sampler holds at once."""
    all_pairs: bool = False
    """Whether the sampler needs every row's neighbours. A sweep then finds them first, on all of its workers."""
    cost: float = 1
    """Rough time relative to a plain fit. The longest start first."""
    in_study: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """What a SPEC may set, with the current values."""
        members = {"members": self.members} if self.family is Family.ENSEMBLE else {}
        return options_of(self.sampler) | options_of(self.loss) | options_of(self.decision) | members

    def entry(self) -> Entry:
        """Return what results.json says of the technique."""
        described: Entry = {"name": self.name, "family": str(self.family), "options": self.options}
        return {**described, "strength": self.strength, "weakness": self.weakness}


def divide_by_priors(counts: Ints, *, tau: float = 1.0) -> Floats:
    """Return prior^−τ, scaled so that the commonest class has weight one."""
    return np.asarray((counts.max() / counts) ** tau)


TECHNIQUES = (
    Technique(
        name="none",
        family=Family.BASELINE,
        in_study=True,
        strength="Uses every real row once and adds nothing.",
        weakness="Learns to favour common classes, so rare ones are missed.",
    ),
    Technique(
        name="rus",
        family=Family.UNDER,
        sampler=samplers.rus,
        cost=0.2,
        in_study=True,
        strength="Simple, quick and exactly balanced.",
        weakness="Throws away most rows when the rarest class is small.",
    ),
    Technique(
        name="tomek",
        family=Family.UNDER,
        sampler=samplers.tomek,
        all_pairs=True,
        cost=2,
        in_study=True,
        strength="Removes only common rows that sit against another class.",
        weakness="Removes few rows, so the imbalance stays.",
    ),
    Technique(
        name="nearmiss1",
        family=Family.UNDER,
        sampler=partial(samplers.nearmiss, 1),
        cost=0.3,
        in_study=True,
        strength="Keeps the rows nearest to the rarest class, where the border is decided.",
        weakness="The kept rows are atypical, and a stray rare row attracts them.",
    ),
    Technique(
        name="nearmiss2",
        family=Family.UNDER,
        sampler=partial(samplers.nearmiss, 2),
        cost=0.3,
        in_study=True,
        strength="Keeps rows that are near the whole of the rarest class, not one member.",
        weakness="Keeps a narrow part of each common class.",
    ),
    Technique(
        name="nearmiss3",
        family=Family.UNDER,
        sampler=partial(samplers.nearmiss, 3),
        cost=0.3,
        in_study=True,
        strength="Surrounds every row of the rarest class with rows of the others.",
        weakness="May keep far fewer rows than asked.",
    ),
    Technique(
        name="cluster-centroids",
        family=Family.UNDER,
        sampler=samplers.cluster_centroids,
        copies=3,
        cost=3,
        in_study=True,
        strength="A few k-means centroids cover the whole of each common class.",
        weakness="Centroids are smoother than real rows, which the head can learn to spot.",
    ),
    Technique(
        name="ncr",
        family=Family.UNDER,
        sampler=samplers.ncr,
        all_pairs=True,
        cost=1.5,
        in_study=True,
        strength="Clears common rows that their neighbours contradict.",
        weakness="Cleans the border but does not balance the counts.",
    ),
    Technique(
        name="ros",
        family=Family.OVER,
        sampler=samplers.ros,
        cost=5,
        in_study=True,
        strength="Balances exactly, loses nothing and invents nothing.",
        weakness="The head can memorise the repeated rows.",
    ),
    Technique(
        name="smote",
        family=Family.OVER,
        sampler=samplers.smote,
        cost=5,
        in_study=True,
        strength="New rare-class rows instead of repeats.",
        weakness="Interpolates across class borders when rare rows are scattered.",
    ),
    Technique(
        name="adasyn",
        family=Family.OVER,
        sampler=samplers.adasyn,
        cost=6,
        in_study=True,
        strength="Adds most rows where the rare class is hardest.",
        weakness="Multiplies outliers and wrong labels; cannot run on separable classes.",
    ),
    Technique(
        name="borderline-smote",
        family=Family.OVER,
        sampler=samplers.borderline_smote,
        cost=6,
        strength="Adds rows only at the border, and passes over isolated ones.",
        weakness="Adds nothing to a class that has no border rows.",
    ),
    Technique(
        name="augment",
        family=Family.OVER,
        sampler=samplers.augment,
        single_views=True,
        cost=3,
        strength="The added rows are features of real pixels, flipped and turned.",
        weakness="Needs a cache with --views 8, and can grow a class only eightfold.",
    ),
    Technique(
        name="smote-tomek",
        family=Family.HYBRID,
        sampler=samplers.smote_tomek,
        all_pairs=True,
        cost=4.5,
        in_study=True,
        strength="SMOTE, then drops both rows of each pair that straddles a border.",
        weakness="In many dimensions there are few such pairs, so it is often just SMOTE.",
    ),
    Technique(
        name="smote-enn",
        family=Family.HYBRID,
        sampler=samplers.smote_enn,
        all_pairs=True,
        cost=8,
        in_study=True,
        strength="SMOTE, then drops every row that its neighbours outvote.",
        weakness="New rows crowd out the common class, which can end up the smallest.",
    ),
    Technique(
        name="bagging",
        family=Family.ENSEMBLE,
        sampler=samplers.bootstrap,
        members=10,
        cost=7,
        in_study=True,
        strength="Balanced heads vote, and between them see much of the common classes.",
        weakness="Ten heads to train and run, each on few rows.",
    ),
    Technique(
        name="class-weight",
        family=Family.LOSS,
        loss=losses.class_weighted,
        strength="Every class counts equally, with no row added or lost.",
        weakness="A few heavy rows make the gradient noisy.",
    ),
    Technique(
        name="focal",
        family=Family.LOSS,
        loss=losses.focal,
        strength="Weights the classes, and fades out rows that are already right.",
        weakness="Dwells on wrong labels, and has γ to choose.",
    ),
    Technique(
        name="logit-adjust",
        family=Family.LOSS,
        loss=losses.logit_adjusted,
        strength="Asks a wider margin of rare classes, which aims straight at balanced accuracy.",
        weakness="Gives up plain accuracy, and trusts the training counts.",
    ),
    Technique(
        name="threshold",
        family=Family.DECISION,
        decision=divide_by_priors,
        cost=0,
        strength="Costs nothing: the unbalanced head's scores are divided by the class priors.",
        weakness="Only as good as those scores are calibrated.",
    ),
)

BY_NAME = {technique.name: technique for technique in TECHNIQUES}
SIMPLEST_FIRST = (
    # No change, a decision rule, a loss, repeated or dropped rows, and then what needs a search or several heads.
    *(
        "none",
        "threshold",
        "class-weight",
        "logit-adjust",
        "focal",
        "ros",
        "rus",
        "smote",
        "borderline-smote",
        "adasyn",
    ),
    *(
        "augment",
        "tomek",
        "ncr",
        "nearmiss1",
        "nearmiss2",
        "nearmiss3",
        "cluster-centroids",
        "smote-tomek",
        "smote-enn",
    ),
    "bagging",
)
"""Among tied techniques, the first of these is recommended. Those with options, and users' own, follow them all."""

BASELINES = ("none", "threshold")
"""The verdict says which techniques beat these."""
DEFAULT = "logit-adjust"
"""What `train` uses where no sweep has chosen."""
