"""The flat map of the features, and what each sampler did to it."""

from collections.abc import Mapping

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.formats.choices import cache_of
from twostage.formats.results import Results
from twostage.formats.schema import Entry
from twostage.report.svg import FAINT, INK, SERIES, Axis, Plot, Style, shortened
from twostage.report.terms import drawn_classes

_OTHERS = Style("#8792a0")


def _rows(points: list[list[float]]) -> Floats:
    return np.array(points, float).reshape(-1, 3)


def _plot(title: str, points: Floats) -> Plot:
    x, y = (Axis.over([v.min(), v.max()], f"Principal component {i}") for i, v in enumerate(points.T[:2], 1))
    return Plot(title, x._replace(ticks={}), y._replace(ticks={}), height=230)


def _by_class(plot: Plot, results: Results, layers: Mapping[bool, Floats]) -> None:
    """Draw points in their classes' styles. `layers` is keyed by whether the marks are hollow."""
    labels, classes = drawn_classes(results, len(SERIES)), results.data["classes"]
    series = [("other classes", sorted(set(range(len(classes))) - set(labels)), _OTHERS)]
    series += [(shortened(classes[label]), [label], style) for label, style in zip(labels, SERIES, strict=False)]
    for name, members, style in series:
        chosen = {hollow: points[np.isin(points[:, 2], members)] for hollow, points in layers.items()}
        for hollow, points in chosen.items():
            plot.marks(points[:, 0], points[:, 1], style._replace(fill="none" if hollow else None, opacity=0.85), 2)
        if any(map(len, chosen.values())):
            plot.key(name, style)


def base_map(results: Results) -> dict[str, str]:
    """Return the map before any sampling, where the stage has one."""
    if not results.data.get("map"):
        return {}
    shown = _rows(results.data["map"])
    plot = _plot("The features before balancing", shown)
    _by_class(plot, results, {False: shown})
    return {"map": plot.svg()}


def change_map(results: Results, entry: Entry) -> dict[str, str]:
    """Return the map of what an entry added and removed, where it did either."""
    change = entry.get("map")
    if not change or not any(change.values()):
        return {}
    shown, added = _rows(cache_of(results.data, entry)["map"]), _rows(change["added"])
    removed = np.isin(np.arange(len(shown)), change["removed"])
    plot = _plot("What was added and removed", np.concatenate([shown, added]))
    plot.marks(shown[~removed, 0], shown[~removed, 1], FAINT, 1.2)
    plot.key("kept (grey)", FAINT)
    if len(added):
        plot.key("added (solid)", Style(INK))
    if removed.any():
        plot.key("removed (hollow)", Style(INK, fill="none"))
    _by_class(plot, results, {True: shown[removed], False: added})
    return {"map": plot.svg()}
