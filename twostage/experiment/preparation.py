"""From caches and the user's class options to the rows and folds that heads are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress

import numpy as np

from twostage._runtime.arrays import Floats, Ints, Mask, strings
from twostage._runtime.machine import free_memory
from twostage._runtime.messages import log
from twostage.data.records import Fingerprints, LeftOut, announce
from twostage.errors import ArgumentError, TwostageError, blaming
from twostage.evaluation.absurd_values import trainable_without_absurd, without_absurd
from twostage.evaluation.classes import Merges, aligned, positive_of
from twostage.evaluation.cohorts import THIN, Cohort, labelled, trainable
from twostage.evaluation.copies import picture_counts
from twostage.evaluation.splits import Fold, SplitPlan, SplitProtocol, plan
from twostage.experiment.training_data import TrainingData
from twostage.formats.cache import Cache
from twostage.formats.predictions import Predictions

FINE_TUNED = "the backbone was fine-tuned on it"
_TASK_BYTES, _TASK_BYTES_A_ROW = 200_000_000, 1500
_LEAST_GROUPS, _LEAST_VALIDATED = 5, 3


@dataclass(frozen=True)
class ClassOptions:
    """What the user asked to be done with the classes."""

    merge: Merges = field(default_factory=dict)
    drop: Sequence[str] = ()
    positive: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """The rows and folds of a sweep or of a final model, whatever the features."""

    plan: SplitPlan
    protocol: SplitProtocol
    classes: ClassOptions
    positive: int | None
    thin_classes: dict[str, int]
    """The classes that were left out as too thin to score, and their numbers of groups."""
    set_aside: tuple[LeftOut, ...]
    """The rows that a cache holds, and that are not used."""
    threads: int
    tested: Cohort | None = None
    """The rows of a separate test cache that are scored."""

    @cached_property
    def unvalidated(self) -> dict[str, int]:
        """The classes that are trained on, but of which the split leaves too few groups to validate, and how many."""
        groups = self.plan.validated_groups()
        return _set_apart((groups > 0) & (groups < _LEAST_VALIDATED), groups, self.plan.cohort.dataset.classes)

    def ranked(self, validation: Predictions) -> Predictions:
        """Return the validation rows that count, which are those of all but the `unvalidated` classes."""
        apart = [self.plan.cohort.dataset.classes.index(name) for name in self.unvalidated]
        return validation[~np.isin(validation.labels, apart)] if apart else validation

    @property
    def cohorts(self) -> list[Cohort]:
        """The rows of the cache and, if there is one, of the test cache."""
        return [self.plan.cohort, self.tested] if self.tested else [self.plan.cohort]

    @property
    def only_tested(self) -> Mask:
        """Which rows no fit trains or is validated on. A row that another repeat used was never held out."""
        unused = np.ones(len(self.plan.cohort.rows), bool)
        for fold in self.plan.folds:
            unused[fold.training] = unused[fold.scored.get("validation", fold.training)] = False
        return unused

    def tested_on(self, cohort: Cohort, source: object) -> Design:
        """Return the design with a refit on all rows, which scores the labelled rows of a test cache."""
        plan, training = self.plan, self.plan.cohort.dataset
        if any("test" in fold.scored for fold in plan.folds):
            raise ArgumentError("the split has a test part, and --test names another. Use --folds 5 or --split 80/20.")
        dataset = aligned(cohort.dataset, lambda: cohort.pictures, training.classes, self.positive)
        announce(item._replace(reason=f"test set: {item.reason}") for item in dataset.left_out)
        names, counts, known = dataset.classes, dataset.counts, len(training.classes)
        if not counts[:known].any():
            raise TwostageError(f"no image of {source} is left to score. Choose another --test.")
        if counts[known:].any():
            listed = ", ".join(f"{name} ({count:,})" for name, count in zip(names[known:], counts[known:], strict=True))
            log.warning(f"Training lacks these test classes, which are reported apart: {listed}.")
        refit = Fold(0, 0, np.arange(len(training)), {"test": np.arange(len(dataset))})
        return replace(self, plan=plan._replace(folds=[*plan.folds, refit]), tested=replace(cohort, dataset=dataset))

    def with_features(self, cache: Cache, view_features: Floats, test_features: Floats | None) -> Experiment:
        """Return the experiment on one cache, given the features of the design's rows."""
        dataset, groups = self.plan.cohort.dataset, self.plan.cohort.groups
        data = TrainingData(cache.embedder, dataset.classes, view_features, dataset.labels, self.threads, groups)
        own = {column.name: getattr(self, column.name) for column in fields(Design)}
        return Experiment(**own, cache=cache, training_data=data, test_features=test_features)


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment(Design):
    """A design, with the features of one cache."""

    cache: Cache
    training_data: TrainingData
    test_features: Floats | None


