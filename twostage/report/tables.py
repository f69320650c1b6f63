"""The report's tables, as cells that any format can show."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from twostage.formats.choices import alongside, shortlist
from twostage.formats.results import Results
from twostage.formats.schema import Entry, Metrics, Part, metrics_of
from twostage.report.many_classes import MOST_CLASSES, Shown
from twostage.report.terms import (
    TITLES,
    capital,
    featured,
    headline_metrics,
    in_detail,
    marks,
    noun,
    ranked_by,
    scored,
    tabled_classes,
    with_scores,
)


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """What the cell sorts by, where that is not its text."""
    detail: str = ""
    """An interval or a remark, which follows the text in smaller type."""
    kind: str = ""
    """A class of the style sheet."""


class Table(NamedTuple):
    """The first cell of a row names it."""

    caption: str
    head: list[str]
    rows: list[list[Cell]]
    spans: Sequence[tuple[str, int]] = ()
    """Titles above the head, each with the number of columns that it covers."""


def number(value: float | None, form: str = ".3f", interval: Sequence[float] | None = None) -> Cell:
    if value is None:
        return Cell("n/a", kind="number")
    return Cell(format(value, form), value, " to ".join(format(end, form) for end in interval or ()), "number")


def metric_cell(metrics: Metrics, name: str) -> Cell:
    return number(metrics.get(name), interval=metrics.get("intervals", {}).get(name))


def _gap(first: float | None, second: float | None) -> Cell:
    return number(None if first is None or second is None else first - second, "+.3f")


def _banded(value: float | None) -> Cell:
    """Return a cell in the first study's three bands, which go by the value as it is printed."""
    cell = number(value, ".2f")
    if value is None:
        return cell
    return cell._replace(
        kind="number " + ("low", "middle", "high")[(float(cell.text) >= 0.5) + (float(cell.text) >= 0.85)]
    )


def name_cell(results: Results, entry: Entry) -> Cell:
    return Cell(entry["name"], detail=marks(results, entry), kind="entry")


def _titles(metrics: Sequence[str]) -> list[str]:
    return [capital(TITLES[name]) for name in metrics]


def summary(results: Results, part: Part, *, whole: bool = False) -> Table:
    """Return the scores of the shortlist or, if `whole`, of every entry."""
    metrics, entries = headline_metrics(results), results.techniques if whole else shortlist(results.data)
    rows = [
        [
            name_cell(results, entry),
            number(entry["rank"], "d"),
            *(metric_cell(metrics_of(entry, part), m) for m in metrics),
        ]
        for entry in entries
    ]
    caption = f"Scores on {part} images, with 95% intervals. Ranks are by validation {TITLES[ranked_by(results)]}."
    if len(entries) < len(results.techniques):
        caption += f" Of {len(results.techniques)} candidates, these are the leaders and the baselines."
    return Table(caption, [capital(noun(results)), "Rank", *_titles(metrics)], rows)


def coloured(results: Results, part: Part) -> Table:
    """Return the first study's table: accuracy, then precision, recall and F1 as macro, per class and micro."""
    (classes, note), names = tabled_classes(results), ("precision", "recall", "f1")
    rows = []
    for entry in with_scores(in_detail(results)):
        metrics = metrics_of(entry, part)
        values = [metrics["accuracy"], *(metrics[f"macro_{name}"] for name in names)]
        values += [metrics["per_class"][label][name] for label in classes for name in names]
        values += [metrics[f"micro_{name}"] for name in names]
        rows.append([name_cell(results, entry), *map(_banded, values)])
    spans = [("", 2), *((title, 3) for title in ("Macro", *classes, "Micro"))]
    head = [capital(noun(results)), "Accuracy", *["Prec.", "Recall", "F1"] * (len(classes) + 2)]
    return Table(f"Precision, recall and F1 on {part} images.{note}", head, rows, spans)


def families(results: Results) -> Table | None:
    best: dict[str, Entry] = {}
    for entry in scored(results):
        best.setdefault(entry["family"], entry)
    metrics = headline_metrics(results)
    rows = [
        [
            Cell(family),
            name_cell(results, entry),
            *(metric_cell(metrics_of(entry, "validation"), name) for name in metrics),
        ]
        for family, entry in best.items()
    ]
    head = ["Family", "Its best", *_titles(metrics)]
    return Table("Scores on validation images, with 95% intervals.", head, rows) if len(rows) > 1 else None


def traits(results: Results) -> Table:
    keys = [key for key in ("strength", "weakness", "note") if any(entry.get(key) for entry in results.techniques)]
    rows = [
        [
            name_cell(results, entry),
            number(entry["seconds"] if entry["validation"] else None, ",.1f"),
            *(Cell(str(entry.get(key) or ""), kind="prose") for key in keys),
        ]
        for entry in alongside(results.data)
    ]
    head = [capital(noun(results)), "Seconds", *map(capital, keys)]
    return Table("Seconds are summed over all fits.", head, rows)


