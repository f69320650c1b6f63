"""Which candidate `train` trains: the one that the user names, else what a sweep recommends, else the default."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from twostage._runtime.messages import log
from twostage.errors import ArgumentError, TwostageError, blaming
from twostage.evaluation.classes import check_names, members_of
from twostage.experiment.candidates import Candidate, stored_head, stored_technique
from twostage.experiment.preparation import ClassOptions
from twostage.formats.cache import Cache, only_cache
from twostage.formats.choices import cache_of, caches_of, featured_entry, technique_of
from twostage.formats.results import FOLDER, RESULTS, Results, read_results
from twostage.formats.schema import CacheRecord, Entry
from twostage.heads.protocol import Head
from twostage.heads.recipes import RECIPES, Recipe
from twostage.heads.table import DEFAULT_HEAD, HEADS
from twostage.sampling.specs import technique_from
from twostage.sampling.techniques import DEFAULT, Technique


def _sweep_in(report: Path) -> Results:
    with blaming("from_report"):
        results = read_results(report)
    if results.data["stage"] != "balance-all":
        raise ArgumentError(f"{report} is not a report of `balance-all`. Name one that is.", "from_report")
    return results


def _stored_sweeps() -> Iterator[Results]:
    """Yield the sweeps in reports/, newest first."""
    for path in sorted(FOLDER.glob(f"*/{RESULTS}"), key=lambda path: -path.stat().st_mtime):
        with suppress(TwostageError):
            if "cache_digest" in (results := read_results(path)).data:
                yield results


def _location(sweep: Results, record: CacheRecord) -> Path:
    """Return where a sweep's cache is now: beside the report as it was, or else where its name leads."""
    beside, named = sweep.folder.resolve() / record.get("cache_location", record["cache"]), Path(record["cache"])
    return beside.resolve() if beside.exists() and beside.resolve() != named.resolve() else named


def default_cache(report: Path | None, technique: Any) -> Path:
    """Return the cache to train on where none is named: a comparison's pick, the only one, or else the report's."""
    sweep = _sweep_in(report) if report else next(_stored_sweeps(), None)
    swept = None
    if sweep and (report or "caches" in sweep.data):
        entry = next((own for own in sweep.techniques if own["name"] == technique), featured_entry(sweep.data))
        swept = _location(sweep, cache_of(sweep.data, entry))
        if "caches" in sweep.data and (report or swept.exists()):
            log.info(f"Using the features of {swept}, after the comparison in {sweep.folder}.")
            return swept
    try:
        return only_cache()
    except TwostageError as error:
        if not swept:
            raise ArgumentError(str(error), "cache") from error
        return swept


def _has_digest(sweep: Results, cache: Cache) -> bool:
    return any(own["cache_digest"] == cache.digest for own in caches_of(sweep.data))


def sweeps_of(cache: Cache, report: Path | None) -> list[Results]:
    """Return the sweep in `report`, if one is named, and then those of this cache in reports/, newest first."""
    return ([_sweep_in(report)] if report else []) + [own for own in _stored_sweeps() if _has_digest(own, cache)]


def _with_classes_of(sweep: Results, cache: Cache, given: ClassOptions) -> ClassOptions:
    """Return a sweep's classes with the user's changes: a merge replaces its merges, and drops add to its drops."""
    protocol = sweep.data["protocol"]
    merge = given.merge or protocol["merge"]
    # The sweep's own names are not checked, as they may be classes of its test set.
    check_names([cache.dataset], given.merge, given.drop, also=list(merge))
    merged_now = {member.strip().casefold() for member, _ in members_of(given.merge)}
    drop = [name for name in protocol["drop"] if name.strip().casefold() not in merged_now]
    # The sweep says nothing of how its techniques treat a class that it left out as too thin.
    if not given.merge and _has_digest(sweep, cache):
        drop += protocol.get("thin_classes", {})
    unchanged = not (given.merge or given.drop) and _has_digest(sweep, cache)
    positive = given.positive or (sweep.data["positive"] if unchanged else None)
    return ClassOptions(merge, list(dict.fromkeys([*drop, *given.drop])), positive)


def _record_of(sweep: Results, cache: Cache) -> CacheRecord:
    """Return which of a comparison's caches this one is: by its rows, else by its place, else by its features."""

    def likeness(own: CacheRecord) -> tuple[bool, ...]:
        is_there = _location(sweep, own).resolve() == cache.path.resolve()
        return own["cache_digest"] == cache.digest, is_there, own["embedder"] == cache.embedder.attribute()

    if not any(likeness(record := max(sweep.data["caches"], key=likeness))):
        compared = ", ".join(own["cache"] for own in sweep.data["caches"])
        raise ArgumentError(
            f"{sweep.folder} did not compare the features of {cache.path}. Name one of {compared}.", "cache"
        )
    return record


def _pick(sweep: Results, cache: Cache, technique: Any) -> Entry:
    """Return the entry that the user names, or the sweep's pick on this cache."""
    entries, name = sweep.techniques, sweep.recommended
    if "caches" in sweep.data:
        record = _record_of(sweep, cache)
        entries = [entry for entry in entries if entry["features"] == record["name"]]
        if name and name not in [entry["name"] for entry in entries]:
            name = record["recommended"]
    if named := next((entry for entry in sweep.techniques if entry["name"] == technique), None):
        if named not in entries:
            raise ArgumentError(f"--technique names an entry of {named['cache']}. Name that cache, or none.")
        return named
    if not name and technique is None:
        log.warning(f"In that sweep, nothing on {cache.path} was shown to be better than guessing.")
    return next((entry for entry in entries if entry["name"] == name), entries[0])


def _of_sweep(sweep: Results, cache: Cache, technique: Any, head: Head | None) -> Candidate:
    pick = _pick(sweep, cache, technique)
    recipe = Recipe.from_record(pick.get("recipe") or sweep.data["protocol"]["recipe"])
    head = head or stored_head(sweep, pick)
    if technique is None or technique == pick["name"]:
        picks = sweep.recommended, *(own.get("recommended") for own in caches_of(sweep.data) if sweep.recommended)
        role = "an entry" if technique else "the recommendation" if pick["name"] in picks else "the highest scorer"
        found = stored_technique(sweep, pick)
        where = f"{sweep.folder} for this cache" if "caches" in sweep.data and not technique else sweep.folder
        log.info(f"Training {pick['name']}, {role} of the sweep in {where}, with its recipe and classes.")
    else:
        named = next((entry for entry in sweep.techniques if technique_of(entry) == technique), None)
        found = stored_technique(sweep, named) if named else _named(technique)
    return Candidate(found.name, found, recipe, head, str(cache.path))


def select(
    cache: Cache, sweep: Results | None, technique: Any, head: Head | None, classes: ClassOptions
) -> tuple[Candidate, ClassOptions]:
    """Return what to train, and on which classes. A sweep supplies whatever the user has not given."""
    if sweep:
        candidate = _of_sweep(sweep, cache, technique, head)
        if not _has_digest(sweep, cache):
            log.warning(f"That sweep ran on other data than {cache.path} holds now.")
        return candidate, _with_classes_of(sweep, cache, classes)
    check_names([cache.dataset], classes.merge, classes.drop)
    if technique is None:
        log.info(f"No sweep of this cache is in {FOLDER}/, so the technique is the default, {DEFAULT}.")
    found = _named(DEFAULT if technique is None else technique)
    return Candidate(found.name, found, RECIPES["tuned"], head or HEADS[DEFAULT_HEAD], str(cache.path)), classes


def _named(technique: Any) -> Technique:
    with blaming("technique"):
        return technique_from(technique)
