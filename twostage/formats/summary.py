"""Results as text, for a terminal or a notebook."""

import html
from collections.abc import Iterable, Mapping
from typing import Any

from twostage._runtime.messages import listed
from twostage.formats.choices import grid, leaders, notes, shortlist
from twostage.formats.schema import METRIC_TITLES, Entry, Part, ResultsRecord, Shortcut, metrics_of
from twostage.formats.subgroups import breakdowns, featured_name, gap_sentences, subgroup_rows


def aligned_lines(cells: list[list[str]]) -> list[str]:
    """Return rows of text as lines with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in cells]


def with_interval(metrics: Mapping[str, Any], name: str) -> str:
    """Return a metric as `0.612 (0.580 to 0.641)`."""
    if metrics[name] is None:
        return "n/a"
    interval = metrics["intervals"].get(name)
    return f"{metrics[name]:.3f}" + (f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


def shortcut_sentences(shortcuts: list[Shortcut]) -> list[str]:
    """Return the first shortcut in full, and the others in short: they most often show the same sources."""
    others = [f"{own['cue']} ({own['label']}, AUC {own['auc']:.2f})" for own in shortcuts[1:]]
    sentences = [own["statement"] for own in shortcuts[:1]]
    return [*sentences, f"The class also follows from {listed(others)}."] if others else sentences


def _mark(data: ResultsRecord, entry: Entry) -> str:
    return "*" if entry["name"] == data["best"] else "=" if entry["name"] in data["tied"] else ""


def ranking_rows(data: ResultsRecord, entries: list[Entry]) -> list[dict[str, str]]:
    """Return the ranked summary, a row of text per entry."""
    ranked = data["protocol"]["rank_by"]
    others = [name for name in ("balanced_accuracy", "auc", "macro_f1", "accuracy") if name != ranked][:3]
    columns: dict[str, tuple[Part, str]] = {METRIC_TITLES[name]: ("validation", name) for name in others}
    extra: dict[Part, list[str]] = {"test": [ranked, others[0]], "leaky": [ranked]}
    for part, names in extra.items():
        for name in names if any(metrics_of(entry, part) for entry in entries) else ():
            columns[f"{part} {METRIC_TITLES[name]}".replace("balanced accuracy", "bal. acc.")] = part, name
    rows = []
    for entry in entries:
        row = {"rank": f"{entry['rank'] or ''}{_mark(data, entry)}", "technique": entry["name"]}
        validation = entry["validation"]
        row[f"{METRIC_TITLES[ranked]} (95%)"] = with_interval(validation, ranked) if validation else entry["status"]
        for title, (part, name) in columns.items():
            value = metrics_of(entry, part).get(name)
            row[title] = "" if value is None else f"{value:.3f}"
        rows.append(row | {"seconds": f"{entry['seconds']:.1f}" if validation else ""})
    return rows


def _grid_lines(data: ResultsRecord) -> list[str]:
    """Return the ranking metric of every technique in every setting. The settings are too long to head columns."""
    metric = data["protocol"]["rank_by"]

    def cell(entry: Entry) -> str:
        return f"{entry['validation'][metric]:.3f}{_mark(data, entry)}" if entry["validation"] else entry["status"]

    rows = [[name, *map(cell, entries)] for name, entries in grid(data).items()]
    key = {f"({number})": setting for number, setting in enumerate(leaders(data), 1)}
    return [*aligned_lines([[METRIC_TITLES[metric], *key], *rows]), *map(" ".join, key.items())]


def verdict_beside_advice(data: ResultsRecord) -> list[str]:
    """Return the verdict without the sentences that the advice repeats."""
    return [sentence for sentence in data["verdict"] if sentence not in data.get("advice", ())]


def as_text(data: ResultsRecord) -> str:
    """Return the ranking, the notes on it and the verdict."""
    rows, entries, protocol = ranking_rows(data, shortlist(data)), data["techniques"], data["protocol"]
    lines = aligned_lines([list(rows[0]), *(list(row.values()) for row in rows)])
    method = f"Scored by {protocol['description']}: {protocol['grouping']}."
    weighting = [protocol["weighting"]] if "weighting" in protocol else []
    key = "* best   = tied with the best"
    if any(entry.get("leaky") for entry in entries):
        key += "   leaky: balanced before an ungrouped split; inflated, and never ranked"
    subgroups = [
        [f"Recall of {one.title}:", *aligned_lines(subgroup_rows(one)), *gap_sentences(one)]
        for one in breakdowns(data, featured_name(data))
    ]
    blocks = [
        _grid_lines(data) if len(rows) < len(entries) else [],
        [*lines, key],
        list(notes(entries)),
        [method, *weighting, *protocol["cautions"]],
        *subgroups,
        verdict_beside_advice(data),
        data.get("advice", []),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def as_html(data: ResultsRecord) -> str:
    """Return the ranking and the verdict."""

    def line(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = ranking_rows(data, shortlist(data))
    body = "".join(line("td", row.values()) for row in rows)
    return (
        f"<table>{line('th', rows[0])}{body}</table><p>{html.escape(' '.join(data.get('advice', data['verdict'])))}</p>"
    )
