"""The tables of subgroups, and of the gaps between them."""

from twostage.formats.results import Results
from twostage.formats.schema import Entry, Metrics
from twostage.formats.subgroups import FEWEST_GROUPS, Breakdown, breakdowns, is_shown
from twostage.report.many_classes import Shown, shown_classes
from twostage.report.tables import Cell, Table, metric_cell, name_cell, number
from twostage.report.terms import capital, featured, noun, scored

_MOST_UNSHOWN = 12


def featured_breakdowns(results: Results) -> list[Breakdown]:
    return breakdowns(results.data, featured(results)["name"])


def _classes(breakdown: Breakdown) -> Shown:
    counted = [own["counts"] for own in breakdown.scores.values() if "counts" in own]
    return shown_classes({name: sum(own[name] for own in counted) if counted else 1 for name in breakdown.classes})


def scores(breakdown: Breakdown) -> Table:
    """Return each subgroup's scores, and each class's recall."""
    classes, note = _classes(breakdown)

    def row(value: str, own: Metrics) -> list[Cell]:
        intervals = own.get("sensitivity_intervals", {})
        overall = (metric_cell(own, name) for name in ("balanced_accuracy", "accuracy", "auc"))
        recalls = (number(own["sensitivity"][name], ".2f", intervals.get(name)) for name in classes)
        return [Cell(value), number(own["images"], ","), *overall, *recalls]

    head = [breakdown.column, f"{capital(breakdown.unit)}s", "Balanced accuracy", "Accuracy", "AUC"]
    head += [capital(breakdown.score_name([name])) for name in classes]
    rows = [row(*subgroup) for subgroup in breakdown.scores.items()]
    return Table(f"{breakdown.title}, with 95% intervals.{note}", head, rows)


def counts(breakdown: Breakdown) -> Table | None:
    """Return each subgroup's images of each class. Releases before 0.2 did not store them."""
    classes, note = _classes(breakdown)
    rows = [
        [Cell(value), *(number(count, ",") for count in (*map(own["counts"].get, classes), own["images"]))]
        for value, own in breakdown.scores.items()
        if "counts" in own
    ]
    caption = f"{capital(breakdown.part)} {breakdown.unit}s of each class, by {breakdown.column}.{note}"
    return Table(caption, [breakdown.column, *classes, "All"], rows) if rows else None


def gaps(breakdown: Breakdown) -> Table | None:
    """Return every gap that is shown, and the clearest of the others."""
    every = breakdown.gaps or []
    kept = every[: sum(map(is_shown, every)) + _MOST_UNSHOWN]
    rows = [
        [
            Cell(capital(breakdown.score_name(gap["classes"]))),
            Cell(gap["higher"]),
            Cell(gap["lower"]),
            number(gap["difference"], "+.3f", gap["interval"]),
            Cell("yes" if is_shown(gap) else "no"),
        ]
        for gap in kept
    ]
    caption = (
        f"Gaps of {breakdown.title}, with 95% intervals that hold for all {len(every):,} comparisons at once. "
        f"A class is compared only where both subgroups hold {FEWEST_GROUPS} independent cases of it."
    )
    if len(kept) < len(every):
        caption += f" These are the {len(kept):,} clearest; results.json has all."
    return Table(caption, ["Score", "Higher for", "Than for", "Gap", "Beyond chance"], rows) if rows else None


def of_breakdown(breakdown: Breakdown) -> list[Table]:
    """Return the scores, counts and gaps of one column in one part."""
    return [table for table in (scores(breakdown), counts(breakdown), gaps(breakdown)) if table]


def every_entry(results: Results, breakdown: Breakdown) -> Table:
    """Return every entry's balanced accuracy in the same subgroups."""

    def row(entry: Entry) -> list[Cell]:
        found = {(one.part, one.column): one.scores for one in breakdowns(results.data, entry["name"])}
        own = found.get((breakdown.part, breakdown.column), {})
        cells = (metric_cell(own.get(value, {}), "balanced_accuracy") for value in breakdown.scores)
        return [name_cell(results, entry), *cells]

    caption = f"Balanced accuracy by {breakdown.column}, on {breakdown.part} images."
    return Table(caption, [capital(noun(results)), *breakdown.scores], list(map(row, scored(results))))
