"""The labels that a head trained on the other images doubts most."""

from typing import Any

from twostage.balance.recipes import RECIPES
from twostage.balance.studies import Classes, prepare
from twostage.balance.techniques import BY_NAME
from twostage.balance.training import out_of_fold
from twostage.cache import Cache
from twostage.errors import TwostageError
from twostage.evaluation.auditing import doubted
from twostage.evaluation.splits import DEFAULT_FOLDS, Protocol


def doubted_labels(cache: Cache, threads: int) -> dict[str, Any]:
    """Return the doubted images, or why there can be none. A balanced head keeps rarity itself from looking wrong."""
    try:
        study = prepare(cache, None, Classes({}, (), None), Protocol(DEFAULT_FOLDS), threads)
    except TwostageError as error:
        return {"doubted": [], "doubted_note": str(error)}
    rows = out_of_fold(study, BY_NAME["class-weight"], RECIPES["tuned"], whole=False).predictions
    return {"doubted": doubted(study.plan.cohort, rows.rows, rows.scores), "doubted_note": ""}
