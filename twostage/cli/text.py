"""Summaries as the terminal shows them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from twostage._runtime.messages import printable
from twostage.formats.embedder import INT8
from twostage.formats.schema import METRIC_TITLES
from twostage.formats.summary import aligned_lines, with_interval

_SHOWN = 10


def show(*lines: str, err: bool = False) -> None:
    click.echo(printable("\n".join(lines)), err=err)


def show_json(data: Mapping[str, Any]) -> None:
    click.echo(json.dumps(data, indent=1))


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"


def _embedder(record: Mapping[str, Any]) -> list[list[str]]:
    tuned = f", fine-tuned on {record['fine_tuned_on']:,} images" if record["fine_tuned_on"] else ""
    summary = f"{record['backbone']}{tuned}, width {record['width']}, views {record['views']}"
    summary += ", eight bits" * (record.get("precision") == INT8)
    return [["embedder", f"{summary}, weights {record['weights'][:12]}"], ["input", record["preprocessing"]]]


def cache_lines(card: Mapping[str, Any]) -> list[str]:
    return aligned_lines(
        [
            ["cache", card["path"]],
            ["images", f"{card['images']:,} in {card['groups']:,} groups; {card['copies']:,} are copies of another"],
            ["classes", counted(card["classes"] | ({"unlabelled": card["unlabelled"]} if card["unlabelled"] else {}))],
            *([["missing", f"{card['absent']:,} more, whose features are kept"]] if card["absent"] else []),
            *_embedder(card["embedder"]),
            ["metadata", ", ".join(card["metadata_columns"]) or "none"],
            ["left out", counted({f"{reason}:": count for reason, count in card["left_out_counts"].items()})],
        ]
    )


def metric_lines(metrics: Mapping[str, Any]) -> list[str]:
    shown = ("balanced_accuracy", "accuracy", "macro_f1", "mcc", "auc", "partial_auc", "ece")
    names = [name for name in shown if name in metrics]
    columns = ("sensitivity", "specificity", "precision")
    per_class = [
        [name, f"{own['support']:,}", *(with_interval(own, column) for column in columns)]
        for name, own in metrics["per_class"].items()
    ]
    overall = aligned_lines([[METRIC_TITLES[name], with_interval(metrics, name)] for name in names])
    return [*overall, "", *aligned_lines([["class", "images", *columns], *per_class])]


def _sensitivity_line(name: str, support: Mapping[str, Any]) -> str:
    low, high = support["interval"]
    expected = f"{low:.2f} to {high:.2f} on new images of {name} (95% interval, from {support['groups']:,} cases)"
    return str(support["warning"] or expected)


def model_lines(card: Mapping[str, Any]) -> list[str]:
    data = card["training_data"]
    training = "linear head" if card.get("head") == "linear" else f"{card['recipe']['name']} recipe"
    facts = [
        ["model", card["path"]],
        ["technique", f"{card['technique']}, {training}, seed {card['seed']}"],
        ["classes", ", ".join(card["classes"])],
        *_embedder(card["embedder"]),
        ["trained on", f"{data['source']}: {counted(data['counts'])}"],
        ["decision", card["decision_rule"]],
        *(["sensitivity", _sensitivity_line(name, own)] for name, own in card.get("sensitivity", {}).items()),
        ["unfamiliar", "images unlike these are flagged" if card["flags_unfamiliar"] else "nothing is flagged"],
    ]
    return [
        *aligned_lines(facts),
        "",
        f"On held-out images, by {card['scored_by']} (95% intervals):",
        *metric_lines(card["metrics"]),
    ]


def _section(title: str, items: Sequence[Any], lines: Iterable[str]) -> list[str]:
    more = [f"  and {len(items) - _SHOWN:,} more: see --json"] if len(items) > _SHOWN else []
    return [
        "",
        f"{title}: {len(items):,}",
        *(f"  {line}" for line, _ in zip(lines, range(_SHOWN), strict=False)),
        *more,
    ]


def _set_line(members: Sequence[Mapping[str, Any]], sign: str) -> str:
    names = [f"{member['image']} ({member['label'] or 'unlabelled'})" for member in members[:_SHOWN]]
    return f" {sign} ".join(names) + (f" and {len(members) - _SHOWN:,} more" if len(members) > _SHOWN else "")


def audit_lines(found: Mapping[str, Any]) -> list[str]:
    from twostage.auditing.label_issues import FOR_A_PERSON

    def sets(title: str, key: str, sign: str) -> list[str]:
        return _section(title, found[key], (_set_line(members, sign) for members in found[key]))

    thin, doubted = found["thin_classes"], found["doubted"]
    lines = [f"{found['cache']}: {found['grouping']}.", "", *found["summary"]]
    lines += sets("Pictures with copies", "copies", "=")
    lines += sets("Sets of look-alikes", "lookalikes", "~")
    lines += sets("Pictures with contradictory labels", "contradictions", "=")
    if overlap := found["overlap"]:
        shared = (f"{item['image']} shares its {item['shares']}" for item in overlap["images"])
        lines += _section(f"Images shared with the test set ({counted(overlap['counts'])})", overlap["images"], shared)
    lines += _section("Classes with fewer groups than folds", thin, (f"{name}: {n}" for name, n in thin.items()))
    doubts = (
        f"{d['image']}: {d['label']} {d['label_probability']:.2f}, {d['suggested']} {d['suggested_probability']:.2f}"
        for d in doubted
    )
    lines += _section("Labels that out-of-fold predictions doubt most", doubted, doubts)
    lines += [f"  {found['doubted_note'] or FOR_A_PERSON}", ""]
    if review := found.get("review"):
        edit = f"To correct labels, edit the label column of {review['corrections']} and run:"
        return [*lines, f"Pictures: {review['page']}", edit, f"  {review['command']}"]
    return [*lines, "To see these as pictures and to correct labels, add -o DIR."]
