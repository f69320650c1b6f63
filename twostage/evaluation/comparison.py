"""From each technique's predictions to the ranked entries of `Results`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, strings
from twostage._runtime.workers import Pool
from twostage.data.records import Dataset
from twostage.errors import TwostageError
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.intervals import LEVEL, RESAMPLES, degrees_of_freedom, evaluate, resample, score
from twostage.evaluation.predictions import Predictions
from twostage.evaluation.splits import SplitPlan, SplitProtocol, column_of
from twostage.evaluation.verdicts import judge
from twostage.formats.results import METRIC_TITLES, PARTS, Results, versions

_MOST_SUBGROUPS = 20
_FEW_GROUPS = 10
_SUBGROUP_METRICS = ("balanced_accuracy", "accuracy", "auc")


@dataclass
class Entry:
    """One technique or run: what results.json says of it besides metrics, and its predictions by part."""

    record: dict[str, Any]
    parts: dict[str, Predictions] = field(default_factory=dict)


def metric_named(name: str, class_count: int) -> str:
    """Return the key of the metric that --rank-by names."""
    key = name.strip().lower().replace("-", "_")
    choices = [known for known in METRIC_TITLES if known != "partial_auc" or class_count == 2]
    if key not in choices:
        raise TwostageError(
            f'--rank-by cannot be "{name}" for {class_count} classes. Choose from {", ".join(choices)}.'
        )
    return key


def subgroups_of(dataset: Dataset, column: str) -> dict[str, Any]:
    """Return which rows have each value of a column. Numbers with many values are cut at their quartiles."""
    values = column_of(dataset, column, "--by")
    names = sorted(set(values) - {""})
    try:
        numbers = np.array([float(value or "nan") for value in values])
    except ValueError:
        if len(names) > _MOST_SUBGROUPS:
            raise TwostageError(f'--by "{column}" has {len(names):,} values; the most is {_MOST_SUBGROUPS}.') from None
        spelling = {name.casefold(): name for name in names}
        folded = strings(value.casefold() for value in values)
        masks = {name: folded == key for key, name in spelling.items()}
    else:
        known = ~np.isnan(numbers)
        edges = np.unique(numbers[known])
        if len(edges) > 8:
            edges = np.unique(np.quantile(numbers[known], [0.25, 0.5, 0.75, 1], method="lower"))
        bands = [known & (np.searchsorted(edges, numbers) == band) for band in range(len(edges))]
        masks = {" to ".join(f"{end:g}" for end in sorted({numbers[m].min(), numbers[m].max()})): m for m in bands}
        values = np.where(known, values, "")
    return masks | ({"(blank)": values == ""} if (values == "").any() else {})


def _subgroup_scores(rows: Predictions, masks: dict[str, Any], *setting: Any) -> dict[str, Any]:
    found = {}
    for value, mask in masks.items():
        if len(members := rows[mask[rows.rows]]):
            stored = evaluate(members, *setting)[0]
            found[value] = {
                "images": len(np.unique(members.rows)),
                **{name: stored[name] for name in _SUBGROUP_METRICS},
                "intervals": {name: stored["intervals"][name] for name in _SUBGROUP_METRICS},
                "sensitivity": {name: scores["sensitivity"] for name, scores in stored["per_class"].items()},
            }
    return found


def _unknown(rows: Predictions, names: tuple[str, ...]) -> dict[str, Any]:
    """Return what was predicted for each class that training lacked."""
    count = rows.scores.shape[1]
    calls = {
        label: np.bincount(rows.predicted[rows.labels == label], minlength=count) for label in range(count, len(names))
    }
    return {
        names[label]: dict(zip(names, called.tolist(), strict=False)) for label, called in calls.items() if called.any()
    }


def protocol_record(plan: SplitPlan, protocol: SplitProtocol, rank_by: str) -> dict[str, Any]:
    """Return how rows were split and grouped, as results.json holds it."""
    dataset = plan.cohort.dataset
    scored = np.unique(np.concatenate([fold.scored.get("validation", fold.training[:0]) for fold in plan.folds]))
    labels, groups = dataset.labels[scored], plan.cohort.groups[scored]
    sizes = {name: len(np.unique(groups[labels == label])) for label, name in enumerate(dataset.classes)}
    few = ", ".join(f"{name} ({size})" for name, size in sizes.items() if size < _FEW_GROUPS)
    return {
        "name": plan.name,
        "description": plan.description,
        "grouping": plan.cohort.grouping(),
        "folds": max(fold.number for fold in plan.folds) + 1,
        "split": protocol.split,
        "split_column": protocol.column,
        "repeats": protocol.repeats,
        "seed": protocol.seed,
        "rank_by": rank_by,
        "images": len(dataset),
        "counts": dict(zip(dataset.classes, dataset.counts.tolist(), strict=True)),
        "intervals": f"{LEVEL:.0%}, from {RESAMPLES:,} stratified bootstrap resamples of groups",
        "cautions": [f"Few groups are validated in {few}, so the intervals are too narrow there."] if few else [],
    }


def compare(
    entries: Sequence[Entry],
    cohort: Cohort,
    test: Cohort | None,
    *,
    header: dict[str, Any],
    positive: int | None,
    baselines: Sequence[str],
    by: Sequence[str] = (),
    threads: int = 1,
) -> Results:
    """Score every entry on the same resamples, and rank them on their validation rows."""
    classes, protocol = cohort.dataset.classes, header["protocol"]
    tested = test or cohort
    scored = [entry for entry in entries if entry.parts]
    if not scored:
        why = "; ".join(f"{entry.record['name']}: {entry.record['note']}" for entry in entries)
        raise TwostageError(f"nothing could be trained. {why}.")
    subgroups = {column: subgroups_of(cohort.dataset, column) for column in by}
    draws: dict[str, Floats] = {}

    def score_part(entry: Entry, part: str, weights: Any) -> None:
        rows = entry.parts[part]
        entry.record[part], values = evaluate(rows.known, classes, positive, weights)
        if part == "test":
            entry.record[part]["unknown_classes"] = _unknown(rows, tested.dataset.classes)
        if part == "validation":
            draws[entry.record["name"]] = values[protocol["rank_by"]]
            entry.record["subgroups"] = {
                column: _subgroup_scores(rows, masks, classes, positive, weights) for column, masks in subgroups.items()
            }

    for part in (part for part in PARTS if part in scored[0].parts):
        weights = resample(scored[0].parts[part].known, protocol["seed"])
        list(Pool(threads).run(score_part, [(entry, part, weights) for entry in scored]))
    for entry in scored:
        if leaky := entry.parts.pop("leaky", None):
            entry.record["leaky"] = score(leaky, classes, positive, resamples=0)

    in_order = {entry.record["name"]: draws[entry.record["name"]] for entry in scored}
    verdict = judge(in_order, protocol["rank_by"], baselines, degrees_of_freedom(scored[0].parts["validation"]))
    for entry in scored:
        name = entry.record["name"]
        entry.record |= {"rank": verdict.ranking.index(name) + 1, "differences": verdict.differences[name]}
    records = [{"rank": None, "training": None, "validation": None} | entry.record for entry in entries]
    left_out = [item._asdict() for item in cohort.dataset.left_out]
    left_out += (
        [item._asdict() | {"reason": f"test set: {item.reason}"} for item in test.dataset.left_out] if test else []
    )
    data = {
        **header,
        "classes": list(classes),
        "positive": None if positive is None else classes[positive],
        "best": verdict.ranking[0],
        "tied": verdict.tied,
        "beats": verdict.beats,
        "verdict": verdict.sentences,
        "versions": versions(),
        "techniques": sorted(records, key=lambda record: record["rank"] or len(records) + 1),
        "left_out": left_out,
    }
    held_out = {e.record["name"]: {p: rows for p, rows in e.parts.items() if p != "training"} for e in scored}
    return Results(data, held_out, {"validation": cohort.dataset, "test": tested.dataset}, cohort.fingerprints.hashes)
