"""From caches and the user's class options to the rows and folds that heads are trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats
from twostage._runtime.machine import free_memory
from twostage._runtime.messages import log
from twostage.data.records import Fingerprints, announce
from twostage.errors import TwostageError
from twostage.evaluation.classes import Merges, aligned, check_names, positive_of
from twostage.evaluation.cohorts import Cohort, labelled, trainable
from twostage.evaluation.splits import Fold, SplitPlan, SplitProtocol, plan
from twostage.experiment.fitting import TrainingData
from twostage.formats.cache import Cache, read_cache

_TASK_BYTES, _TASK_BYTES_A_ROW = 200_000_000, 1500


@dataclass(frozen=True)
class ClassOptions:
    """What the user asked to be done with the classes."""

    merge: Merges
    drop: Sequence[str]
    positive: str | None
    typed: bool = True
    """Whether the user just typed them. Those of an earlier sweep may name classes of its test set."""

    def record(self) -> dict[str, Any]:
        """Return the merges and drops as results and models store them."""
        return {"merge": dict(self.merge), "drop": list(self.drop)}


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that a sweep or a training needs of its caches."""

    training_data: TrainingData
    plan: SplitPlan
    protocol: SplitProtocol
    classes: ClassOptions
    positive: int | None
    source: dict[str, Any]
    """The caches' paths, digests and embedder, as results.json holds them."""
    test: Cohort | None = None
    test_features: Floats | None = None


def _test_cohort(test: Cache, classes: ClassOptions, training: Cohort, positive: int | None) -> Cohort:
    cohort = Cohort.of_cache(test)
    if test.embedder.seen:
        cohort = cohort.without(cohort.shared_with(test.embedder.seen) != "", "the backbone was fine-tuned on it")
    cohort = labelled(cohort, classes.merge, classes.drop)
    cohort = replace(cohort, dataset=aligned(cohort.dataset, training.dataset.classes, positive))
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
    test_path: Path | None,
    classes: ClassOptions,
    protocol: SplitProtocol,
    threads: int,
    *,
    apart: Fingerprints | None = None,
) -> Experiment:
    """Read the test cache, set aside what must not be used, and plan the fits."""
    path = cache.path
    test = read_cache(test_path) if test_path else None
    source = {"cache": str(path), "cache_digest": cache.digest, "embedder": cache.embedder.attribute()}
    if test:
        cache.embedder.require_same(test.embedder, path, test.path)
        source |= {"test_cache": str(test.path), "test_digest": test.digest}
    if classes.typed:
        check_names([c.dataset for c in (cache, test) if c], classes.merge, classes.drop)
    everything = Cohort.of_cache(cache)
    cohort = trainable(everything, path, classes.merge, classes.drop, test.fingerprints if test else apart)
    protocol = protocol.following(cohort.dataset)
    seen = None
    if cache.embedder.seen:
        seen = cohort.select(everything.shared_with(cache.embedder.seen)) != ""
    planned = plan(cohort, protocol, seen)
    cohort = planned.cohort
    if seen is not None and seen.any():
        unscored = f"; the {seen.sum():,} images whose picture, lesion or patient the backbone has seen only train"
        planned = planned._replace(description=planned.description + unscored)
    announce(cohort.dataset.left_out)
    positive = positive_of(cohort.dataset.classes, cohort.dataset.counts, classes.positive)
    threads = max(1, min(threads, free_memory() // (_TASK_BYTES + _TASK_BYTES_A_ROW * len(cohort.rows))))
    training_data = TrainingData(
        cache.embedder, cohort.dataset.classes, cohort.select(cache.view_features), cohort.dataset.labels, threads
    )
    if not test:
        return Experiment(training_data, planned, protocol, classes, positive, source)
    if any("test" in fold.scored for fold in planned.folds):
        raise TwostageError("the split has a test part, and --test names another. Use --folds 5 or --split 80/20.")
    tested = _test_cohort(test, classes, cohort, positive)
    planned.folds.append(Fold(0, 0, np.arange(len(cohort.rows)), {"test": np.arange(len(tested.rows))}))
    return Experiment(
        training_data, planned, protocol, classes, positive, source, tested, tested.select(test.view_features)
    )
