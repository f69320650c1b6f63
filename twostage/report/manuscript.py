"""Tables for a manuscript, as CSV, Markdown and LaTeX."""

from collections.abc import Iterator

from twostage._runtime.csv_text import csv_cell
from twostage.formats.results import Results
from twostage.formats.schema import Entry, metrics_of
from twostage.report import choice_tables, subgroup_tables, tables
from twostage.report.escaping import latex, markdown, visible
from twostage.report.tables import Cell, Table
from twostage.report.terms import (
    TITLES,
    featured,
    has_settings,
    held_out_parts,
    is_finetuned,
    recommended,
    scored,
    standing,
)

LATEX_NEEDS = "% Needs \\usepackage{booktabs,graphicx}.\n"


def chosen_tables(results: Results) -> list[Table]:
    """Return the scores on each part, the classes of the featured technique or of every run, and the subgroups."""
    detailed = scored(results) if is_finetuned(results) else [featured(results)]
    return [
        *(tables.summary(results, part) for part in held_out_parts(results)),
        *filter(None, [choice_tables.effects(results), choice_tables.every_candidate(results)]),
        *(tables.per_class(results, entry) for entry in detailed),
        *(table for one in subgroup_tables.featured_breakdowns(results) for table in subgroup_tables.of_breakdown(one)),
    ]


def _whole(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def _sides(table: Table) -> str:
    return "".join("r" if cell.kind == "number" else "l" for cell in table.rows[0])


def as_markdown(table: Table) -> str:
    head, *body = (list(map(markdown, line)) for line in (table.head, *(map(_whole, row) for row in table.rows)))
    rule = [{"l": ":--", "r": "--:"}[side] for side in _sides(table)]
    return f"{markdown(table.caption)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in (head, rule, *body))


def _latex_lines(row: list[Cell]) -> Iterator[list[str]]:
    """Yield a row with its intervals on a second line. Beside the values, they would shrink the table by half."""
    yield [latex(cell.text if cell.kind == "number" else _whole(cell)) for cell in row]
    intervals = [cell.detail if cell.kind == "number" else "" for cell in row]
    if any(intervals):
        yield [interval and rf"\raisebox{{3pt}}{{\scriptsize ({interval})}}" for interval in intervals]


def as_latex(table: Table) -> str:
    cells = [list(map(latex, table.head)), *(line for row in table.rows for line in _latex_lines(row))]
    head, *body = (" & ".join(line) + r" \\" for line in cells)
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{latex(table.caption)}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{{_sides(table)}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _estimates(results: Results, entry: Entry) -> Iterator[tuple[str, float | None]]:
    """Yield every metric and each class's recall, each followed by the ends of its interval."""
    for part in held_out_parts(results):
        metrics = metrics_of(entry, part)
        sources = [(name, metrics, name) for name in TITLES if name in metrics_of(results[results.best], part)]
        for name in results.data["classes"]:
            sources.append((f"recall[{name}]", metrics.get("per_class", {}).get(name, {}), "sensitivity"))
        for title, source, key in sources:
            values = source.get(key), *(source.get("intervals", {}).get(key) or (None, None))
            yield from zip((f"{part}_{title}{end}" for end in ("", "_low", "_high")), values, strict=True)


def _choices(entry: Entry) -> dict[str, str]:
    return {"cache": entry["cache"], "head": entry["head"], "balancing": entry["technique"]}


def as_csv(results: Results) -> str:
    """Return a row per entry, with plain numbers for a spreadsheet."""
    rows = [
        {
            "rank": str(entry["rank"] or ""),
            "technique": entry["name"],
            "family": entry["family"],
            "status": entry["status"],
            "standing": standing(results, entry) if entry["validation"] else "",
            **{title: "" if value is None else f"{value:.6f}" for title, value in _estimates(results, entry)},
            "seconds": f"{entry['seconds']:.2f}",
            "note": entry["note"],
            "recommended": "yes" * (entry["name"] == recommended(results)),
            **(_choices(entry) if has_settings(results) else {}),
        }
        for entry in results.techniques
    ]
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(",".join(csv_cell(visible(cell)) for cell in line) + "\n" for line in lines)
