"""What `train` trains: what the user names, else the winner of the cache's sweep, else the default."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.messages import log
from twostage.data.records import PART_NAMES, SPLIT_COLUMN, Fingerprints
from twostage.errors import TwostageError
from twostage.evaluation.splits import column_of
from twostage.experiment.preparation import ClassOptions
from twostage.formats.cache import Cache, read_cache
from twostage.formats.results import FOLDER, Results, read_results
from twostage.heads.recipes import Recipe, recipe_named
from twostage.sampling.specs import technique_from
from twostage.sampling.techniques import DEFAULT, Family, Technique


class Choice(NamedTuple):
    technique: Technique
    recipe: Recipe
    classes: ClassOptions
    apart: Fingerprints | None
    """A test set, which the model stays clear of so that it can still be scored on it."""


def _latest_sweep(cache: Cache) -> Results | None:
    """Return the newest sweep of this very cache in the default folder."""
    for path in sorted(FOLDER.glob("*/results.json"), key=lambda path: -path.stat().st_mtime):
        with suppress(TwostageError):
            if (results := read_results(path)).data.get("cache_digest") == cache.digest:
                return results
    return None


def _test_rows(cache: Cache, column: str | None) -> Fingerprints | None:
    """Return the rows that a split column marks as the test set, where it marks training rows too."""
    if column is None and SPLIT_COLUMN not in cache.dataset.metadata:
        return None
    values = column_of(cache.dataset, column or SPLIT_COLUMN, "the sweep")
    parts = np.array([PART_NAMES.get(value.strip().lower(), "") for value in values])
    if not {"train", "test"} <= set(parts):
        return None
    # Within one cache, train/1.jpg and test/1.jpg are known to be two images.
    return replace(cache.fingerprints, ids=np.full(len(parts), "", object)).take(parts == "test")


def choose(cache: Cache, technique: Any, report: Path | None, recipe: str | None, classes: ClassOptions) -> Choice:
    """Return what to train. A sweep's winner comes with that sweep's recipe and classes, unless others are given."""
    if technique is not None and report:
        raise TwostageError("--technique and --from are alternatives. Give one of them.")
    results = read_results(report) if report else None if technique is not None else _latest_sweep(cache)
    if results is None:
        if technique is None:
            log.info(f"No sweep of this cache is in {FOLDER}/, so the technique is the default, {DEFAULT}.")
        chosen = technique_from(DEFAULT if technique is None else technique)
        return Choice(chosen, recipe_named(recipe or "tuned"), classes, _test_rows(cache, None))
    data, protocol = results.data, results.data["protocol"]
    if data["stage"] != "balance-all" or results[results.best]["family"] == Family.CUSTOM:
        raise TwostageError(
            f"the winner in {results.folder}, {results.best}, is not a SPEC. Name one with --technique."
        )
    log.info(f"Training {results.best}, the winner of the sweep in {results.folder}, with its recipe and classes.")
    same = data["cache_digest"] == cache.digest
    if not same:
        log.warning(f"That sweep ran on other data than {cache.path} holds now.")
    if not (classes.merge or classes.drop):
        classes = ClassOptions(
            protocol["merge"], protocol["drop"], classes.positive or (data["positive"] if same else None), False
        )
    apart = _test_rows(cache, protocol["split_column"] if same else None)
    if same and Path(data.get("test_cache", "")).is_file():
        apart = read_cache(Path(data["test_cache"])).fingerprints
    settings = (
        recipe_named(recipe)
        if recipe
        else Recipe(**protocol["recipe"] | {"step_range": tuple(protocol["recipe"]["step_range"])})
    )
    return Choice(technique_from(results.best), settings, classes, apart)
