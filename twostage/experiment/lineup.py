"""The caches of a sweep: one design for all, and each one's features when its turn comes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints, Mask, Strings
from twostage.data.records import parts_of
from twostage.errors import ArgumentError, TwostageError, blaming
from twostage.evaluation.absurd_values import ABSURD, find_absurd, warn_of_absurd
from twostage.evaluation.classes import check_names
from twostage.evaluation.cohorts import Cohort, labelled, rows_of, trainable, without_shared
from twostage.evaluation.joining import Union
from twostage.evaluation.splits import SplitProtocol
from twostage.experiment.preparation import FINE_TUNED, ClassOptions, Design, Experiment, design_of, prepare, seen_in
from twostage.experiment.tested_caches import tests_in_order
from twostage.formats.cache import Cache, read_cache
from twostage.formats.held_out import by_hashes
from twostage.formats.results import Joined


class FeatureSet(NamedTuple):
    """One cache of a sweep, and its test cache. They need not hold their features."""

    name: str
    cache: Cache
    test: Cache | None
    rows: Ints
    """Where the design's rows lie in this cache."""
    test_rows: Ints | None
    load: Callable[[], Experiment]


@dataclass(frozen=True, eq=False)
class Lineup:
    design: Design
    sets: list[FeatureSet]
    joined: Joined | None = None
    """None where there is one cache."""


def names_of(paths: Sequence[Path]) -> list[str]:
    """Return what to call each cache: its stem or, where stems repeat, as much of its path as tells it apart."""
    for at, path in enumerate(paths):
        if twin := next((own for own in paths[:at] if own.exists() and path.exists() and own.samefile(path)), None):
            raise ArgumentError(f"{twin} and {path} are the same cache. Name it once.", "cache")

    def endings(path: Path) -> list[str]:
        parts = [*path.absolute().parent.parts[1:], path.stem]
        return [*("/".join(parts[-depth:]) for depth in range(1, len(parts) + 1)), str(path)]

    return [
        next(name for name in endings(path) if sum(name in endings(other) for other in paths) == 1 or name == str(path))
        for path in paths
    ]


def _surveyed(path: Path, classes: ClassOptions, tested: Sequence[Cache] = ()) -> tuple[Cache, Mask]:
    """Return a cache without its features, and which rows' features are absurd. It may be a test for some caches."""
    cache = read_cache(path).in_order_of(one.embedder for one in tested)
    cohort, absurd = labelled(Cohort.of_cache(cache), classes.merge, classes.drop), np.zeros(len(cache.dataset), bool)
    absurd[cohort.rows] = find_absurd(cache.view_features, cohort.dataset.labels, cohort.rows)[0]
    warn_of_absurd(cache.dataset.ids[absurd], f"in {path} are left out for every cache")
    return replace(cache, view_features=cache.view_features[:0].copy()), absurd


def _overlap(union: Union, tests: Sequence[Cache]) -> Strings:
    """Return what each image shares with the test set, as any cache sees it or through the joined groups."""
    pairs = zip(union.caches, tests, strict=True)
    shared = union.first_known(Cohort.of_cache(cache).shared_with(test.fingerprints) for cache, test in pairs)
    shared[union.whole_groups(shared != "") & (shared == "")] = "group"
    return shared


def _seen(union: Union) -> Mask:
    """Return the images whose group any fine-tuned backbone has seen."""
    return union.whole_groups(union.in_any(map(seen_in, union.caches)))


def _tests_of(caches: Sequence[Cache], paths: Sequence[Path], classes: ClassOptions) -> tuple[Union, Cohort]:
    """Return the union of the caches' tests, in the caches' order, and the rows of it that can be scored."""
    tests, absurd = zip(*(_surveyed(path, classes, caches) for path in paths), strict=True)
    order = tests_in_order(caches, tests)
    union = Union.of([tests[at] for at in order])
    cohort = union.cohort(classes.merge)[0]
    cohort = labelled(cohort.without(_seen(union)[cohort.rows], FINE_TUNED), classes.merge, classes.drop)
    return union, cohort.without(union.in_any(absurd[at] for at in order)[cohort.rows], ABSURD)


