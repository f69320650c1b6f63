"""The tables of a sweep that had several caches or heads."""

from twostage.formats.choices import grid, leaders
from twostage.formats.results import Results
from twostage.formats.schema import Entry
from twostage.report.tables import Cell, Table, number
from twostage.report.terms import TITLES, capital, ranked_by, recommended, standing


def effects(results: Results) -> Table | None:
    """Return each option's mean score, and how far the chosen one is ahead of it."""
    metric = TITLES[ranked_by(results)]
    rows = [
        [
            Cell(option["name"], detail="chosen" * (is_chosen := option["name"] == choice["chosen"])),
            Cell(choice["kind"]),
            number(option["score"]),
            Cell("", kind="number") if is_chosen else number(option["lead"], "+.3f", option["interval"]),
            Cell("" if is_chosen else "yes" if option["shown"] else "no"),
        ]
        for choice in results.data.get("choices", ())
        for option in choice["options"]
    ]
    caption = (
        f"Each option's validation {metric}, averaged over the other choices. "
        "The 95% intervals hold for all these differences at once."
    )
    head = ["Option", "Choice", f"Mean {metric}", "Chosen less this", "Beyond chance"]
    return Table(caption, head, rows) if rows else None


def every_candidate(results: Results) -> Table | None:
    """Return the ranking metric, with a row for each technique and a column for each cache and head."""
    metric, settings = ranked_by(results), list(leaders(results.data))

    def cell(entry: Entry) -> Cell:
        if not entry["validation"]:
            return Cell(entry["status"], kind="number")
        found, place = number(entry["validation"][metric]), standing(results, entry)
        mark = "†" * (entry["name"] == recommended(results)) + {"best": "*", "tied": "=", "": ""}[place]
        return found._replace(text=f"{mark} {found.text}".strip(), kind="number leading" if place else "number")

    rows = [[Cell(name), *map(cell, entries)] for name, entries in grid(results.data).items()]
    caption = (
        f"{capital(TITLES[metric])} of every candidate on validation images: † recommended, * best, = tied with the "
        "best. table.csv has the intervals."
    )
    return Table(caption, ["Technique", *settings], rows) if len(settings) > 1 else None
