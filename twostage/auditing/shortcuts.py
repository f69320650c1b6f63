"""Shortcuts: each strong cue, stated beside a candidate's scores within each of its sources."""

from dataclasses import replace
from typing import Any

import numpy as np

from twostage._runtime.arrays import Mask
from twostage.auditing.cue_strength import Measured, strong_cues
from twostage.auditing.cues import Cue
from twostage.evaluation.intervals import resample, score
from twostage.evaluation.splits import SplitPlan
from twostage.evaluation.subgroups import subgroup_scores
from twostage.formats.predictions import Predictions
from twostage.formats.results import Results
from twostage.formats.schema import Metrics, Shortcut
from twostage.formats.summary import shortcut_sentences

_MOST_SCORED, _MOST_STATED = 20, 4
_SCORES = ("auc", "balanced_accuracy", "accuracy")


def _sources(cue: Cue, rows: Predictions) -> dict[str, Mask]:
    """Return which rows of the cohort are from each source, largest first. The smallest of many are pooled."""
    codes = cue.codes[:, 0]
    sizes = np.bincount(codes[rows.rows], rows.weights)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_SCORED]
    return {cue.sources[code]: codes == code for code in largest} | {"(all others)": ~np.isin(codes, largest)}


def _within(rows: Predictions, sources: dict[str, Mask], classes: tuple[str, ...], *setting: Any) -> dict[str, Metrics]:
    """Return each source's class counts and scores. One that holds a single class has no score but its recall."""
    found = subgroup_scores(rows, sources, classes, *setting)
    for metrics in found.values():
        if np.count_nonzero(list(metrics["counts"].values())) < 2:
            metrics |= dict.fromkeys(_SCORES) | {"intervals": dict.fromkeys(_SCORES)}
    return found


def _pair(metrics: Metrics) -> str:
    return " and ".join("n/a" if metrics[name] is None else f"{metrics[name]:.2f}" for name in _SCORES[:2])


def _statement(found: Measured, label: str, technique: str, overall: Metrics, sources: dict[str, Metrics]) -> str:
    def within(name: str, metrics: Metrics) -> str:
        scores = "no score" if metrics["accuracy"] is None else _pair(metrics)
        share = "all" if metrics["counts"][label] == metrics["images"] else f"{metrics['counts'][label]:,}"
        return f'{scores} within "{name}" ({metrics["images"]:,} images, {share} {label})'

    stated = [within(*source) for source in list(sources.items())[:_MOST_STATED]]
    more = f"; {len(sources) - len(stated)} smaller sources are not listed here" if len(sources) > len(stated) else ""
    opening = (
        "may differ by source, or by the skin around the lesion" if found.cue.kind == "border" else "differ by source"
    )
    return (
        f"The classes {opening}: {label} can be told from {found.cue.title} alone, with an AUC of {found.auc:.2f}. "
        f"A head can use that shortcut in place of the lesion. The AUC and balanced accuracy of {technique} "
        f"are {_pair(overall)} over all sources; they are {', and '.join(stated)}{more}."
    )


def shortcuts_of(
    cues: list[Measured], technique: str, rows: Predictions, classes: tuple[str, ...], positive: int | None, seed: int
) -> list[Shortcut]:
    """Return the shortcut of each strong cue, with the scores of a technique's validation rows."""
    if not cues:
        return []
    weights, overall = resample(rows, seed), score(rows, classes, positive, resamples=0)
    shortcuts: list[Shortcut] = []
    for found in cues:
        cue, label = found.cue, classes[found.label]
        sources = _within(rows, _sources(cue, rows), classes, positive, weights)
        shortcuts.append(
            {
                "kind": cue.kind,
                "column": cue.column,
                "cue": cue.title,
                "label": label,
                "auc": found.auc,
                "technique": technique,
                "sources": sources,
                "statement": _statement(found, label, technique, overall, sources),
            }
        )
    return shortcuts


def with_shortcuts(results: Results, plan: SplitPlan, positive: int | None) -> Results:
    """Return the results with their `shortcuts`, which the verdict and the advice then state."""
    data, name = results.data, results.recommended or results.best
    rows = results.predictions[name]["validation"]
    cues, classes = strong_cues(plan, positive), plan.cohort.dataset.classes
    shortcuts = shortcuts_of(cues, name, rows, classes, positive, data["protocol"]["seed"])
    warning = [
        f"Take care: {own['label']} can be told from {own['cue']} alone, so these scores may be too high."
        for own in shortcuts[:1]
    ]
    verdict, advice = data["verdict"] + shortcut_sentences(shortcuts), data["advice"] + warning
    return replace(results, data={**data, "verdict": verdict, "advice": advice, "shortcuts": shortcuts})
