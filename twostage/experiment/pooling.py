"""From a candidate's fits on each fold to its one entry and its predictions."""

from collections import Counter
from typing import Any

import numpy as np

from twostage._runtime.threads import one_thread
from twostage.evaluation.calibration import with_calibration
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.comparison import Evaluated
from twostage.evaluation.splits import Fold
from twostage.evaluation.units import pooled_by_lesion
from twostage.experiment.candidates import Candidate
from twostage.experiment.preparation import Design
from twostage.experiment.running import TaskResults
from twostage.experiment.tasks import LEAKY, TaskResult
from twostage.formats.predictions import Predictions
from twostage.formats.schema import Entry, Part

Lesions = list[Cohort]
"""A design's cohorts, with each lesion as one picture."""


def scored_parts(
    design: Design, folds: list[Fold], results: list[TaskResult], lesions: Lesions | None
) -> dict[Part, Predictions]:
    """Return the scores of one candidate's folds, pooled and calibrated."""
    pieces: dict[Part, list[Predictions]] = {}
    for fold, result in zip(folds, results, strict=True):
        for part, rows in fold.scored.items():
            is_apart = part == "test" and design.tested is not None
            decision, mean = result.arrays[part]
            own = design.cohorts[is_apart].predictions(rows, decision, mean, fold.repeat, fold.number)
            pieces.setdefault(part, []).append(pooled_by_lesion(own, lesions[is_apart].pictures) if lesions else own)
    with one_thread():
        parts = with_calibration({part: Predictions.pooled(listed) for part, listed in pieces.items()})
    return parts | {"validation": design.ranked(parts["validation"])}


def pooled(design: Design, candidate: Candidate, results: TaskResults, lesions: Lesions | None) -> Evaluated:
    """Return one candidate's folds as one entry. Counts and curves are means over the folds that are validated."""
    dataset, folds = design.plan.cohort.dataset, design.plan.folds
    records = [results[candidate.name, at].record for at in range(len(folds))]
    validated = [at for at, fold in enumerate(folds) if "validation" in fold.scored]

    def mean_counts(counts: list[Any]) -> dict[str, int]:
        return dict(zip(dataset.classes, np.mean(counts, axis=0).round().astype(int).tolist(), strict=True))

    entry: Entry = {
        **candidate.entry(),
        "status": "ok",
        "seconds": sum(record.get("seconds", 0.0) for record in records),
        "counts_before": mean_counts([np.bincount(dataset.labels[folds[at].training]) for at in validated]),
        "counts_after": None,
        "history": None,
    }
    if stopped := next((record for record in records if "status" in record), None):
        return Evaluated({**entry, "status": stopped["status"], "note": stopped["notes"][0]})
    times = Counter(note for record in records for note in record["notes"])
    notes = [note if n == len(folds) else f"{note} (in {n} of {len(folds)} fits)" for note, n in times.items()]
    histories = [records[at]["history"] for at in validated]
    entry["counts_after"] = mean_counts([records[at]["counts_after"] for at in validated])
    entry["history"] = {key: np.mean([one[key] for one in histories], axis=0).tolist() for key in histories[0]}
    entry["map"] = records[0].get("map")
    parts = scored_parts(design, folds, [results.pop((candidate.name, at)) for at in range(len(folds))], lesions)
    if leaky := results.get((candidate.name, LEAKY)):
        if leaky.arrays:
            parts["leaky"] = Predictions.ungrouped(leaky.arrays["labels"], leaky.arrays["leaky"])
        else:
            notes.append(f"no leaky score: {leaky.record['notes'][0]}")
    return Evaluated({**entry, "note": "; ".join(notes)}, parts)
