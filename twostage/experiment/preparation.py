"""From caches and the user's class options to the rows and folds that heads are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Mask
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

    @property
    def cohorts(self) -> list[Cohort]:
        """The rows of the cache and, if there is one, of the test cache."""
        return [self.plan.cohort, self.test.cohort] if self.test else [self.plan.cohort]


def _thin(cohort: Cohort, planned: SplitPlan | None = None) -> Mask:
    """Return which classes have too few groups in all or, given a plan, to validate. Two classes always remain."""
    thin = cohort.group_counts() < _LEAST_GROUPS
    if planned:
        validated = planned.validated_groups()
        thin |= (validated > 0) & (validated < _LEAST_VALIDATED)
    return thin if (~thin).sum() >= 2 else np.zeros_like(thin)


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
    thin_classes: dict[str, int] = {}

    def without_thin(own: Cohort, thin: Mask) -> Cohort:
        thin_classes.update(compress(zip(own.dataset.classes, own.group_counts().tolist(), strict=True), thin))
        return own.without_classes(thin, THIN)

    if comparing:
        cohort = without_thin(cohort, _thin(cohort))
    planned = plan(cohort, protocol, None if seen is None else seen[cohort.rows])
    if comparing and (thin := _thin(planned.cohort, planned)).any():
        cohort = without_thin(cohort, thin)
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
        return Experiment(cache, training_data, planned, protocol, classes, positive, thin_classes)
    if any("test" in fold.scored for fold in planned.folds):
        raise ArgumentError("the split has a test part, and --test names another. Use --folds 5 or --split 80/20.")
    tested = _test_cohort(test, classes, cohort, positive)
    planned.folds.append(Fold(0, 0, np.arange(len(cohort.rows)), {"test": np.arange(len(tested.rows))}))
    test_set = TestSet(test, tested, tested.select(test.view_features))
    return Experiment(cache, training_data, planned, protocol, classes, positive, thin_classes, test_set)
