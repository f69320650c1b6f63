"""The part of an audit that needs trained heads."""

from typing import Any

from twostage.auditing.label_issues import doubted
from twostage.errors import TwostageError
from twostage.evaluation.splits import DEFAULT_FOLDS, SplitProtocol
from twostage.experiment.final_model import out_of_fold
from twostage.experiment.preparation import ClassOptions, prepare
from twostage.formats.cache import Cache
from twostage.heads.recipes import RECIPES
from twostage.sampling.techniques import BY_NAME


def label_issues(cache: Cache, threads: int) -> dict[str, Any]:
    """Return the doubted images, or why there can be none. A balanced head keeps rarity itself from looking wrong."""
    try:
        experiment = prepare(cache, None, ClassOptions({}, (), None), SplitProtocol(DEFAULT_FOLDS), threads)
    except TwostageError as error:
        return {"doubted": [], "doubted_note": str(error)}
    rows = out_of_fold(experiment, BY_NAME["class-weight"], RECIPES["tuned"], whole=False).predictions
    return {"doubted": doubted(experiment.plan.cohort, rows.rows, rows.scores), "doubted_note": ""}
