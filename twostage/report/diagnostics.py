"""Figures of one technique or run: what it trained on, how it learned and where it errs."""

from collections.abc import Sequence

import numpy as np

from twostage.formats.results import Results
from twostage.formats.schema import Entry, Part, metrics_of
from twostage.report.curves import curve, reliability
from twostage.report.many_classes import MOST_CLASSES, commonest_confusions
from twostage.report.scatter import change_map
from twostage.report.svg import FAINT, GREY, GUIDE, INK, SERIES, Axis, Plot, shortened, text_width
from twostage.report.terms import capital, drawn_classes, held_out_parts, tabled_classes

_SHADES = ("#f1f6fb", "#deebf7", "#c6dbef", "#a9cfe5", "#85bcdc", "#62a8d2", "#2f74b5", "#1c62a8", "#0d4f96", "#083776")
_MOST_NUMBERED = 12
_MOST_CONFUSIONS = 15


def _unit(title: str) -> Axis:
    return Axis.over([0, 1], title)


def _counts(entry: Entry, classes: Sequence[str]) -> str:
    before, after = (
        [counts[name] for name in classes] for counts in (entry["counts_before"], entry["counts_after"] or {})
    )
    x = Axis.over([0, *before, *after], "Training rows", whole=True)._replace(low=0)
    height, right = max(210, 13 * len(classes)), text_width(f"{max(*before, *after):,}") + 6
    total = len(entry["counts_before"])
    title = "Class counts" if len(classes) == total else f"Counts of {len(classes)} of the {total:,} classes"
    plot = Plot(title, x, Axis.rows(classes, grid=False), height=height, right=right)
    rows, thickness = np.arange(len(classes)), min(height / len(classes) * 0.38, 22)
    shift = thickness / 2 / (height / len(classes))
    bars = ("before (upper bar)", before, -shift, FAINT), ("after (lower bar)", after, shift, SERIES[0])
    for key, counts, offset, style in bars:
        plot.spans(0, counts, rows + offset, style.colour, thickness - 1)
        plot.key(key, style._replace(shape="square"))
        for row, count in enumerate(counts if thickness > 9 else ()):
            plot.label(count, row + offset, f"{count:,}", "start", shift=4)
    return plot.svg()


def _learning(history: dict[str, list[float]], name: str) -> str:
    series = {"training": history.get(name, []), "validation": history.get(f"val_{name}", [])}
    x = Axis.over([1, *map(len, filter(None, series.values()))], "Epoch", whole=True)
    plot = Plot(f"{capital(name)} by epoch", x, Axis.over([v for s in series.values() for v in s], capital(name)))
    for (key, values), style in zip(series.items(), SERIES, strict=False):
        if values:
            epochs, marked = np.arange(len(values)) + 1, len(values) <= 20
            plot.line(epochs, values, style)
            if marked:
                plot.marks(epochs, values, style, 2)
            plot.key(key, style, line=True, mark=marked)
    return plot.svg()


def _commonest_confusions(matrix: list[list[float]], classes: Sequence[str], part: Part) -> str:
    found = commonest_confusions(matrix, classes, _MOST_CONFUSIONS)
    # A label has a line for each name, since two names side by side would be cut to nothing.
    labels = [line for one in found for line in (one.true, f"as {one.called}", "")][:-1] or ["none"]
    images = [one.images for one in found]
    x = Axis.over([0, 1, *images], "Images (share of the true class)", whole=True)._replace(low=0)
    y = Axis.rows(labels, grid=False)
    plot = Plot(f"Commonest confusions, {part}", x, y, height=max(40, 11 * len(labels)), right=text_width("100%") + 6)
    rows = 3 * np.arange(len(found)) + 0.5
    plot.spans(np.zeros(len(found)), images, rows, SERIES[0].colour, 14)
    for row, one in zip(rows, found, strict=True):
        plot.label(one.images, row, f"{one.share:.0%}", "start", shift=4)
    return plot.svg()


