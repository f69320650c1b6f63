"""Every candidate on every fold, compared."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from twostage._runtime.shell import quoted
from twostage._runtime.workers import workers
from twostage.auditing.shortcuts import with_shortcuts
from twostage.errors import TwostageError
from twostage.evaluation.comparison import Evaluated, compare, metric_named
from twostage.evaluation.splits import Fold
from twostage.evaluation.subgroups import subgroups_of
from twostage.evaluation.units import counting_lesions
from twostage.experiment.candidates import Candidate
from twostage.experiment.header import header_of, with_featured_cache
from twostage.experiment.holding_out import keep_test_set
from twostage.experiment.learning_curve import first_folds, learning_curve, smaller_folds
from twostage.experiment.lineup import Lineup
from twostage.experiment.pooling import Lesions, pooled, scored_parts
from twostage.experiment.preparation import Design
from twostage.experiment.running import Runner
from twostage.experiment.tasks import LEAKY, TaskResult
from twostage.formats.choices import caches_of
from twostage.formats.results import Results
from twostage.formats.schema import ResultsRecord
from twostage.sampling.techniques import BASELINES, SIMPLEST_FIRST


class SweepOptions(NamedTuple):
    """What the user asked of a sweep, apart from its rows, folds and candidates."""

    rank_by: str
    by: Sequence[str]
    unit: str
    with_curve: bool
    leaky: bool
    scheduler: str | None


def require_sweep_of(lineup: Lineup, earlier: Results) -> None:
    """Refuse to replace results unless they are a sweep of the same caches, or of some of them."""
    if earlier.data["stage"] != "balance-all":
        raise TwostageError(f"{earlier.folder} holds the results of `{earlier.data['stage']}`.")
    for record in caches_of(earlier.data):
        refusals = []
        for own in lineup.sets:
            try:
                own.cache.require_source_of(earlier.folder, earlier.folder, record["cache"], record)
            except TwostageError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(lineup.sets):
            several = "caches" in earlier.data
            lost = TwostageError(f"{earlier.folder} holds a comparison with {record['cache']}, which this sweep lacks.")
            raise lost if several else refusals[0]


def _complexity(candidate: Candidate) -> int:
    return SIMPLEST_FIRST.index(candidate.spec) if candidate.spec in SIMPLEST_FIRST else len(SIMPLEST_FIRST)


def _ranked(
    design: Design,
    candidates: Sequence[Candidate],
    entries: Sequence[Evaluated],
    header: ResultsRecord,
    lesions: Lesions | None,
    by: Sequence[str],
) -> Results:
    cohorts, names = lesions or design.cohorts, {c.technique.name: c.technique_name for c in reversed(candidates)}
    results = compare(
        entries,
        cohorts[0],
        cohorts[1] if design.tested else None,
        header=header,
        positive=design.positive,
        baselines=[names[baseline] for baseline in BASELINES if baseline in names],
        unbalanced=names.get("none"),
        simplest_first=[candidate.name for candidate in sorted(candidates, key=_complexity)],
        by=by,
        threads=design.threads,
    )
    return with_shortcuts(replace(results, data=with_featured_cache(results.data)), design.plan, design.positive)


def _add_curve(
    results: Results, design: Design, smaller: dict[float, list[Fold]], fits: list[TaskResult], lesions: Lesions | None
) -> None:
    """Add the recommended candidate's learning curve, from its `fits` on each share's folds in turn."""
    name, whole = str(results.recommended), first_folds(design.plan)
    scored = {}
    for at, (share, folds) in enumerate(smaller.items()):
        own = fits[at * len(whole) : (at + 1) * len(whole)]
        # A sampler may need more rows than a share has.
        if all(fit.arrays for fit in own):
            scored[share] = folds, scored_parts(design, folds, own, lesions)["validation"]
    if scored:
        rows, metric = results.predictions[name]["validation"], results.data["protocol"]["rank_by"]
        scored[1] = whole, rows[rows.repeat == 0]
        curve = learning_curve(name, scored, metric, design.positive, design.protocol.seed)
        results.data["learning_curve"] = curve
        results.data["advice"].append(curve["statement"])


def _next_step(chosen: Candidate, folder: Path) -> str:
    if not chosen.head_spec:
        return f"`train` cannot store a classifier of your own, so fit it yourself on the features of {chosen.cache}."
    if not chosen.spec:
        call = f"twostage.train({chosen.cache!r}, from_report={str(folder)!r}, technique=sampler)"
        return f"Next, make the model in Python, with your sampler: `{call}`"
    return f"Next, make the model: `{quoted('twostage', 'train', chosen.cache, '--from', str(folder))}`"


def sweep(lineup: Lineup, candidates: Sequence[Candidate], folder: Path, options: SweepOptions) -> Results:
    """Run the fits that are not stored yet, and compare the candidates."""
    design, plan = lineup.design, lineup.design.plan
    rank_by = metric_named(options.rank_by, len(plan.cohort.dataset.classes))
    for column in options.by:  # So that a wrong name is refused before the work.
        subgroups_of(plan.cohort.dataset, column)
    smaller = smaller_folds(plan, design.protocol.seed) if options.with_curve else {}
    folds, count = [*plan.folds, *chain(*smaller.values())], len(plan.folds)
    lesions = list(map(counting_lesions, design.cohorts)) if options.unit == "lesion" else None
    with workers(design.threads, options.scheduler) as pool:
        runner, entries = Runner(lineup, candidates, folds, folder, pool), []
        for features in lineup.sets:
            own = [candidate for candidate in candidates if candidate.features == features.name]
            done = runner.run(own, [*range(count), LEAKY] if options.leaky else range(count))
            entries += [pooled(design, candidate, done, lesions) for candidate in own]
        header = header_of(lineup, candidates, folder, runner.maps, rank_by, lesions, options.leaky)
        results = _ranked(design, candidates, entries, header, lesions, options.by)
        chosen = next((candidate for candidate in candidates if candidate.name == results.recommended), None)
        if chosen and smaller:
            done = runner.run([chosen], positions := range(count, len(folds)))
            _add_curve(results, design, smaller, [done[chosen.name, at] for at in positions], lesions)
    if chosen:
        results.data["advice"].append(_next_step(chosen, folder))
    held_out = keep_test_set(lineup)
    return replace(results, load_held_out=lambda: held_out, load_joined=lambda: lineup.joined)
