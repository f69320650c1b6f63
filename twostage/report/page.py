"""report.html: every table and figure in one file that makes no requests."""

import re
from collections import Counter

from markupsafe import Markup

from twostage.formats.choices import caches_of, notes, shortlist
from twostage.formats.results import Results
from twostage.formats.subgroups import gap_sentences
from twostage.formats.summary import verdict_beside_advice, with_interval
from twostage.report import choice_tables, methods, rankings, subgroup_tables, tables, terms
from twostage.report.diagnostics import entry_figures
from twostage.report.escaping import slug, xml
from twostage.report.exclusions import scope_sentences
from twostage.report.samples import galleries, mistake_counts
from twostage.report.scatter import base_map
from twostage.report.svg import SERIES
from twostage.report.templating import environment, inline

_MOST_LISTED = 100


def _with_code(sentence: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", xml(sentence)))


class Page:
    """Draws each figure once, for the page and for figures/."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.overview = {
            "choices": rankings.choice_figures(results),
            "ranking": rankings.ranking_figures(results),
            "map": base_map(results),
            "leaky": rankings.leaky_figures(results),
            "subgroups": rankings.subgroup_figures(results),
            "learning": rankings.learning_figures(results),
        }
        drawn = terms.with_scores(terms.in_detail(results))
        self.details = {entry["name"]: entry_figures(results, entry) for entry in drawn}

    def main_figures(self) -> dict[str, str]:
        """Return, by file name, the comparisons and the figures of the featured technique or of every run."""
        starts = {name: slug(name) for name in self.details} if terms.is_finetuned(self.results) else {}
        figures = {name: svg for section in self.overview.values() for name, svg in section.items()}
        for name, start in (starts or {terms.featured(self.results)["name"]: "best"}).items():
            figures |= {f"{start}-{kind}": svg for kind, svg in self.details[name].items()}
        return figures

    def html(self) -> str:
        results, templates = self.results, environment()
        templates.filters.update(code=_with_code, capital=terms.capital)
        anchors = {entry["name"]: f"entry-{number}" for number, entry in enumerate(results.techniques, 1)}
        templates.globals.update(
            results=results,
            anchors=anchors | {terms.featured(results)["name"]: "featured"},
        )
        style, script = inline(templates, "report.css"), inline(templates, "report.js")
        samples, mistakes = galleries(results)
        return templates.get_template("report.html").render(
            data=results.data,
            protocol=results.data["protocol"],
            style=style,
            script=script,
            terms=terms,
            tables=tables,
            choice_tables=choice_tables,
            caches=caches_of(results.data),
            unscored=notes([entry for entry in results.techniques if not entry["validation"]]),
            is_shortened=len(shortlist(results.data)) < len(results.techniques),
            verdict=verdict_beside_advice(results.data),
            subgroup_tables=subgroup_tables,
            gap_sentences=gap_sentences,
            scope=list(scope_sentences(results)),
            methods=methods,
            with_interval=with_interval,
            overview=self.overview,
            details=self.details,
            classes_drawn=len(SERIES),
            samples=samples,
            mistakes=mistakes,
            mistake_counts=mistake_counts(results),
            reasons=Counter(item["reason"] for item in results.data["left_out"]),
            left_out=results.data["left_out"][:_MOST_LISTED],
        )