def _confusion(matrix: list[list[float]], classes: Sequence[str], part: Part) -> str:
    if len(classes) > MOST_CLASSES:
        return _commonest_confusions(matrix, classes, part)
    exact, size = np.array(matrix), len(classes)
    counts = exact.round().astype(int)
    y = Axis.rows([shortened(name, 14) for name in classes], "True class", grid=False)
    x = y._replace(low=y.high, high=y.low, title="Predicted class (shaded by share of row)")
    height = 210 if size <= _MOST_NUMBERED else None
    plot = Plot(f"Confusion matrix, {part}", x, y, height=height, font=min(11, 250 / size))
    shares = exact / np.maximum(exact.sum(axis=1, keepdims=True), 1)
    shades = np.minimum(shares * len(_SHADES), len(_SHADES) - 1).astype(int)
    for shade, colour in enumerate(_SHADES):
        true, called = np.nonzero((shades == shade) & (exact > 0))
        plot.spans(called - 0.49, called + 0.49, true, colour, plot.height / size * 0.98)
    fits = size <= _MOST_NUMBERED and text_width(str(counts.max())) <= plot.width / size
    for (row, column), count in np.ndenumerate(counts) if size <= _MOST_NUMBERED else ():
        share = f"{shares[row, column]:.0%}"
        text = f"{count:,} ({share})" if size == 2 else str(count) if fits else share
        plot.label(column, row, text, colour="#fff" if shades[row, column] > 5 else INK if count else GREY)
    return plot.svg()


def _score_figures(results: Results, entry: Entry) -> dict[str, str]:
    rows, classes = results.predictions[entry["name"]]["validation"].known, results.data["classes"]
    roc = Plot("ROC curve", _unit("1 − specificity"), _unit("Sensitivity"))
    precision = Plot("Precision and recall", _unit("Recall"), _unit("Precision"))
    trust = Plot("Reliability", _unit("Probability of the likeliest class"), _unit("Accuracy"))
    for plot in (roc, trust):
        plot.line([0, 1], [0, 1], GUIDE, 1)
    target, weights = results.data["positive"], rows.weights
    labels = drawn_classes(results, len(SERIES)) if target is None else [classes.index(target)]
    for label, style in zip(labels, SERIES, strict=False):
        positive, name = rows.labels == label, shortened(classes[label])
        if (points := curve(rows.probabilities[:, label], positive, weights)) is None:
            continue
        auc = metrics_of(entry, "validation")["per_class"][classes[label]]["auc"]
        roc.line(np.append(0, points.false_rate), np.append(0, points.recall), style)
        roc.key(name if auc is None else f"{name}, AUC {auc:.2f}", style, line=True, mark=False)
        # Precision holds back to the recall before it, as in average precision: straight lines would flatter.
        precision.line(np.append(0, points.recall.repeat(2)[:-1]), points.precision.repeat(2), style, 1.4)
        precision.key(name, style, line=True, mark=False)
        if target is not None:
            precision.line([0, 1], np.average(positive, weights=weights), GUIDE, 1)
            for plot in (roc, precision):
                plot.key("chance", GUIDE, line=True, mark=False)
    bins = reliability(rows.probabilities, rows.labels, weights)
    trust.line(bins.confidence, bins.accuracy, SERIES[0])
    for confidence, accuracy, count in zip(*bins, strict=True):
        trust.marks(confidence, accuracy, SERIES[0], round(1.5 + 7 * float(count / bins.counts.sum()) ** 0.5, 1))
    trust.key("larger marks hold more images", SERIES[0])
    trust.key("calibrated", GUIDE, line=True, mark=False)
    return {"roc": roc.svg(), "precision-recall": precision.svg(), "reliability": trust.svg()}


def entry_figures(results: Results, entry: Entry) -> dict[str, str]:
    """Return, by name, the figures of an entry that has metrics, the most telling first."""
    classes = results.data["classes"]
    figures = {
        f"confusion-{part}": _confusion(metrics_of(entry, part)["confusion"], classes, part)
        for part in held_out_parts(results)
    }
    figures |= _score_figures(results, entry) | {"counts": _counts(entry, tabled_classes(results).names)}
    figures |= change_map(results, entry)
    if entry["history"]:
        figures |= {name: _learning(entry["history"], name) for name in ("accuracy", "loss")}
    return figures