def _set_apart(thin: Mask, groups: Ints, classes: Sequence[str]) -> dict[str, int]:
    """Return the thin classes and their numbers of groups, or nothing unless two others remain."""
    enough = np.count_nonzero(groups[~thin]) >= 2
    return dict(compress(zip(classes, groups.tolist(), strict=True), thin)) if enough else {}


def seen_in(cache: Cache) -> Mask:
    """Return which rows share a picture, lesion or patient with those that the cache's backbone was fine-tuned on."""
    seen = cache.embedder.seen
    return Cohort.of_cache(cache).shared_with(seen) != "" if seen else np.zeros(len(cache.dataset), bool)


def design_of(
    cohort: Cohort,
    seen: Mask,
    classes: ClassOptions,
    protocol: SplitProtocol,
    threads: int,
    never_cached: int,
    *,
    comparing: bool,
) -> Design:
    """Plan the fits on a trainable cohort, the first `never_cached` of whose `left_out` are no rows of a cache.

    `seen` runs over the whole cache. For `comparing` candidates, classes that are too thin to score are left out:
    they would swamp every difference.
    """
    groups = cohort.group_counts()
    thin = _set_apart((groups < _LEAST_GROUPS) & comparing, groups, cohort.dataset.classes)
    cohort = cohort.without_classes(np.isin(strings(cohort.dataset.classes), list(thin)), THIN) if thin else cohort
    planned = plan(cohort, protocol, seen[cohort.rows])
    cohort, dataset = planned.cohort, planned.cohort.dataset
    if count := seen[cohort.rows].sum():
        unscored = f"; the {count:,} images whose picture, lesion or patient the backbone has seen only train"
        planned = planned._replace(description=planned.description + unscored)
    announce(dataset.left_out)
    return Design(
        plan=planned,
        protocol=protocol,
        classes=classes,
        positive=positive_of(dataset.classes, picture_counts(dataset, cohort.pictures), classes.positive),
        thin_classes=thin,
        set_aside=dataset.left_out[never_cached:],
        threads=max(1, min(threads, free_memory() // (_TASK_BYTES + _TASK_BYTES_A_ROW * len(dataset)))),
    )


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
    """Set aside the rows that must not be used, and plan the fits. `test` is scored, and `held_out` only avoided."""
    if test:
        with blaming("test"):
            cache.embedder.require_same(test.embedder, cache.path, test.path)
        held_out = [*held_out, test.fingerprints]
    cohort = trainable(Cohort.of_cache(cache), cache.path, classes.merge, classes.drop, held_out)
    cohort = trainable_without_absurd(cohort, cache.view_features, cache.path)
    never_cached = len(cache.dataset.left_out)
    design = design_of(cohort, seen_in(cache), classes, protocol, threads, never_cached, comparing=comparing)
    features = design.plan.cohort.select(cache.view_features)
    if not test:
        return design.with_features(cache, features, None)
    tested = labelled(Cohort.of_cache(test).without(seen_in(test), FINE_TUNED), classes.merge, classes.drop)
    tested = without_absurd(tested, test.view_features)
    return design.tested_on(tested, test.path).with_features(cache, features, tested.select(test.view_features))
