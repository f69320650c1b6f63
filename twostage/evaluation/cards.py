"""A model's card, for both `train` and `finetune`."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.special import betaincinv

from twostage.evaluation.copies import has_copies
from twostage.evaluation.intervals import score
from twostage.evaluation.splits import SplitPlan
from twostage.formats.predictions import Predictions
from twostage.formats.results import versions

_TOLERATED_SHORTFALL = 0.05


def model_card(
    plan: SplitPlan,
    held_out: Predictions,
    *,
    technique: str,
    recipe: Any,
    seed: int,
    positive: int | None,
    rule: str,
    training_data: dict[str, Any],
) -> dict[str, Any]:
    """Return how a model was made, and its scores on the rows that the plan held out."""
    classes = plan.cohort.dataset.classes
    metrics = score(held_out, classes, positive, seed)
    return {
        "technique": technique,
        "recipe": asdict(recipe),
        "seed": seed,
        "positive": None if positive is None else classes[positive],
        "decision_rule": rule,
        "training_data": training_data | {"grouping": plan.cohort.grouping()},
        "scored_by": plan.description + (", with each picture counted once" if has_copies(held_out.pictures) else ""),
        "metrics": metrics | {"calibrated_ece": metrics["ece"]},
        "versions": versions(),
    }


def sensitivity_support(rows: Predictions, label: int, name: str, rate: float) -> dict[str, Any]:
    """Return how far a class's held-out groups bear out the sensitivity that the decision rule was set for.

    A threshold that recalls k of n groups recalls a share of new ones that follows Beta(k, n + 1 − k).
    """
    groups = len(np.unique(rows.groups[rows.labels == label]))
    needed = math.ceil(rate * (groups + 1) - 1e-9)
    recalled = max(min(needed, groups), 1)
    low, high = betaincinv(recalled, groups + 1 - recalled, [0.025, 0.975]).tolist() if groups else (0.0, 1.0)
    warning = ""
    if needed > groups or low < rate - _TOLERATED_SHORTFALL:
        warning = (
            f"Too few positives stand behind a sensitivity of {rate:g} in {name}: with {groups:,} independent "
            f"{'case' if groups == 1 else 'cases'}, it may be as low as {low:.2f} on new images "
            f"(95% interval {low:.2f} to {high:.2f})."
        )
    return {"wanted": rate, "groups": groups, "interval": [low, high], "warning": warning}
