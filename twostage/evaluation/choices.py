"""How much the features, the technique and the head each matter, and which of each to use.

An option's score is its mean over all options of the other choices. That mean is fixed before any score is seen, so a
few comparisons settle what thousands of pairs of candidates would leave open.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats
from twostage._runtime.messages import listed
from twostage.evaluation.differences import differences_of_means
from twostage.evaluation.intervals import LEVEL, Estimates
from twostage.evaluation.verdicts import Verdict, judge, sign_of
from twostage.formats.schema import CHOICE_TITLES, METRIC_TITLES, Choice, ChoiceKind, Entry, Option

_MOST_STATED = 3


class Effect(NamedTuple):
    """The options of one choice, best first, and [a, b] tables of a − b and of its interval."""

    names: list[str]
    scores: list[float]
    gaps: Floats
    lows: Floats
    highs: Floats

    def is_beaten(self, name: str) -> bool:
        """Tell whether some option is surely better. One that did not run everywhere was not compared."""
        at = self.names.index(name) if name in self.names else 0
        return bool(((self.lows[:at, at] > 0) | (self.highs[:at, at] < 0)).any())


Effects = dict[ChoiceKind, Effect]


def _complete(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries whose head and technique ran on all features, so that every mean is over the same."""
    features, ran = {entry["features"] for entry in entries}, {(entry["features"], entry["head"]) for entry in entries}
    found = [entry for entry in entries if all((own, entry["head"]) in ran for own in features)]
    settings = len({(entry["features"], entry["head"]) for entry in found})
    times = Counter(entry["technique"] for entry in found)
    return [entry for entry in found if times[entry["technique"]] == settings]


def effects_of(entries: Sequence[Entry], scored: Mapping[str, Estimates], metric: str) -> Effects:
    """Return each choice that had several options. The intervals hold for all pairs in all choices at once."""
    complete, found = _complete(entries), {}
    varied = [kind for kind in CHOICE_TITLES if len({entry[kind] for entry in complete}) > 1]
    for kind in varied:
        members: dict[str, list[Estimates]] = {}
        for entry in complete:
            members.setdefault(entry[kind], []).append(scored[entry["name"]])
        means = {name: float(np.mean([one.overall[metric][0] for one in own])) for name, own in members.items()}
        names = sorted(means, key=means.__getitem__, reverse=sign_of(metric) > 0)
        tables = differences_of_means([members[name] for name in names], metric, 1 - (1 - LEVEL) / len(varied))
        found[kind] = Effect(names, [means[name] for name in names], *tables)
    return found


def picks(
    entries: Sequence[Entry], scored: Mapping[str, Estimates], metric: str, effects: Effects
) -> dict[str, str | None]:
    """Return the entry to use with each set of features, the best on average first. Entries are given simplest first.

    A technique or head that is beaten on average is the last resort, and the better head on average comes first.
    """
    techniques = list(dict.fromkeys(entry["technique"] for entry in entries))

    def place(entry: Entry, kind: ChoiceKind) -> int:
        names = effects[kind].names if kind in effects else []
        return [*names, entry[kind]].index(entry[kind])

    def preference(entry: Entry) -> tuple[int, ...]:
        beaten = sum(effect.is_beaten(entry[kind]) for kind, effect in effects.items())
        return place(entry, "features"), beaten, techniques.index(entry["technique"]), place(entry, "head")

    candidates: dict[str, dict[str, Estimates]] = {}
    for entry in sorted(entries, key=preference):
        candidates.setdefault(entry["features"], {})[entry["name"]] = scored[entry["name"]]
    return {features: judge(own, metric, ()).recommended for features, own in candidates.items()}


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
    rest = f" Of the {len(others)} others, {alike} cannot be told from it." if matters and stated != others else ""
    return f"{opening}. In {measure}, `{chosen}` differs {listed(list(map(gap, stated)))}.{rest}"


def choices_of(
    effects: Effects, featured: Entry, metric: str, unbalanced: str | None, *, is_useful: bool
) -> list[Choice]:
    """Return the featured entry's lead over the other options of each choice. Among guesses, none is shown."""
    found: list[Choice] = []
    for kind, (names, scores, *tables) in effects.items():
        chosen = featured[kind] if featured[kind] in names else names[0]
        columns = (table[names.index(chosen)].tolist() for table in tables)
        options: list[Option] = [
            {
                "name": name,
                "score": score,
                "lead": lead,
                "interval": [0.0, 0.0] if name == chosen else [low, high],
                "shown": is_useful and not low <= 0 <= high,
            }
            for name, score, lead, low, high in zip(names, scores, *columns, strict=True)
        ]
        over = listed([CHOICE_TITLES[other] for other in effects if other != kind])
        measure = METRIC_TITLES[metric] + (f", averaged over the {over}" if over else "")
        others = [option for option in options if option["name"] != chosen]
        statement = _statement(kind, chosen, others, _stated(others, unbalanced), measure)
        found.append({"kind": kind, "chosen": chosen, "options": options, "statement": statement})
    return found
