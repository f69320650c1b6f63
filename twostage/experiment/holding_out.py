"""Keeping test images out of training: what a sweep records of them, and where `train` looks for them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Array
from twostage._runtime.messages import log
from twostage.data.duplicates.sets import first_rows, join
from twostage.data.records import Fingerprints, parts_of, split_columns
from twostage.errors import ArgumentError, TwostageError
from twostage.evaluation.cohorts import SHARED_WITH_TEST, Cohort
from twostage.evaluation.splits import column_of, own_split
from twostage.experiment.lineup import Lineup
from twostage.formats.cache import Cache, read_cache
from twostage.formats.held_out import HeldOut, by_hashes, remember, remembered
from twostage.formats.results import Joined, Results


def _rows_of(cache: Cache | Cohort, rows: Array) -> Fingerprints:
    """Return some of a cache's own rows. Their ids are blanked, since two rows of one cache may have like names."""
    found = cache.fingerprints.take(rows)
    return replace(found, ids=np.full(len(found.ids), "", object))


def _marked_as_test(cache: Cache | Cohort, column: str) -> list[HeldOut]:
    marked = parts_of(column_of(cache.dataset, column, "--split-column")) == "test"
    return [HeldOut(f'the test rows of the column "{column}"', _rows_of(cache, marked))] if marked.any() else []


def _test_cache(test: Cache) -> HeldOut:
    return HeldOut(f"the test set {test.path}", test.fingerprints)


def _joined_test_set(joined: Joined, source: str) -> list[HeldOut]:
    """Return the rows that any of a sweep's caches showed to be test images, or to share with them."""
    return [HeldOut(source, by_hashes(joined.hashes[joined.held_out]))] if joined.held_out.any() else []


def keep_test_set(lineup: Lineup) -> Fingerprints | None:
    """Return a sweep's test images, for its results. Those that the user chose are also remembered by each cache."""
    design, column, kept = lineup.design, lineup.design.protocol.column, []
    for own in lineup.sets:
        chosen = [_test_cache(own.test)] if own.test else []
        if column and not own.test:
            chosen = _marked_as_test(design.plan.cohort if lineup.joined else own.cache, column)
        kept += chosen
        if lineup.joined and chosen:
            chosen += _joined_test_set(lineup.joined, chosen[0].source)
        for held_out in chosen:
            remember(own.cache, held_out)
    if kept:  # Those with pixels recognise the most.
        return max((own.fingerprints for own in kept), key=lambda found: found.thumbnails.shape[1])
    # The test part of a random split belongs to that sweep alone.
    return _rows_of(design.plan.cohort, unused) if (unused := design.only_tested).any() else None


def with_joined_links(cache: Cache, sweeps: Sequence[Results]) -> Cache:
    """Return the cache with the copies and groups that the caches which it was compared with know of."""
    for joined in filter(None, (sweep.load_joined() for sweep in sweeps)):
        position = dict(zip(joined.hashes, range(len(joined.hashes)), strict=True))
        found = np.array([position.get(digest, -1) for digest in cache.fingerprints.hashes])
        rows, both = np.flatnonzero(found >= 0), []
        for own, theirs in (cache.links.pictures, joined.pictures), (cache.groups, joined.groups):
            join(roots := first_rows(own), rows, rows[first_rows(theirs[found[rows]])])
            both.append(np.unique(roots, return_inverse=True)[1])
        cache = replace(cache, links=cache.links._replace(pictures=both[0], groups=both[1]))
    return cache


def _held_out_by(sweep: Results, cache: Cache) -> Iterator[HeldOut]:
    data, source = sweep.data, f"the test set of the sweep in {sweep.folder}"
    if joined := sweep.load_joined():
        yield from _joined_test_set(joined, source)
    if sweep.held_out:
        yield HeldOut(source, sweep.held_out)
        return
    # Releases before 0.2 stored no fingerprints, so the test set is pieced together from results.json.
    if data["protocol"]["split_column"]:
        with suppress(ArgumentError):
            yield from _marked_as_test(cache, data["protocol"]["split_column"])
    if shared := {item["name"] for item in data["left_out"] if item["reason"].endswith(SHARED_WITH_TEST)}:
        yield HeldOut(source, _rows_of(cache, np.array([name in shared for name in cache.dataset.ids])))
    if "test_cache" in data:
        with suppress(TwostageError):
            if (test := read_cache(Path(data["test_cache"]))).digest == data["test_digest"]:
                yield _test_cache(test)


def held_out_from(
    cache: Cache, sweeps: Sequence[Results], test: Cache | None, column: str | None, *, all_rows: bool
) -> list[Fingerprints]:
    """Return every set of images that a model of this cache must stay clear of. `sweeps` starts with the one in use."""
    if all_rows:
        if test or column:
            raise ArgumentError("--all-rows holds nothing out, so it cannot go with --test or --split-column.")
        return []
    found = [_test_cache(test)] if test else []
    if column and not set(parts_of(column_of(cache.dataset, column, "--split-column"))) >= {"train", "test"}:
        raise ArgumentError(f'--split-column names "{column}", which does not mark both train and test rows.')
    if column:
        found += _marked_as_test(cache, column)
    for given in found:
        remember(cache, given)
    found += remembered(cache)
    columns = [sweep.data["protocol"]["split_column"] for sweep in sweeps]
    # Where the dataset has several splits, one that was chosen before settles which it is.
    if len(split_columns(cache.dataset)) == 1 or not (found or any(columns)):
        own = own_split(cache.dataset, "or train on everything with --all-rows")
        found += _marked_as_test(cache, own) if own else []
    for sweep in sweeps:
        if sweep is sweeps[0] or "test_cache" in sweep.data or sweep.data["protocol"]["split_column"]:
            found += _held_out_by(sweep, cache)
    distinct = {held_out.digest: held_out for held_out in reversed(found)}.values()
    for source in dict.fromkeys(held_out.source for held_out in distinct):
        log.info(f"Holding out {source}. To train on those images too, give --all-rows.")
    return [held_out.fingerprints for held_out in distinct]
