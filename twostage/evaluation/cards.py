"""A model's card, for both `train` and `finetune`."""

from dataclasses import asdict
from typing import Any

from twostage.evaluation.copies import has_copies
from twostage.evaluation.intervals import score
from twostage.evaluation.splits import SplitPlan
from twostage.formats.predictions import Predictions
from twostage.formats.results import versions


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
    return {
        "technique": technique,
        "recipe": asdict(recipe),
        "seed": seed,
        "positive": None if positive is None else classes[positive],
        "decision_rule": rule,
        "training_data": training_data | {"grouping": plan.cohort.grouping()},
        "scored_by": plan.description + (", with each picture counted once" if has_copies(held_out.pictures) else ""),
        "metrics": score(held_out, classes, positive, seed),
        "versions": versions(),
    }
