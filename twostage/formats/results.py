"""The outcome of a comparison, which both training stages write and the report reads."""

from __future__ import annotations

import html
import json
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.csv_text import csv_cell
from twostage._runtime.files import StrPath, replacing, write_text
from twostage.errors import TwostageError
from twostage.version import VERSION

if TYPE_CHECKING:
    from twostage.data.records import Dataset
    from twostage.evaluation.predictions import Predictions

FORMAT_VERSION = 1
FOLDER = Path("reports")
PARTS = ("training", "validation", "test")
METRIC_TITLES = {
    "balanced_accuracy": "balanced accuracy",
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "mcc": "MCC",
    "auc": "AUC",
    "partial_auc": "partial AUC",
    "average_precision": "average precision",
    "macro_precision": "macro precision",
    "macro_recall": "macro recall",
    "ece": "ECE",
}
"""The metrics that can rank, as a sentence names them."""
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "imbalanced-learn", "keras")


def versions() -> dict[str, str]:
    """Return the versions that the numbers depend on."""
    from importlib.metadata import version

    return {"twostage": VERSION, "python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def aligned_lines(cells: list[list[str]]) -> list[str]:
    """Return rows of text as lines with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def with_interval(metrics: Mapping[str, Any], name: str) -> str:
    """Return a metric as `0.612 (0.580 to 0.641)`."""
    if metrics[name] is None:
        return "n/a"
    interval = metrics["intervals"].get(name)
    return f"{metrics[name]:.3f}" + (f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


@dataclass(eq=False, repr=False)
class Results:
    """Ranked techniques with their metrics. `results["smote"]` is that technique's entry in results.json."""

    data: dict[str, Any]
    """The content of results.json."""
    predictions: dict[str, dict[str, Predictions]] = field(default_factory=dict)
    """By technique, then by part: `validation`, and `test` where there is one."""
    datasets: dict[str, Dataset] = field(default_factory=dict)
    """By part, the images that `Predictions.rows` point into."""
    hashes: Strings = field(default_factory=lambda: strings(()))
    """Of the validation part's files."""
    folder: Path | None = None

    @property
    def best(self) -> str:
        return str(self.data["best"])

    @property
    def tied(self) -> list[str]:
        return list(self.data["tied"])

    @property
    def verdict(self) -> str:
        return " ".join(self.data["verdict"])

    @property
    def techniques(self) -> list[dict[str, Any]]:
        """The entries, best first; those that failed or were skipped come last."""
        return list(self.data["techniques"])

    def __getitem__(self, name: str) -> dict[str, Any]:
        return {entry["name"]: entry for entry in self.techniques}[name]

    def table(self) -> list[dict[str, str]]:
        """Return the ranked summary, a row of text per technique."""
        ranked = self.data["protocol"]["rank_by"]
        others = [name for name in ("balanced_accuracy", "auc", "macro_f1", "accuracy") if name != ranked][:3]
        columns = {METRIC_TITLES[name]: ("validation", name) for name in others}
        for part, names in (("test", (ranked, others[0])), ("leaky", (ranked,))):
            if any(entry.get(part) for entry in self.techniques):
                columns |= {
                    f"{part} {METRIC_TITLES[name]}".replace("anced accuracy", ". acc."): (part, name) for name in names
                }
        rows = []
        for entry in self.techniques:
            mark = "*" if entry["name"] == self.best else "=" if entry["name"] in self.tied else ""
            row = {"rank": f"{entry['rank'] or ''}{mark}", "technique": entry["name"]}
            validation = entry["validation"]
            row[f"{METRIC_TITLES[ranked]} (95%)"] = with_interval(validation, ranked) if validation else entry["status"]
            for title, (part, name) in columns.items():
                value = (entry.get(part) or {}).get(name)
                row[title] = "" if value is None else f"{value:.3f}"
            rows.append(row | {"seconds": f"{entry['seconds']:.1f}" if validation else ""})
        return rows

    def __repr__(self) -> str:
        rows = self.table()
        lines = aligned_lines([list(rows[0]), *(list(row.values()) for row in rows)])
        notes = [f"{entry['name']}: {entry['note']}." for entry in self.techniques if entry["note"]]
        protocol = self.data["protocol"]
        method = f"Scored by {protocol['description']}: {protocol['grouping']}."
        key = "* best   = tied with the best"
        if any(entry.get("leaky") for entry in self.techniques):
            key += "   leaky: balanced before an ungrouped split; inflated, and never ranked"
        blocks = [[*lines, key], notes, [method, *protocol["cautions"]], self.data["verdict"]]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Any) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        rows = self.table()
        body = "".join(line("td", row.values()) for row in rows)
        return f"<table>{line('th', rows[0])}{body}</table><p>{html.escape(self.verdict)}</p>"


def _prediction_lines(results: Results) -> Iterator[str]:
    classes = results.data["classes"]
    yield ",".join(["technique,part,repeat,fold,image,label,predicted", *map(csv_cell, classes)]) + "\n"
    images = {part: strings(map(csv_cell, dataset.ids)) for part, dataset in results.datasets.items()}
    # Nine digits give back the very float32 that was scored.
    layout = "%s,%d,%d,%s,%s,%s" + ",%.9g" * len(classes) + "\n"
    for technique, parts in results.predictions.items():
        for part, rows in parts.items():
            names = strings(map(csv_cell, results.datasets[part].classes))
            columns = rows.repeat, rows.fold, images[part][rows.rows], names[rows.labels], names[rows.predicted]
            start = [f"{csv_cell(technique)},{part}"] * len(rows)
            yield from map(layout.__mod__, zip(start, *(c.tolist() for c in (*columns, *rows.scores.T)), strict=True))


def write_results(results: Results, folder: Path) -> None:
    """Write predictions.csv and results.json."""
    with (
        replacing(folder / "predictions.csv") as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        file.writelines(_prediction_lines(results))
    text = json.dumps({"format_version": FORMAT_VERSION, **results.data}, indent=1, allow_nan=False)
    write_text(folder / "results.json", text + "\n")


def read_results(source: StrPath) -> Results:
    """Return what results.json holds, given it or its folder. Predictions are not read back."""
    path = Path(source) if Path(source).is_file() else Path(source, "results.json")
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] > FORMAT_VERSION:
            raise TwostageError(f"{path} has format {data['format_version']}, which is newer. Upgrade twostage.")
        results = Results(data, folder=path.parent)
        results.table()
    except OSError as error:
        raise TwostageError(f"cannot read {path}: {error.strerror}. Name a folder that `balance-all` wrote.") from error
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise TwostageError(f"{path} is damaged, or is not the results of a twostage run.") from error
    return results
