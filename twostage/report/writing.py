"""The files of a report's folder."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from twostage._runtime.files import write_text
from twostage.formats.results import Results
from twostage.report import manuscript
from twostage.report.escaping import markdown
from twostage.report.methods import methods_paragraph
from twostage.report.page import Page


def _signature(path: Path) -> str:
    """Return a figure's first line. It holds the file's name, so a user's renamed copy is not taken for ours."""
    return f"<!-- twostage {path.name} -->\n"


def _write_figures(figures: Mapping[str, str], folder: Path) -> None:
    for name, svg in figures.items():
        path = folder / f"{name}.svg"
        write_text(path, f"{_signature(path)}{svg}\n")
    for path in folder.glob("*.svg"):
        with suppress(OSError, UnicodeError):
            if path.stem not in figures and path.read_text("utf-8").startswith(_signature(path)):
                path.unlink()


def write_report(results: Results, folder: Path) -> None:
    """Write report.html, the manuscript's tables and methods paragraph, and its figures."""
    page, tables = Page(results), manuscript.chosen_tables(results)
    write_text(folder / "report.html", page.html())
    write_text(folder / "table.csv", manuscript.as_csv(results))
    write_text(folder / "table.md", "\n".join(map(manuscript.as_markdown, tables)))
    write_text(folder / "table.tex", "\n".join([manuscript.LATEX_NEEDS, *map(manuscript.as_latex, tables)]))
    write_text(folder / "methods.md", markdown(methods_paragraph(results)) + "\n")
    _write_figures(page.main_figures(), folder / "figures")
