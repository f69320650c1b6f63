"""The figures of an outside validation: ROC, calibration and decision curves."""

from collections.abc import Collection

import numpy as np

from twostage.formats.predictions import Predictions
from twostage.formats.validation import CalibrationCurve, DecisionCurve, Validation
from twostage.report.curves import curve
from twostage.report.svg import GREY, GUIDE, SERIES, Axis, Plot, Style, shortened

_HIGHEST_THRESHOLD = 0.6
"""Few would accept fewer false alarms than this implies. The axis goes on only for a class that is commoner still."""


def _roc(found: Validation, rows: Predictions, name: str) -> str | None:
    label, own = found.data["classes"].index(name), found.metrics["per_class"][name]
    if (points := curve(rows.probabilities[:, label], rows.labels == label, rows.weights)) is None:
        return None
    axes = Axis.over([0, 1], "1 − specificity"), Axis.over([0, 1], "Sensitivity")
    plot, chosen = Plot(f"ROC curve: {shortened(name)}", *axes), found.metrics["at_specificity"][name]
    plot.line([0, 1], [0, 1], GUIDE, 1)
    plot.line(np.append(0, points.false_rate), np.append(0, points.recall), SERIES[0])
    plot.key(f"AUC {own['auc']:.2f}", SERIES[0], line=True, mark=False)
    marked = {"its own rule": own, f"specificity {found.outside['specificity']:g}": chosen}
    for (key, point), style in zip(marked.items(), SERIES[1:], strict=False):
        plot.marks(1 - point["specificity"], point["sensitivity"], style, 4.5)
        plot.key(key, style)
    return plot.svg()


def _calibration(name: str, bins: CalibrationCurve) -> str:
    top = max(*bins["predicted"], *bins["observed"], 0.01)
    axes = Axis.over([0, top], "Predicted probability"), Axis.over([0, top], "Observed share")
    plot = Plot(f"Calibration: {shortened(name)}", *axes)
    plot.line([0, top], [0, top], GUIDE, 1)
    plot.line(bins["predicted"], bins["observed"], SERIES[0])
    plot.marks(bins["predicted"], bins["observed"], SERIES[0])
    plot.key(f"about {np.mean(bins['images']):,.0f} images a mark", SERIES[0])
    plot.key("calibrated", GUIDE, line=True, mark=False)
    return plot.svg()


def _until_below(thresholds: np.ndarray, values: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a line up to the point where it first leaves the plot at the bottom."""
    if not (values < floor).any():
        return thresholds, values
    at = int((values < floor).argmax())
    crossing = np.interp(floor, values[[at, at - 1]], thresholds[[at, at - 1]]) if at else thresholds[0]
    return np.append(thresholds[:at], crossing), np.append(values[:at], floor)


def _decision(name: str, benefit: DecisionCurve, prevalence: float) -> str:
    thresholds = np.array(benefit["thresholds"])
    shown, top = thresholds <= max(_HIGHEST_THRESHOLD, prevalence + 0.2), 100 * prevalence
    floor = -top / 4
    x = Axis.over([0, thresholds[shown].max()], "Threshold of probability")
    plot = Plot(f"Decision curve: {shortened(name)}", x, Axis.over([floor, top], "Net benefit in 100 images"))
    lines = [
        ("the model", np.array(benefit["model"]), SERIES[0]),
        ("act on all", np.array(benefit["everyone"]), SERIES[1]),
        ("act on none", np.zeros(len(thresholds)), Style(GREY, dash="1 3")),
    ]
    for key, values, style in lines:
        plot.line(*_until_below(thresholds[shown], 100 * values[shown], floor), style)
        plot.key(key, style, line=True, mark=False)
    return plot.svg()


def figures(found: Validation, rows: Predictions, classes: Collection[str]) -> dict[str, dict[str, str]]:
    """Return, by kind and then by class, the figures of those classes that are judged and that the data hold."""
    drawn: dict[str, dict[str, str]] = {"roc": {}, "calibration": {}, "decision": {}}
    for name, bins in found.metrics["calibration"].items():
        if name in classes and (roc := _roc(found, rows, name)):
            drawn["roc"][name] = roc
            drawn["calibration"][name] = _calibration(name, bins)
            drawn["decision"][name] = _decision(name, found.metrics["decision_curve"][name], bins["mean_observed"])
    return drawn
