"""The folds of a scikit-learn splitter, or of pairs of row numbers, checked before anything is fitted."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Ints, Mask
from twostage.errors import ArgumentError
from twostage.evaluation.cohorts import Cohort

IN_NO_FOLD = "no fold of `cv` uses it"
_MOST_SPLITS = 500


class Splits(NamedTuple):
    """Training and validation rows, as positions in a cache."""

    title: str
    pairs: list[tuple[Ints, Ints]]


class GivenFold(NamedTuple):
    """Training and validation rows, as positions in a cohort."""

    repeat: int
    training: Ints
    validation: Ints


def _refusal(message: str) -> ArgumentError:
    return ArgumentError(message, "cv")


def _positions(rows: Any, count: int) -> Ints:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count)):
        raise ValueError(f"each side of a split must list row numbers from 0 to {count - 1:,}")
    if len(distinct := np.unique(rows).astype(np.int64)) < len(rows):
        raise ValueError("one side of a split lists a row twice")
    return distinct


def splits_of(cv: Any, labels: Ints, groups: Ints) -> Splits:
    """Return the splits of all a cache's rows. Those that are left out are split too, so row numbers never shift."""
    count, is_splitter = len(labels), hasattr(cv, "split")
    splits = Splits(f"the folds of {type(cv).__name__}" if is_splitter else "the given folds", [])
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            for training, validation in cv.split(np.zeros((count, 1)), labels, groups) if is_splitter else cv:
                if len(splits.pairs) == _MOST_SPLITS:
                    raise ValueError(f"there are more than {_MOST_SPLITS}. Use fewer, as StratifiedGroupKFold(5) does")
                splits.pairs.append((_positions(training, count), _positions(validation, count)))
    except (TypeError, ValueError, IndexError) as error:
        raise _refusal(f"cannot use these splits: {str(error).rstrip('.')}.") from error
    return splits


def _require_whole_groups(cohort: Cohort, training: Mask, validation: Mask, number: int) -> None:
    if len(parted := np.intersect1d(cohort.groups[training], cohort.groups[validation])):
        one, other = (cohort.dataset.ids[side & (cohort.groups == parted[0])][0] for side in (training, validation))
        raise _refusal(
            f"split {number} puts {len(parted):,} of the groups on both sides: it trains on {one} and validates on "
            f"{other}, which share a patient, lesion or picture. Use a splitter that takes `groups`, such as "
            "StratifiedGroupKFold."
        )


def _require_mixed_folds(cohort: Cohort, folds: list[GivenFold]) -> None:
    """Refuse folds in which AUC, which is computed within each, would pass over most of a class."""
    classes = cohort.dataset.classes
    counts = np.array([np.bincount(cohort.dataset.labels[fold.validation], minlength=len(classes)) for fold in folds])
    alone = counts[np.count_nonzero(counts, axis=1) == 1].sum(axis=0)
    if (mostly := 2 * alone > counts.sum(axis=0)).any():
        raise _refusal(
            f"most {classes[mostly.argmax()]} images are validated in folds that hold no other class, where AUC is "
            "not defined. Use larger folds, such as those of StratifiedGroupKFold(5)."
        )


def given_folds(splits: Splits, cohort: Cohort, unscored: Mask) -> tuple[Cohort, list[GivenFold]]:
    """Return the rows that the splits use, and their folds. A fold that validates a group again starts a repeat."""
    sides = []
    for number, pair in enumerate(splits.pairs, 1):
        training, validation = (np.isin(cohort.rows, rows) for rows in pair)
        _require_whole_groups(cohort, training, validation, number)
        if (validation := validation & ~unscored).any():
            sides.append((training, validation))
    if not sides:
        raise _refusal("no split validates on an image that can be scored. A generator can be used only once.")
    used = np.any([training | validation for training, validation in sides], axis=0)
    folds, repeat, validated = [], 0, np.zeros(len(used), bool)
    for training, validation in sides:
        if (validated & validation).any():
            repeat, validated = repeat + 1, np.zeros(len(used), bool)
        validated |= cohort.whole_groups(validation)
        folds.append(GivenFold(repeat, np.flatnonzero(training[used]), np.flatnonzero(validation[used])))
    cohort = cohort.without(~used, IN_NO_FOLD)
    _require_mixed_folds(cohort, folds)
    return cohort, folds
