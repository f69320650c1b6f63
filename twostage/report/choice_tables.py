"""The tables of a sweep that had several caches or heads."""

from twostage.formats.choices import grid, leaders, technique_of
from twostage.formats.results import Results
from twostage.formats.schema import Choice, Entry, Option
from twostage.report.tables import Cell, Table, number
from twostage.report.terms import TITLES, capital, ranked_by, recommended, standing

_FEW_OPTIONS = 6


def _main_options(results: Results, choice: Choice) -> list[Option]:
    """Return a few options or, of many, the best, the worst, the chosen one and the baselines."""
    options = choice["options"]
    names = {options[0]["name"], options[-1]["name"], choice["chosen"]}
    names |= {technique_of(results[baseline]) for baseline in results.data["beats"]}
    return [option for option in options if option["name"] in names or len(options) <= _FEW_OPTIONS]


def shortfall(option: Option) -> list[float]:
    """Return the interval of an option's score less the chosen one's."""
    return [-end for end in reversed(option["interval"])]


def effects(results: Results, *, whole: bool = False) -> Table | None:
    """Return the mean score of the main options or, if `whole`, of all, and its difference from the chosen."""
    metric = TITLES[ranked_by(results)]
    rows = [
        [
            Cell(option["name"], detail="chosen" * (is_chosen := option["name"] == choice["chosen"])),
            Cell(choice["kind"]),
            number(option["score"]),
            Cell("", kind="number") if is_chosen else number(-option["lead"], "+.3f", shortfall(option)),
            Cell("" if is_chosen else "yes" if option["shown"] else "no"),
        ]
        for choice in results.data.get("choices", ())
        for option in (choice["options"] if whole else _main_options(results, choice))
    ]
    caption = (
        f"Validation {metric} of {'every option' if whole else 'the main options'}, averaged over the other choices. "
        "The 95% intervals hold for all differences between options at once."
    )
    head = ["Option", "Choice", f"Mean {metric}", "Less the chosen", "Beyond chance"]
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

    rows = [[Cell(name, kind="whole"), *map(cell, entries)] for name, entries in grid(results.data).items()]
    caption = (
        f"{capital(TITLES[metric])} of every candidate on validation images: † recommended, * best, = tied with the "
        "best. table.csv has the intervals."
    )
    return Table(caption, ["Technique", *settings], rows) if len(settings) > 1 else None
