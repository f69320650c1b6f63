"""Figures that compare: techniques, subgroups or amounts of training data, each with its interval."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from twostage.formats.choices import alongside, leaders, setting_of, technique_of
from twostage.formats.results import Results
from twostage.formats.schema import Entry, Part, metrics_of
from twostage.formats.subgroups import FEWEST_GROUPS, Breakdown
from twostage.report.choice_tables import shortfall
from twostage.report.escaping import slug
from twostage.report.subgroup_tables import featured_breakdowns
from twostage.report.svg import GREY, GUIDE, INK, SERIES, Axis, Plot, Style
from twostage.report.terms import (
    TITLES,
    capital,
    held_out_parts,
    learning_curve,
    ranked_by,
    recommended,
    standing,
    with_scores,
)

_SURE = SERIES[0]
_PLAIN = Style(INK, "square")
_OTHER = Style(GREY, fill="#fff")
_STANDINGS = {
    "best": ("best", Style(SERIES[1].colour, "diamond")),
    "tied": ("tied with the best", _SURE),
    "": ("behind the best", _OTHER),
}
_RECOMMENDED = Style(SERIES[2].colour, "square")
_ROW = 21
_VALUES = 48


class Estimate(NamedTuple):
    row: float
    value: float | None
    interval: Sequence[float] | None
    key: str
    style: Style


def _estimate(row: int, metrics: dict[str, Any], name: str, key: str, style: Style) -> Estimate:
    return Estimate(row, metrics[name], metrics["intervals"].get(name), key, style)


def _forest(
    title: str,
    names: list[str],
    axis: str,
    estimates: list[Estimate],
    *,
    signed: bool = False,
    span: Sequence[float] = (),
) -> str:
    """Return an interval plot, whose axis also holds `span`. The first estimate of each row is printed beside it."""
    ends = [end for estimate in estimates for end in (estimate.value, *(estimate.interval or ()))]
    x = Axis.over([*ends, *span, *[0] * signed], axis)
    plot = Plot(title, x, Axis.rows(names), height=_ROW * max(len(names), 2), right=_VALUES)
    if signed:
        plot.line(0, [-0.5, len(names) - 0.5], GUIDE, 1)
    for row, value, interval, _, style in estimates:
        if interval:
            plot.spans(interval[0], interval[1], row, style.colour, 1.6)
        plot.marks(np.array(value, float), row, style)
    for row, value, *_ in estimates[: len(names)]:
        text = "n/a" if value is None else f"{value:{'+' * signed}.3f}".replace("-", "−")
        plot.label(x.high, row, text, "end", shift=_VALUES - 2)
    for key, style in {estimate.key: estimate.style for estimate in estimates if estimate.key}.items():
        plot.key(key, style)
    return plot.svg()


def _standings(results: Results, title: str, entries: list[Entry], names: list[str]) -> str:
    """Return some entries' validation scores, marked by how they stand."""
    metric, chosen = ranked_by(results), recommended(results)
    pick = "best and recommended" if chosen == results.best else "recommended", _RECOMMENDED
    looks = [pick if entry["name"] == chosen else _STANDINGS[standing(results, entry)] for entry in entries]
    marked = [_estimate(i, metrics_of(e, "validation"), metric, *looks[i]) for i, e in enumerate(entries)]
    return _forest(title, names, f"{capital(TITLES[metric])}, 95% interval", marked)


def choice_figures(results: Results) -> dict[str, str]:
    """Return for each choice its options' differences from the chosen one. The figures cover the same range."""
    figures, title, choices = {}, TITLES[ranked_by(results)], results.data.get("choices", [])
    span = [end for choice in choices for option in choice["options"] for end in shortfall(option)]
    for choice in choices:
        gaps = []
        for row, option in enumerate(choice["options"]):
            look = ("shown to differ", _SURE) if option["shown"] else ("not shown to differ", _OTHER)
            gap = Estimate(row, -option["lead"], shortfall(option), *look)
            gaps.append(Estimate(row, 0.0, None, "chosen", _PLAIN) if option["name"] == choice["chosen"] else gap)
        names = [option["name"] for option in choice["options"]]
        figures[f"choice-{choice['kind']}"] = _forest(
            f"The choice of {choice['kind']}",
            names,
            f"Mean difference in {title}",
            gaps,
            signed=True,
            span=span,
        )
    return figures