def _joined(union: Union, held_out: Mask, design: Design) -> Joined:
    """Return the links of every row of every cache, and whether its group is a test set's or shares with one."""
    held_out = held_out.copy()
    held_out[design.plan.cohort.rows[design.only_tested]] = True
    if column := design.protocol.column:
        held_out |= parts_of(union.first_known(union.column(column))) == "test"
    hashes = np.concatenate([cache.fingerprints.hashes for cache in union.caches])
    first = np.sort(np.unique(hashes.astype("S"), return_index=True)[1])
    images, links = np.concatenate(union.images)[first], union.links
    return Joined(hashes[first], links.pictures[images], links.groups[images], union.whole_groups(held_out)[images])


def _reread(cache: Cache, rows: Ints) -> Floats:
    again = read_cache(cache.path).in_order_of([cache.embedder])
    if again.digest != cache.digest:
        raise TwostageError(f"{cache.path} changed during the sweep. Run it again.")
    return rows_of(again.view_features, rows)


def _feature_set(name: str, at: int, design: Design, union: Union, tests: Union | None) -> FeatureSet:
    # The design holds the one copy of the images' pixels that is still needed.
    cache = replace(union.caches[at], fingerprints=by_hashes(union.caches[at].fingerprints.hashes))
    rows, test, test_rows = union.rows[at, design.plan.cohort.rows], None, None
    if tests and design.tested:
        test, test_rows = tests.caches[at], tests.rows[at, design.tested.rows]

    def load() -> Experiment:
        test_features = _reread(test, test_rows) if test and test_rows is not None else None
        return design.with_features(cache, _reread(cache, rows), test_features)

    return FeatureSet(name, cache, test, rows, test_rows, load)


def _of_several(
    paths: Sequence[Path], test_paths: Sequence[Path], classes: ClassOptions, protocol: SplitProtocol, threads: int
) -> Lineup:
    names = names_of(paths)
    with blaming("cache"):
        caches, absurd = zip(*(_surveyed(path, classes) for path in paths), strict=True)
        union = Union.of(caches)
    with blaming("test"):
        tests, tested = _tests_of(caches, test_paths, classes) if test_paths else (None, None)
    check_names([own.dataset for own in (*caches, *(tests.caches if tests else ()))], classes.merge, classes.drop)
    with blaming("cache"):
        cohort, never_cached = union.cohort(classes.merge)
    first_groups = union.links.groups[union.images[0]]
    protocol = protocol.following(cohort.dataset).applied_to(caches[0].dataset.labels, first_groups)
    if protocol.column:
        union.require_one_split(protocol.column)
    overlap = _overlap(union, tests.caches) if tests else np.full(len(union), "", object)
    cohort = without_shared(labelled(cohort, classes.merge, classes.drop), overlap)
    cohort = trainable(cohort.without(union.in_any(absurd)[cohort.rows], ABSURD), paths[0], {}, ())
    design = design_of(cohort, _seen(union), classes, protocol, threads, never_cached, comparing=True)
    if tested:
        design = design.tested_on(tested, test_paths[0])
    sets = [_feature_set(name, at, design, union, tests) for at, name in enumerate(names)]
    return Lineup(design, sets, _joined(union, overlap != "", design))


def line_up(
    paths: Sequence[Path], test_paths: Sequence[Path], classes: ClassOptions, protocol: SplitProtocol, threads: int
) -> Lineup:
    """Return the rows and folds that some caches of the same images share. Several are read one at a time."""
    if len(paths) > 1:
        return _of_several(paths, test_paths, classes, protocol, threads)
    if len(test_paths) > 1:
        raise ArgumentError("--test is given more than once, for one cache. Give one for each cache.")
    with blaming("cache"):
        cache = read_cache(paths[0])
    with blaming("test"):
        test = read_cache(test_paths[0]).in_order_of([cache.embedder]) if test_paths else None
    check_names([one.dataset for one in (cache, test) if one], classes.merge, classes.drop)
    protocol = protocol.following(cache.dataset).applied_to(cache.dataset.labels, cache.groups)
    experiment = prepare(cache, classes, protocol, threads, test=test, comparing=True)
    rows, test_rows = experiment.plan.cohort.rows, experiment.tested.rows if experiment.tested else None
    return Lineup(experiment, [FeatureSet(cache.path.stem, cache, test, rows, test_rows, lambda: experiment)])
