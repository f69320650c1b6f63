"""Which candidate `train` trains: the one that the user names, else what a sweep recommends, else the default."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from twostage._runtime.messages import log
from twostage.errors import ArgumentError, TwostageError, blaming
from twostage.evaluation.classes import check_names, members_of
from twostage.experiment.candidates import Candidate, stored_candidate
from twostage.experiment.preparation import ClassOptions
from twostage.formats.cache import Cache
from twostage.formats.results import FOLDER, RESULTS, Results, read_results
from twostage.heads.recipes import RECIPES, Recipe
from twostage.sampling.specs import technique_from
from twostage.sampling.techniques import DEFAULT


def sweeps_of(cache: Cache, report: Path | None) -> list[Results]:
    """Return the sweep in `report`, if one is named, and then those of this cache in reports/, newest first."""
    found = []
    if report:
        with blaming("from_report"):
            found.append(read_results(report))
        if found[0].data["stage"] != "balance-all":
            raise ArgumentError(f"{report} is not a report of `balance-all`. Name one that is.", "from_report")
    for path in sorted(FOLDER.glob(f"*/{RESULTS}"), key=lambda path: -path.stat().st_mtime):
        with suppress(TwostageError):
            if (results := read_results(path)).data.get("cache_digest") == cache.digest:
                found.append(results)
    return found


def _with_classes_of(sweep: Results, cache: Cache, given: ClassOptions) -> ClassOptions:
    """Return a sweep's classes with the user's changes: a merge replaces its merges, and drops add to its drops."""
    protocol = sweep.data["protocol"]
    merge = given.merge or protocol["merge"]
    # The sweep's own names are not checked, as they may be classes of its test set.
    check_names([cache.dataset], given.merge, given.drop, also=list(merge))
    merged_now = {member.strip().casefold() for member, _ in members_of(given.merge)}
    drop = [name for name in protocol["drop"] if name.strip().casefold() not in merged_now]
    # The sweep says nothing of how its techniques treat a class that it left out as too thin.
    if not given.merge and sweep.data["cache_digest"] == cache.digest:
        drop += protocol.get("thin_classes", {})
    unchanged = not (given.merge or given.drop) and sweep.data["cache_digest"] == cache.digest
    positive = given.positive or (sweep.data["positive"] if unchanged else None)
    return ClassOptions(merge, list(dict.fromkeys([*drop, *given.drop])), positive)


def select(
    cache: Cache, sweep: Results | None, technique: Any, classes: ClassOptions
) -> tuple[Candidate, ClassOptions]:
    """Return what to train, and on which classes. A sweep supplies whatever the user has not given."""
    if sweep is None:
        check_names([cache.dataset], classes.merge, classes.drop)
        if technique is None:
            log.info(f"No sweep of this cache is in {FOLDER}/, so the technique is the default, {DEFAULT}.")
        candidate = _named(DEFAULT if technique is None else technique, RECIPES["tuned"])
    elif technique is None or technique in [entry["name"] for entry in sweep.techniques]:
        candidate = stored_candidate(sweep, technique or sweep.recommended or sweep.best)
        role = "an entry" if technique else "the recommendation" if sweep.recommended else "the highest scorer"
        if not (technique or sweep.recommended):
            log.warning("In that sweep, nothing was shown to be better than guessing.")
        log.info(f"Training {candidate.name}, {role} of the sweep in {sweep.folder}, with its recipe and classes.")
    else:
        candidate = _named(technique, Recipe.from_record(sweep.data["protocol"]["recipe"]))
    if sweep and sweep.data["cache_digest"] != cache.digest:
        log.warning(f"That sweep ran on other data than {cache.path} holds now.")
    return replace(candidate, cache=str(cache.path)), _with_classes_of(sweep, cache, classes) if sweep else classes


def _named(technique: Any, recipe: Recipe) -> Candidate:
    with blaming("technique"):
        found = technique_from(technique)
    return Candidate(found.name, found, recipe)
