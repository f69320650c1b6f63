"""The tables of an outside validation."""

from collections.abc import Iterator

from twostage._runtime.csv_text import csv_cell
from twostage.formats.schema import METRIC_TITLES
from twostage.formats.validation import Validation
from twostage.report.escaping import visible
from twostage.report.many_classes import MOST_CLASSES, Shown, commonest_confusions, shown_classes
from twostage.report.tables import Cell, Table, metric_cell, number, unknown_calls
from twostage.report.terms import capital

_METRICS = ("balanced_accuracy", "auc", "partial_auc", "average_precision", "accuracy", "macro_f1", "mcc", "ece")
_OF_A_CLASS = ("sensitivity", "specificity", "precision", "f1", "auc")
_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_MOST_CONFUSIONS = 50


def _title(metric: str) -> str:
    return capital(METRIC_TITLES.get(metric, metric))


def tabled_classes(found: Validation) -> Shown:
    """Return the classes that tables and figures have room for."""
    return shown_classes({name: own["support"] for name, own in found.metrics["per_class"].items()})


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


def per_class(found: Validation, *, whole: bool = False) -> Table:
    """Return each class's scores. Of many classes, only some have a row, unless `whole` is set."""
    classes, note = tabled_classes(found)
    rows = [
        [Cell(name), number(own["support"], ","), *(metric_cell(own, metric) for metric in _OF_A_CLASS)]
        for name, own in found.metrics["per_class"].items()
        if whole or name in classes
    ]
    caption = "Each class against the rest, under the model's own decision rule, with 95% intervals."
    caption += "" if whole else note
    return Table(caption, ["Class", "Images", *map(_title, _OF_A_CLASS)], rows)


def calls(found: Validation) -> list[Table]:
    """Return the confusion matrix or, for many classes, its largest cells."""
    if len(classes := found.data["classes"]) <= MOST_CLASSES:
        return [_confusion(found)]
    rows = [
        [Cell(one.true), Cell(one.called), number(one.images, ",.0f"), number(one.share, ".0%")]
        for one in commonest_confusions(found.metrics["confusion"], classes, _MOST_CONFUSIONS)
    ]
    head = ["True class", "Called", "Images", "Share of the class"]
    commonest = Table("The commonest confusions. results.json has the whole matrix.", head, rows) if rows else None
    caption = "Classes that the model lacks, which are not scored, and what it called them."
    return list(filter(None, [commonest, unknown_calls(caption, found.metrics["unknown_classes"], classes)]))


def _confusion(found: Validation) -> Table:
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
    classes, note = tabled_classes(found)
    rows = [
        [
            Cell(name),
            number(own["sensitivity"], interval=own["interval"]),
            number(own["specificity"]),
            number(own["threshold"], ".3g"),
        ]
        for name, own in found.metrics["at_specificity"].items()
        if own and name in classes
    ]
    caption = f"Sensitivity at a specificity of {found.outside['specificity']:g} or more, with 95% intervals.{note}"
    return Table(caption, ["Class", "Sensitivity", "Specificity reached", "Least probability"], rows) if rows else None


def net_benefit(found: Validation) -> Table:
    classes, note = tabled_classes(found)
    rows = [
        [
            Cell(name),
            Cell(title),
            *(number(100 * curve[key][curve["thresholds"].index(at)], ".1f") for at in _THRESHOLDS),
        ]
        for name, curve in found.metrics["decision_curve"].items()
        if name in classes
        for key, title in (("model", "its probabilities"), ("everyone", "every image"))
    ]
    caption = f"Net benefit in 100 images, at each threshold of probability. Acting on no image has none.{note}"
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
