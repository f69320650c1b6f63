"""From caches and the user's class options to the rows and folds that heads are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints, Mask, strings
from twostage._runtime.machine import free_memory
from twostage._runtime.messages import log
from twostage.data.records import Fingerprints, announce
from twostage.errors import ArgumentError, TwostageError, blaming
from twostage.evaluation.absurd_values import trainable_without_absurd, without_absurd
from twostage.evaluation.classes import Merges, aligned, positive_of
from twostage.evaluation.cohorts import THIN, Cohort, labelled, trainable
from twostage.evaluation.copies import picture_counts
from twostage.evaluation.splits import Fold, SplitPlan, SplitProtocol, plan
from twostage.experiment.training_data import TrainingData
from twostage.formats.cache import Cache

_TASK_BYTES, _TASK_BYTES_A_ROW = 200_000_000, 1500
_LEAST_GROUPS, _LEAST_VALIDATED = 5, 3


@dataclass(frozen=True)
class ClassOptions:
    """What the user asked to be done with the classes."""

    merge: Merges = field(default_factory=dict)
    drop: Sequence[str] = ()
    positive: str | None = None


class TestSet(NamedTuple):
    """A separate cache, and the rows of it that are scored."""

    cache: Cache
    cohort: Cohort
    features: Floats


@dataclass(frozen=True, eq=False)
class Experiment:
    """The rows and folds of a sweep or of a final model."""

    cache: Cache
    training_data: TrainingData
    plan: SplitPlan
    protocol: SplitProtocol
    classes: ClassOptions
    positive: int | None
    thin_classes: dict[str, int]
    """The classes that were left out as too thin to score, and their numbers of groups."""
    test: TestSet | None = None

    @cached_property
    def unvalidated(self) -> dict[str, int]:
        """The classes that are trained on, but of which the split leaves too few groups to validate, and how many."""
        groups = self.plan.validated_groups()
        return _set_apart((groups > 0) & (groups < _LEAST_VALIDATED), groups, self.plan.cohort.dataset.classes)

    @property
    def cohorts(self) -> list[Cohort]:
        """The rows of the cache and, if there is one, of the test cache."""
        return [self.plan.cohort, self.test.cohort] if self.test else [self.plan.cohort]


def _set_apart(thin: Mask, groups: Ints, classes: Sequence[str]) -> dict[str, int]:
    """Return the thin classes and their numbers of groups, or nothing unless two others remain."""
    enough = np.count_nonzero(groups[~thin]) >= 2
    return dict(compress(zip(classes, groups.tolist(), strict=True), thin)) if enough else {}


def _test_cohort(test: Cache, classes: ClassOptions, training: Cohort, positive: int | None) -> Cohort:
    cohort = Cohort.of_cache(test)
    if test.embedder.seen:
        cohort = cohort.without(cohort.shared_with(test.embedder.seen) != "", "the backbone was fine-tuned on it")
    cohort = without_absurd(labelled(cohort, classes.merge, classes.drop), test.view_features)
    cohort = replace(
        cohort, dataset=aligned(cohort.dataset, lambda: cohort.pictures, training.dataset.classes, positive)
    )
    announce(item._replace(reason=f"test set: {item.reason}") for item in cohort.dataset.left_out)
    names, counts, known = cohort.dataset.classes, cohort.dataset.counts, len(training.dataset.classes)
    if not counts[:known].any():
        raise TwostageError(f"no image of {test.path} is left to score. Choose another --test.")
    if counts[known:].any():
        listed = ", ".join(f"{name} ({count:,})" for name, count in zip(names[known:], counts[known:], strict=True))
        log.warning(f"Training lacks these test classes, which are reported apart: {listed}.")
    return cohort


def prepare(
    cache: Cache,
    classes: ClassOptions,
    protocol: SplitProtocol,
    threads: int,
    *,
    test: Cache | None = None,
    held_out: Sequence[Fingerprints] = (),
    comparing: bool = False,
) -> Experiment:
    """Set aside the rows that must not be used, and plan the fits. `test` is scored, and `held_out` only avoided.

    For `comparing` candidates, classes that are too thin to score are left out: they would swamp every difference.
    """
    if test:
        with blaming("test"):
            cache.embedder.require_same(test.embedder, cache.path, test.path)
        held_out = [*held_out, test.fingerprints]
    everything = Cohort.of_cache(cache)
    cohort = trainable(everything, cache.path, classes.merge, classes.drop, held_out)
    cohort = trainable_without_absurd(cohort, cache.view_features, cache.path)
    seen = everything.shared_with(cache.embedder.seen) != "" if cache.embedder.seen else None
    groups = cohort.group_counts()
    thin = _set_apart((groups < _LEAST_GROUPS) & comparing, groups, cohort.dataset.classes)
    cohort = cohort.without_classes(np.isin(strings(cohort.dataset.classes), list(thin)), THIN) if thin else cohort
    planned = plan(cohort, protocol, None if seen is None else seen[cohort.rows])
    seen, cohort = None if seen is None else seen[cohort.rows], planned.cohort
    if seen is not None and seen.any():
        unscored = f"; the {seen.sum():,} images whose picture, lesion or patient the backbone has seen only train"
        planned = planned._replace(description=planned.description + unscored)
    announce(cohort.dataset.left_out)
    positive = positive_of(cohort.dataset.classes, picture_counts(cohort.dataset, cohort.pictures), classes.positive)
    threads = max(1, min(threads, free_memory() // (_TASK_BYTES + _TASK_BYTES_A_ROW * len(cohort.rows))))
    training_data = TrainingData(
        cache.embedder, cohort.dataset.classes, cohort.select(cache.view_features), cohort.dataset.labels, threads
    )
    if not test:
        return Experiment(cache, training_data, planned, protocol, classes, positive, thin)
    if any("test" in fold.scored for fold in planned.folds):
        raise ArgumentError("the split has a test part, and --test names another. Use --folds 5 or --split 80/20.")
    tested = _test_cohort(test, classes, cohort, positive)
    planned.folds.append(Fold(0, 0, np.arange(len(cohort.rows)), {"test": np.arange(len(tested.rows))}))
    test_set = TestSet(test, tested, tested.select(test.view_features))
    return Experiment(cache, training_data, planned, protocol, classes, positive, thin, test_set)