def ranking_figures(results: Results) -> dict[str, str]:
    """Return, by name, the ranked metric on each part and its paired differences from each baseline.

    Of several caches or heads, they show the featured entry's, after the best entry of each.
    """
    entries, metric = with_scores(alongside(results.data)), ranked_by(results)
    names, axis = list(map(technique_of, entries)), f"{capital(TITLES[metric])}, 95% interval"
    figures, title = {}, "Ranking on validation images"
    if setting := setting_of(entries[0]):
        best, title = with_scores(list(leaders(results.data).values())), f"Techniques with {setting}"
        figures["ranking-leaders"] = _standings(results, "The best technique of each", best, [*map(setting_of, best)])
    figures["ranking"] = _standings(results, title, entries, names)
    if "test" in held_out_parts(results):
        tested = [_estimate(i, metrics_of(entry, "test"), metric, "", _PLAIN) for i, entry in enumerate(entries)]
        figures["ranking-test"] = _forest("Test images, in the same order", names, axis, tested)
    for baseline, winners in results.data["beats"].items() if len(entries) > 1 else ():
        gaps = []
        for row, entry in enumerate(entries):
            if not (gap := entry["differences"].get(baseline)):
                gaps.append(Estimate(row, 0.0, None, "baseline", _PLAIN))
                continue
            look = ("shown to be better", _SURE) if entry["name"] in winners else ("not shown to be better", _OTHER)
            gaps.append(Estimate(row, gap["difference"], gap["interval"], *look))
        technique = technique_of(results[baseline])
        figures[f"difference-{slug(technique)}"] = _forest(
            f"Difference from {technique}", names, f"Difference in {TITLES[metric]}", gaps, signed=True
        )
    return figures


def leaky_figures(results: Results) -> dict[str, str]:
    """Return the honest score beside the leaky one, where that was asked for."""
    entries = [entry for entry in alongside(results.data) if entry.get("leaky")]
    looks: dict[Part, tuple[str, Style]] = {
        "validation": ("honest (printed)", _SURE),
        "leaky": ("leaky", Style(SERIES[1].colour, "up", fill="#fff")),
    }
    return {
        f"leaky-{slug(metric)}": _forest(
            f"Honest and leaky {TITLES[metric]}",
            list(map(technique_of, entries)),
            capital(TITLES[metric]),
            [
                _estimate(i, metrics_of(e, part), metric, *look)
                for part, look in looks.items()
                for i, e in enumerate(entries)
            ],
        )
        for metric in dict.fromkeys([ranked_by(results), "accuracy"])
        if entries
    }


def subgroup_figure(breakdown: Breakdown) -> str:
    """Return the balanced accuracy in each subgroup. One that holds few of some class has a hollow mark."""
    estimates = []
    for row, (value, own) in enumerate(breakdown.scores.items()):
        look = (f"has under {FEWEST_GROUPS} of some class", _OTHER) if breakdown.too_few(value) else ("", _PLAIN)
        estimates.append(_estimate(row, own, "balanced_accuracy", *look))
    return _forest(
        f"{breakdown.technique} by {breakdown.column}",
        [f"{value} ({own['images']:,})" for value, own in breakdown.scores.items()],
        f"{capital(breakdown.part)} balanced accuracy, 95% interval",
        estimates,
    )


def subgroup_figures(results: Results) -> dict[str, str]:
    """Return the featured entry's figure for each column and part."""
    breakdowns = featured_breakdowns(results)
    columns = list(dict.fromkeys(one.column for one in breakdowns))

    def name(one: Breakdown) -> str:
        start = f"subgroups-{columns.index(one.column) + 1}-{slug(one.column)}".rstrip("-")
        return start if one.part == "validation" else f"{start}-{one.part}"

    return {name(one): subgroup_figure(one) for one in breakdowns}


def learning_figures(results: Results) -> dict[str, str]:
    """Return the score by the number of training images, where that was measured."""
    if not (curve := learning_curve(results)) or not (points := curve["points"]):
        return {}
    sizes, scores = ([point[key] for point in points] for key in ("images", "score"))
    ends = [end for point in points for end in point["interval"] or ()]
    x = Axis.over([0, *sizes], "Training images", whole=True)
    y = Axis.over([*scores, *ends], capital(TITLES.get(curve["metric"], curve["metric"])))
    plot = Plot(f"Learning curve of {curve['technique']}", x, y, height=150)
    for point in points:
        if point["interval"]:
            plot.line(point["images"], point["interval"], _SURE, 1)
    plot.line(sizes, scores, _SURE)
    plot.marks(sizes, scores, _SURE)
    plot.key("validation score, with its 95% interval", _SURE)
    return {"learning-curve": plot.svg()}
