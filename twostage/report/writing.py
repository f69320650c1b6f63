"""The files of a report's folder: what they hold, whose they are, and replacing them all at once."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from twostage._runtime.files import discard, locked, move, relative_location, replacing_together
from twostage._runtime.messages import listed, log
from twostage._runtime.outputs import require_replaceable
from twostage.errors import TwostageError
from twostage.formats import validation
from twostage.formats.results import FILES, RESULTS, Results, read_results, write_results
from twostage.report import manuscript
from twostage.report.checklist import checklist
from twostage.report.escaping import markdown
from twostage.report.methods import methods_paragraph
from twostage.report.page import Page
from twostage.report.pdf import as_pdf
from twostage.report.svg import SERIES
from twostage.report.terms import drawn_classes
from twostage.report.validation_page import ValidationPage
from twostage.report.validation_tables import tabled_classes

_FIRST_TEXTS = ("report.html", "table.csv", "table.md", "table.tex", "methods.md")
"""Those that releases before 0.2 wrote."""
_TEXTS = (*_FIRST_TEXTS, "checklist.md")
_WRITTEN = ".written.json"
"""The hash of each text and figure as it was written, by which a user's edits are noticed."""


def require_own_folder(folder: Path, check: Callable[[Results], None], *, overwrite: bool) -> None:
    """Refuse a folder where a report would replace other people's files, or results that `check` objects to."""

    def check_folder(folder: Path) -> None:
        if (folder / RESULTS).exists():
            check(read_results(folder))
        elif found := [name for name in (*_TEXTS, *FILES) if (folder / name).exists()]:
            raise TwostageError(f"{folder} is not a twostage report, and its {listed(found)} would be replaced.")

    require_replaceable(folder, check_folder, overwrite=overwrite)


def _signature(name: str) -> str:
    """Return a figure's first line. It holds the file's name, so a user's renamed copy is not taken for ours."""
    return f"<!-- twostage {name} -->\n"


def _contents(results: Results) -> dict[str, bytes]:
    """Return the texts and figures, by their paths within the folder."""
    page: Page | ValidationPage
    if results.data["stage"] == validation.STAGE:
        page = ValidationPage(results)
        tables, methods, texts = page.tables(), page.methods_paragraph(), {"table.csv": page.csv()}
    else:
        page, tables, methods = Page(results), manuscript.chosen_tables(results), methods_paragraph(results)
        texts = {"table.csv": manuscript.as_csv(results), "checklist.md": checklist(results)}
    figures = page.main_figures()
    texts |= {
        "report.html": page.html(),
        "table.md": "\n".join(map(manuscript.as_markdown, tables)),
        "table.tex": "\n".join([manuscript.LATEX_NEEDS, *map(manuscript.as_latex, tables)]),
        "methods.md": markdown(methods) + "\n",
        **{f"figures/{name}.svg": f"{_signature(f'{name}.svg')}{svg}\n" for name, svg in figures.items()},
    }
    pdfs = {f"figures/{name}.pdf": as_pdf(svg) for name, svg in figures.items()}
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()} | pdfs


def _labels_stored_whole(results: Results) -> list[int]:
    """Return the classes of which every score is stored: all, or those that have curves."""
    if not results.data.get("only_highest_scores"):
        return list(range(len(results.data["classes"])))
    if results.data["stage"] != validation.STAGE:
        return drawn_classes(results, len(SERIES))
    return list(map(results.data["classes"].index, tabled_classes(validation.Validation.of(results.data)).names))


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def recorded_hashes(record: Path) -> dict[str, str] | None:
    """Return the hash of each file as it was written, or None where there is no record."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(record.read_bytes()))
    return None


def _untouched(folder: Path) -> set[str]:
    """Return the texts and figures in a folder that twostage wrote, and that nobody has edited."""
    written = recorded_hashes(folder / _WRITTEN)
    found = set()
    for path in (*(folder / name for name in _TEXTS), *folder.glob("figures/*.svg"), *folder.glob("figures/*.pdf")):
        name = path.relative_to(folder).as_posix()
        with suppress(OSError):
            content = path.read_bytes()
            # Releases before 0.2 kept no hashes.
            looks_ours = name in _FIRST_TEXTS or content.startswith(_signature(path.name).encode())
            if looks_ours if written is None else written.get(name) == content_hash(content):
                found.add(name)
    return found


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.edited{number if number > 1 else ''}") for number in count(1))
    move(path, kept := next(name for name in names if not name.exists()))
    log.warning(f"{path} was not as twostage wrote it, so it is kept as {kept.name}.")


def write_report(results: Results, folder: Path, *, overwrite: bool = False) -> None:
    """Write the results, report.html, and the manuscript's tables, methods and figures. Hold the folder's lock first.

    A file that the user has edited is kept under another name, unless `overwrite` is set.
    """
    contents, untouched = _contents(results), _untouched(folder)
    hashes = {name: content_hash(content) for name, content in contents.items()}
    with replacing_together(folder / RESULTS) as drafts:
        write_results(results, drafts, _labels_stored_whole(results))
        (drafts / "figures").mkdir()
        for name, content in (contents | {_WRITTEN: json.dumps(hashes).encode()}).items():
            (drafts / name).write_bytes(content)
        for name in sorted(contents.keys() - untouched):
            if (folder / name).exists() and not overwrite:
                _set_aside(folder / name)
    for stale in untouched - contents.keys():
        discard(folder / stale)


def redraw_report(results: Results, folder: Path, *, overwrite: bool) -> Results:
    """Write the report of stored results into their own folder or another, and return them as they are there."""
    scored, held_out, data = results.load_scored(), results.held_out, results.data.copy()
    joined = results.load_joined()
    if "caches" in data:
        data["caches"] = [own.copy() for own in data["caches"]]
    for record in (data, *data.get("caches", ())):
        if "cache_location" in record:
            record["cache_location"] = relative_location(results.folder / record["cache_location"], folder)
    if data["stage"] == validation.STAGE:
        outside = validation.Validation.of(data).outside
        locations = sorted(relative_location(results.folder / location, folder) for location in outside["locations"])
        data = validation.with_outside(data, {**outside, "locations": locations})

    def check(earlier: Results) -> None:
        if earlier.data != data:
            raise TwostageError(f"{folder} holds other results.")

    redrawn = Results(data, lambda: scored, lambda: held_out, folder, lambda: joined)
    with locked(folder / RESULTS):
        require_own_folder(folder, check, overwrite=overwrite)
        write_report(redrawn, folder, overwrite=overwrite)
    return redrawn
