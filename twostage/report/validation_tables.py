"""The tables of an outside validation."""

from collections.abc import Iterator

from twostage._runtime.csv_text import csv_cell
from twostage.formats.schema import METRIC_TITLES
from twostage.formats.validation import Validation
from twostage.report.escaping import visible
from twostage.report.tables import Cell, Table, metric_cell, number
from twostage.report.terms import capital

_METRICS = ("balanced_accuracy", "auc", "partial_auc", "average_precision", "accuracy", "macro_f1", "mcc", "ece")
_OF_A_CLASS = ("sensitivity", "specificity", "precision", "f1", "auc")
_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def _title(metric: str) -> str:
    return capital(METRIC_TITLES.get(metric, metric))


def overall(found: Validation) -> Table:
    columns = {"These images": found.metrics, "Its own source": found.development}
    columns = {title: metrics for title, metrics in columns.items() if metrics}
    rows = [
        [Cell(_title(name)), *(metric_cell(metrics, name) for metrics in columns.values())]
        for name in _METRICS
        if name in found.metrics
    ]
    brier = found.metrics["brier"]
    rows.append([Cell("Brier score"), number(brier["score"], interval=brier["interval"])])
    rows[-1] += [number(None)] * (len(columns) - 1)
    caption = "Scores with 95% intervals. A lower ECE or Brier score is better."
    if found.development:
        caption += " Those of its own source are the held-out scores on the model's card."
    return Table(caption, ["Metric", *columns], rows)


def per_class(found: Validation) -> Table:
    rows = [
        [Cell(name), number(own["support"], ","), *(metric_cell(own, metric) for metric in _OF_A_CLASS)]
        for name, own in found.metrics["per_class"].items()
    ]
    caption = "Each class against the rest, under the model's own decision rule, with 95% intervals."
    return Table(caption, ["Class", "Images", *map(_title, _OF_A_CLASS)], rows)


def confusion(found: Validation) -> Table:
    classes, unknown = found.data["classes"], found.metrics["unknown_classes"]
    rows = [
        [Cell(name), *(number(count, ",.0f") for count in called)]
        for name, called in zip(classes, found.metrics["confusion"], strict=True)
    ]
    rows += [
        [Cell(name, detail="not scored"), *(number(called[one], ",.0f") for one in classes)]
        for name, called in unknown.items()
    ]
    return Table("What each class was called.", ["True class", *classes], rows, [("", 1), ("Called", len(classes))])


def at_specificity(found: Validation) -> Table | None:
    rows = [
        [
            Cell(name),
            number(own["sensitivity"], interval=own["interval"]),
            number(own["specificity"]),
            number(own["threshold"], ".3g"),
        ]
        for name, own in found.metrics["at_specificity"].items()
        if own
    ]
    caption = f"Sensitivity at a specificity of {found.outside['specificity']:g} or more, with 95% intervals."
    return Table(caption, ["Class", "Sensitivity", "Specificity reached", "Least probability"], rows) if rows else None


def net_benefit(found: Validation) -> Table:
    rows = [
        [
            Cell(name),
            Cell(title),
            *(number(100 * curve[key][curve["thresholds"].index(at)], ".1f") for at in _THRESHOLDS),
        ]
        for name, curve in found.metrics["decision_curve"].items()
        for key, title in (("model", "its probabilities"), ("everyone", "every image"))
    ]
    caption = "Net benefit in 100 images, at each threshold of probability. Acting on no image has none."
    return Table(caption, ["Class", "Acting on", *(f"{at:.0%}" for at in _THRESHOLDS)], rows)


def _estimates(found: Validation) -> Iterator[tuple[str, str, float | None, list[float] | None]]:
    metrics = found.metrics
    for name in filter(metrics.__contains__, METRIC_TITLES):
        yield name, "", metrics[name], metrics["intervals"][name]
    yield "brier", "", metrics["brier"]["score"], metrics["brier"]["interval"]
    for label, own in metrics["per_class"].items():
        yield from ((name, label, own[name], own["intervals"][name]) for name in _OF_A_CLASS)
        if chosen := metrics["at_specificity"].get(label):
            name = f"sensitivity_at_specificity_{found.outside['specificity']:g}"
            yield name, label, chosen["sensitivity"], chosen["interval"]


def as_csv(found: Validation) -> str:
    """Return a row for each estimate, with plain numbers for a spreadsheet."""
    lines = ["metric,class,value,low,high"]
    for name, label, value, interval in _estimates(found):
        numbers = ("" if one is None else f"{one:.6f}" for one in (value, *(interval or (None, None))))
        lines.append(",".join([name, csv_cell(visible(label)), *numbers]))
    return "\n".join(lines) + "\n"