def counts(results: Results) -> Table:
    classes, note = tabled_classes(results)

    def row(name: Cell, found: dict[str, int]) -> list[Cell]:
        return [name, *(number(count, ",") for count in (*(found[c] for c in classes), sum(found.values())))]

    rows = [row(Cell("before balancing"), results[results.best]["counts_before"])]
    rows += [
        row(name_cell(results, entry), entry["counts_after"] or {}) for entry in with_scores(alongside(results.data))
    ]
    caption = "Training rows of each class" + ", as means over the folds" * (results.data["protocol"]["folds"] > 1)
    return Table(f"{caption}.{note}", [capital(noun(results)), *classes, "All"], rows)


def per_class(results: Results, entry: Entry, *, whole: bool = False) -> Table:
    """Return each class's counts and scores, and for fine-tuning its added views and loss weight.

    Of many classes, only some have a row, unless `whole` is set.
    """
    classes, note = Shown(results.data["classes"], "") if whole else tabled_classes(results)
    rows = []
    for name in classes:
        seen = metrics_of(entry, "training").get("per_class", {}).get(name, {}).get("recall")
        held = metrics_of(entry, "validation")["per_class"][name]
        cells = {"Class": Cell(name)}
        cells["Rows before"] = number(entry["counts_before"][name], ",")
        cells["Rows after"] = number((entry["counts_after"] or {})[name], ",")
        if entry.get("added_views") is not None:
            cells["Added views"] = Cell(", ".join(entry["added_views"].get(name, ())) or "none", kind="words")
        if entry.get("weights") is not None:
            cells["Loss weight"] = number(entry["weights"].get(name), ".3g")
        cells |= {
            "Training recall": number(seen),
            "Validation recall": metric_cell(held, "sensitivity"),
            "Gap": _gap(seen, held["recall"]),
            **{capital(key): metric_cell(held, key) for key in ("specificity", "precision", "f1")},
        }
        if entry.get("test"):
            cells["Test recall"] = metric_cell(metrics_of(entry, "test")["per_class"][name], "sensitivity")
        rows.append(list(cells.values()))
    caption = (
        f"Each class under {entry['name']}, with 95% intervals. The gap is training minus validation recall; "
        f"specificity, precision and F1 are on validation images.{note}"
    )
    return Table(caption, list(cells), rows)


def leaky(results: Results) -> Table | None:
    metrics = list(dict.fromkeys([ranked_by(results), "accuracy", "macro_f1"]))
    rows = []
    for entry in (entry for entry in alongside(results.data) if entry.get("leaky")):
        pairs = [(metrics_of(entry, "validation")[name], metrics_of(entry, "leaky")[name]) for name in metrics]
        rows.append([name_cell(results, entry), *(c for a, b in pairs for c in (number(a), number(b), _gap(b, a)))])
    head = [capital(noun(results)), *["Honest", "Leaky", "Gap"] * len(metrics)]
    spans = [("", 1), *((title, 3) for title in _titles(metrics))]
    return Table("The gap is the leaky score minus the honest one.", head, rows, spans) if rows else None


def shortcuts(results: Results) -> list[Table]:
    """Return, for each shortcut, the class counts and the best entry's scores within each source."""
    (classes, note), metrics = tabled_classes(results), ("auc", "balanced_accuracy")

    def row(name: str, own: Metrics, counts: dict[str, int]) -> list[Cell]:
        return [
            Cell(name),
            *(metric_cell(own, metric) for metric in metrics),
            *(number(counts[c], ",") for c in classes),
        ]

    found = []
    for shortcut in results.data.get("shortcuts", []):
        sources, overall = shortcut["sources"], metrics_of(results[shortcut["technique"]], "validation")
        rows = [row(name, own, own["counts"]) for name, own in sources.items()]
        rows.append(
            row("all together", overall, {c: sum(own["counts"][c] for own in sources.values()) for c in classes})
        )
        caption = (
            f"By {shortcut['cue']}, from which alone {shortcut['label']} has an AUC of {shortcut['auc']:.2f}. "
            f"Validation scores of {shortcut['technique']}, with 95% intervals.{note}"
        )
        found.append(Table(caption, ["Source", *_titles(metrics), *classes], rows, [("", 3), ("Images", len(classes))]))
    return found


def unknown_classes(results: Results) -> Table | None:
    entry = featured(results)
    caption = f"Test classes that training lacked, which no score includes, and what {entry['name']} called them."
    return unknown_calls(caption, metrics_of(entry, "test").get("unknown_classes", {}), results.data["classes"])


def unknown_calls(caption: str, calls: Mapping[str, Mapping[str, float]], classes: Sequence[str]) -> Table | None:
    """Return what the images of each unknown class were called. Of many classes, only the commonest call is given."""
    if not calls:
        return None
    starts = {name: [Cell(name), number(sum(called.values()), ",.0f")] for name, called in calls.items()}
    if len(classes) <= MOST_CLASSES:
        rows = [[*starts[name], *(number(called[c], ",.0f") for c in classes)] for name, called in calls.items()]
        return Table(caption, ["Class", "Images", *classes], rows, [("", 2), ("Called", len(classes))])
    tops = {name: max(called.items(), key=lambda call: call[1]) for name, called in calls.items()}
    rows = [[*starts[name], Cell(top), number(times, ",.0f")] for name, (top, times) in tops.items()]
    return Table(caption, ["Class", "Images", "Most often called", "Times"], rows)
