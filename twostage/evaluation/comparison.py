"""From each candidate's predictions to the ranked entries of `Results`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from twostage._runtime.messages import listed
from twostage._runtime.workers import Pool
from twostage.errors import ArgumentError, TwostageError
from twostage.evaluation.advice import advice
from twostage.evaluation.choices import choices_of, effects_of, picks, recommended_among
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.copies import has_copies, picture_counts, weighted_counts
from twostage.evaluation.intervals import LEVEL, RESAMPLES, Estimates, resample, score
from twostage.evaluation.splits import SplitPlan, SplitProtocol
from twostage.evaluation.subgroups import subgroup_gaps, subgroup_scores, subgroups_by_part
from twostage.evaluation.verdicts import Verdict, judge, verdict_sentences
from twostage.formats.choices import setting_of, technique_of
from twostage.formats.predictions import AllPredictions, Predictions
from twostage.formats.results import Results, Scored, versions
from twostage.formats.schema import METRIC_TITLES, PARTS, Entry, Part, ProtocolRecord, ResultsRecord, metrics_of

_FEW_GROUPS = 10


@dataclass
class Evaluated:
    """One candidate before it is ranked: its entry, which has no metrics yet, and its predictions by part."""

    record: Entry
    parts: dict[Part, Predictions] = field(default_factory=dict)


def metric_named(name: str, class_count: int) -> str:
    """Return the key of the metric that --rank-by names."""
    key = name.strip().lower().replace("-", "_")
    choices = [known for known in METRIC_TITLES if known != "partial_auc" or class_count == 2]
    if key not in choices:
        raise ArgumentError(
            f'--rank-by cannot be "{name}" for {class_count} classes. Choose from {", ".join(choices)}.'
        )
    return key


def unknown_calls(rows: Predictions, names: tuple[str, ...]) -> dict[str, Any]:
    """Return what was predicted for each class that training lacked."""
    count = rows.scores.shape[1]
    calls = weighted_counts(rows.labels * count + rows.predicted, rows.weights, len(names) * count).reshape(-1, count)
    return {
        name: dict(zip(names, called.tolist(), strict=False))
        for name, called in zip(names[count:], calls[count:], strict=True)
        if called.any()
    }


def _weighting(cohort: Cohort, test: Cohort | None) -> str:
    """Return in words how copies were counted, or nothing where there are none."""
    sets = [
        f"the {len(own.rows):,} {name} are {picture_counts(own.dataset, own.pictures).sum():,} distinct pictures"
        for name, own in (("images", cohort), ("test images", test))
        if own and has_copies(own.pictures)
    ]
    return f"Each picture counts once in every score, however many copies it has: {listed(sets)}." if sets else ""


def protocol_record(plan: SplitPlan, protocol: SplitProtocol, rank_by: str) -> ProtocolRecord:
    """Return how rows were split and grouped, as results.json holds it."""
    dataset = plan.cohort.dataset
    sizes = dict(zip(dataset.classes, plan.validated_groups().tolist(), strict=True))
    few = listed([f"{name} ({size})" for name, size in sizes.items() if size < _FEW_GROUPS])
    return {
        "name": plan.name,
        "description": plan.description,
        "grouping": plan.cohort.grouping(),
        "folds": max(fold.number for fold in plan.folds) + 1,
        "split": protocol.split,
        "split_column": protocol.column,
        "repeats": max(fold.repeat for fold in plan.folds) + 1,
        "seed": protocol.seed,
        "rank_by": rank_by,
        "images": len(dataset),
        "counts": dict(zip(dataset.classes, dataset.counts.tolist(), strict=True)),
        "intervals": f"{LEVEL:.0%}, from {RESAMPLES:,} stratified bootstrap resamples of groups, widened for "
        "classes with few groups, for folds that share training images and for picking the best",
        "cautions": [f"Few groups are validated in {few}, so the intervals are wide there."] if few else [],
    }


def _judged(
    header: ResultsRecord,
    entries: Sequence[Entry],
    validated: Mapping[str, Estimates],
    baselines: Sequence[str],
    unbalanced: str | None,
) -> tuple[ResultsRecord, Verdict, str | None]:
    """Return the header with any choices, the verdict on entries that are given simplest first, and the unbalanced one.

    Baselines are those with the featured entry's features and head.
    """
    scored, metric = {entry["name"]: validated[entry["name"]] for entry in entries}, header["protocol"]["rank_by"]
    verdict = judge(scored, metric, [own["name"] for own in entries if technique_of(own) in baselines])
    header = header.copy()
    if has_settings := bool(setting_of(entries[0])):
        picked = picks(entries, scored, metric, effects := effects_of(entries, scored, metric))
        verdict = verdict._replace(recommended=recommended_among(picked, verdict))
        if "caches" in header:
            header["caches"] = [{**own, "recommended": picked.get(own["name"])} for own in header["caches"]]
    featured = next(entry for entry in entries if entry["name"] == (verdict.recommended or verdict.ranking[0]))
    if has_settings:
        header["choices"] = choices_of(effects, featured, metric, unbalanced, is_useful=bool(verdict.recommended))
    beside = {technique_of(own): own["name"] for own in entries if setting_of(own) == setting_of(featured)}
    return header, verdict.against([beside[name] for name in baselines if name in beside]), beside.get(unbalanced or "")


def compare(
    entries: Sequence[Evaluated],
    cohort: Cohort,
    test: Cohort | None,
    *,
    header: ResultsRecord,
    positive: int | None,
    baselines: Sequence[str],
    unbalanced: str | None,
    simplest_first: Sequence[str] = (),
    by: Sequence[str] = (),
    threads: int = 1,
) -> Results:
    """Score every entry on the same resamples, and rank them on their validation rows.

    `baselines` and `unbalanced`, which does no balancing, name techniques. Without `simplest_first`, the entries' own
    order is taken.
    """
    classes, protocol = cohort.dataset.classes, header["protocol"]
    if protocol.get("unit") != "lesion" and (weighting := _weighting(cohort, test)):
        protocol = {**protocol, "weighting": weighting}
    tested = test or cohort
    scored = [entry for entry in entries if entry.parts]
    if not scored:
        why = "; ".join(f"{entry.record['name']}: {entry.record['note']}" for entry in entries)
        raise TwostageError(f"nothing could be trained. {why}.")
    subgroups = subgroups_by_part(by, cohort.dataset, test.dataset if test else None)
    resamples: dict[Part, Any] = {}
    validated: dict[str, Estimates] = {}

    def score_part(entry: Evaluated, part: Part, weights: Any) -> None:
        rows = entry.parts[part]
        estimates = Estimates(rows.known, weights, positive)
        metrics = estimates.stored(classes)
        if part == "test":
            metrics["unknown_classes"] = unknown_calls(rows, tested.dataset.classes)
        entry.record[part] = metrics
        if part == "validation":
            validated[entry.record["name"]] = estimates
        by_column = {
            column: subgroup_scores(rows, masks, classes, positive, weights)
            for column, masks in subgroups.get(part, {}).items()
        }
        if part == "validation":
            entry.record["subgroups"] = by_column
        elif by_column:
            entry.record["test_subgroups"] = by_column

    for part in (part for part in PARTS if part in scored[0].parts):
        weights = resample(scored[0].parts[part].known, protocol["seed"])
        if subgroups.get(part):
            resamples[part] = weights
        list(Pool(threads).run(score_part, [(entry, part, weights) for entry in scored]))
    for entry in scored:
        if leaky := entry.parts.pop("leaky", None):
            entry.record["leaky"] = score(leaky, classes, positive, resamples=0)

    metric, names = protocol["rank_by"], [entry.record["name"] for entry in scored]
    in_order = [scored[names.index(name)].record for name in simplest_first or names if name in names]
    header, verdict, unbalanced = _judged(header, in_order, validated, baselines, unbalanced)
    featured = scored[names.index(verdict.recommended or verdict.ranking[0])]
    for name, entry in zip(names, scored, strict=True):
        entry.record |= {"rank": verdict.ranking.index(name) + 1, "differences": verdict.differences[name]}
        if name in verdict.intervals:
            metrics_of(entry.record, "validation")["intervals"][metric] = verdict.intervals[name]
    for part, weights in resamples.items():
        featured.record.setdefault("subgroup_gaps", {})[part] = {
            column: subgroup_gaps(featured.parts[part], masks, classes, positive, weights)
            for column, masks in subgroups[part].items()
        }
    records: list[Entry] = [{"rank": None, "training": None, "validation": None, **entry.record} for entry in entries]
    left_out = [item._asdict() for item in cohort.dataset.left_out]
    left_out += (
        [item._asdict() | {"reason": f"test set: {item.reason}"} for item in test.dataset.left_out] if test else []
    )
    best_score = validated[verdict.ranking[0]].overall[metric][0]
    data: ResultsRecord = {
        **header,
        "protocol": protocol,
        "classes": list(classes),
        "positive": None if positive is None else classes[positive],
        "best": verdict.ranking[0],
        "tied": verdict.tied,
        "beats": verdict.beats,
        "recommended": verdict.recommended,
        "verdict": verdict_sentences(verdict, metric, best_score, header.get("choices", ())),
        "versions": versions(),
        "techniques": sorted(records, key=lambda record: record["rank"] or len(records) + 1),
        "left_out": left_out,
    }
    data["advice"] = advice(data, unbalanced)
    predictions: AllPredictions = {
        entry.record["name"]: {part: rows for part, rows in entry.parts.items() if part != "training"}
        for entry in scored
    }
    kept = Scored(predictions, {"validation": cohort.images(), "test": tested.images()})
    return Results(data, lambda: kept)
