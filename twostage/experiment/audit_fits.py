"""The parts of an audit that need trained heads."""

from typing import Any

from twostage.auditing.cue_strength import strong_cues
from twostage.auditing.label_issues import doubted
from twostage.auditing.shortcuts import shortcuts_of
from twostage.errors import TwostageError
from twostage.evaluation.splits import DEFAULT_FOLDS, SplitProtocol
from twostage.experiment.candidates import Candidate
from twostage.experiment.final_model import out_of_fold
from twostage.experiment.preparation import ClassOptions, prepare
from twostage.formats.cache import Cache
from twostage.heads.recipes import RECIPES
from twostage.sampling.techniques import BY_NAME

# With class weights, an image is not doubted merely because its class is rare.
_JUDGE = Candidate("class-weight", BY_NAME["class-weight"], RECIPES["tuned"])


def fitted_findings(cache: Cache, threads: int) -> dict[str, Any]:
    """Return the doubted labels and the shortcuts, or the reason why the cache cannot be cross-validated."""
    try:
        experiment = prepare(cache, ClassOptions(), SplitProtocol(DEFAULT_FOLDS), threads)
    except TwostageError as error:
        return {"doubted": [], "doubted_note": str(error), "shortcuts": []}
    plan, positive = experiment.plan, experiment.positive
    rows, classes = out_of_fold(experiment, _JUDGE, whole=False).predictions, plan.cohort.dataset.classes
    return {
        "doubted": doubted(plan.cohort, rows.rows, rows.scores),
        "doubted_note": "",
        "shortcuts": shortcuts_of(strong_cues(plan, positive), _JUDGE.name, rows, classes, positive, seed=0),
    }
