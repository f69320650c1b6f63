"""How much the features, the technique and the head each matter, and which features to use.

An option's score is its mean over all options of the other choices. That mean is fixed before any score is seen, so a
few comparisons settle what thousands of pairs of candidates would leave open.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twostage._runtime.messages import listed
from twostage.evaluation.differences import differences_of_means
from twostage.evaluation.intervals import LEVEL, Estimates
from twostage.evaluation.verdicts import Verdict, judge, sign_of
from twostage.formats.schema import CHOICE_TITLES, METRIC_TITLES, Choice, ChoiceKind, Entry, Option

_MOST_STATED = 3


class Grid(NamedTuple):
    """The entries that were scored, simplest first, and their validation scores."""

    entries: Sequence[Entry]
    scored: Mapping[str, Estimates]
    metric: str

    def _complete(self) -> list[Entry]:
        """Return the entries whose head and technique ran on all features, so that every mean is over the same."""
        found = list(self.entries)
        features = {entry["features"] for entry in found}
        ran = {(entry["features"], entry["head"]) for entry in found}
        found = [entry for entry in found if all((own, entry["head"]) in ran for own in features)]
        settings = len({(entry["features"], entry["head"]) for entry in found})
        techniques = [entry["technique"] for entry in found]
        return [entry for entry in found if techniques.count(entry["technique"]) == settings]

    def mean(self, members: Sequence[Estimates]) -> float:
        return float(np.mean([own.overall[self.metric][0] for own in members]))

    def options(self, kind: ChoiceKind) -> dict[str, list[Estimates]]:
        """Return the scores that each option of a choice is the mean of, best first."""
        found: dict[str, list[Estimates]] = {}
        for entry in self._complete():
            found.setdefault(entry[kind], []).append(self.scored[entry["name"]])
        return dict(sorted(found.items(), key=lambda item: -sign_of(self.metric) * self.mean(item[1])))


def picks(grid: Grid) -> dict[str, str | None]:
    """Return for each set of features, the best on average first, what a sweep of it alone would recommend."""
    found = {}
    for features in dict.fromkeys([*grid.options("features"), *(entry["features"] for entry in grid.entries)]):
        names = [entry["name"] for entry in grid.entries if entry["features"] == features]
        found[features] = judge({name: grid.scored[name] for name in names}, grid.metric, ()).recommended
    return found


def recommended_among(picked: Mapping[str, str | None], verdict: Verdict) -> str | None:
    """Return the first pick that does about as well as the best of all, if anything is better than guessing."""
    leading = [name for name in picked.values() if name in (verdict.ranking[0], *verdict.tied)]
    return leading[0] if leading and verdict.recommended else verdict.recommended


def _stated(others: list[Option], unbalanced: str | None) -> list[Option]:
    """Return a few options or, of many, the best, the worst and the one that does no balancing."""
    if len(others) <= _MOST_STATED:
        return others
    return [own for own in others if own in (others[0], others[-1]) or own["name"] == unbalanced]


def _statement(kind: ChoiceKind, chosen: str, others: list[Option], stated: list[Option], measure: str) -> str:
    def gap(option: Option) -> str:
        low, high = option["interval"]
        doubt = "" if option["shown"] else ", which may be chance"
        return f"by {option['lead']:+.3f} ({low:+.3f} to {high:+.3f}{doubt}) from `{option['name']}`"

    matters = any(option["shown"] for option in others)
    opening = f"The choice of {kind} {'matters' if matters else 'is not shown to matter'}"
    alike = sum(not option["shown"] for option in others)
    rest = f" {alike} of the {len(others)} others cannot be told from it." if matters and stated != others else ""
    return f"{opening}. In {measure}, `{chosen}` differs {listed(list(map(gap, stated)))}.{rest}"


def choices_of(grid: Grid, featured: Entry, unbalanced: str | None, *, is_useful: bool) -> list[Choice]:
    """Return each choice that had several options, with the featured entry's lead over the others.

    The intervals hold for all pairs of options in all choices at once. Among guesses, no option is shown to differ.
    """
    varied = {kind: own for kind in CHOICE_TITLES if len(own := grid.options(kind)) > 1}
    found: list[Choice] = []
    for kind, members in varied.items():
        chosen = featured[kind] if featured[kind] in members else next(iter(members))
        tables = differences_of_means(list(members.values()), grid.metric, 1 - (1 - LEVEL) / len(varied))
        leads, lows, highs = (table[list(members).index(chosen)].tolist() for table in tables)
        options: list[Option] = [
            {
                "name": name,
                "score": grid.mean(members[name]),
                "lead": lead,
                "interval": [0.0, 0.0] if name == chosen else [low, high],
                "shown": is_useful and not low <= 0 <= high,
            }
            for name, lead, low, high in zip(members, leads, lows, highs, strict=True)
        ]
        over = listed([CHOICE_TITLES[other] for other in varied if other != kind])
        measure = METRIC_TITLES[grid.metric] + (f", averaged over the {over}" if over else "")
        others = [option for option in options if option["name"] != chosen]
        statement = _statement(kind, chosen, others, _stated(others, unbalanced), measure)
        found.append({"kind": kind, "chosen": chosen, "options": options, "statement": statement})
    return found
