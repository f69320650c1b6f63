"""The parts of an audit that need trained heads."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from twostage.auditing.cue_strength import strong_cues
from twostage.auditing.label_issues import doubted
from twostage.auditing.shortcuts import shortcuts_of
from twostage.errors import TwostageError
from twostage.evaluation.splits import DEFAULT_FOLDS, SplitPlan, SplitProtocol
from twostage.experiment.candidates import Candidate
from twostage.experiment.final_model import out_of_fold
from twostage.experiment.preparation import ClassOptions, prepare
from twostage.formats.cache import Cache
from twostage.formats.predictions import Predictions
from twostage.formats.schema import Shortcut
from twostage.heads.recipes import RECIPES
from twostage.sampling.techniques import BY_NAME

# With class weights, an image is not doubted merely because its class is rare.
_JUDGE = Candidate("class-weight", BY_NAME["class-weight"], RECIPES["tuned"])


class _Judged(NamedTuple):
    """Every row's scores from a head that did not see it."""

    plan: SplitPlan
    positive: int | None
    rows: Predictions


_judged_caches: WeakKeyDictionary[Cache, _Judged | str] = WeakKeyDictionary()


def _judged(cache: Cache, threads: int) -> _Judged | str:
    """Return the scores, or the reason why there are none. All parts of one audit share the same fits."""
    if cache not in _judged_caches:
        try:
            experiment = prepare(cache, ClassOptions(), SplitProtocol(DEFAULT_FOLDS), threads)
        except TwostageError as error:
            _judged_caches[cache] = str(error)
        else:
            rows = out_of_fold(experiment, _JUDGE, whole=False).predictions
            _judged_caches[cache] = _Judged(experiment.plan, experiment.positive, rows)
    return _judged_caches[cache]


def label_issues(cache: Cache, threads: int) -> dict[str, Any]:
    """Return the images whose labels are doubted, or the reason why none could be judged."""
    if isinstance(judged := _judged(cache, threads), str):
        return {"doubted": [], "doubted_note": judged}
    return {"doubted": doubted(judged.plan.cohort, judged.rows.rows, judged.rows.scores), "doubted_note": ""}


def shortcuts(cache: Cache, threads: int) -> list[Shortcut]:
    """Return what gives the class away besides the lesion, as results.json lists it."""
    if isinstance(judged := _judged(cache, threads), str):
        return []
    plan, positive, rows = judged
    return shortcuts_of(strong_cues(plan, positive), _JUDGE.name, rows, plan.cohort.dataset.classes, positive, seed=0)
