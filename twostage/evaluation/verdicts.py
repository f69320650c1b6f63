"""Ranking candidates, choosing the one to use, and saying how sure the ranking is."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twostage._runtime.messages import listed
from twostage.errors import TwostageError
from twostage.evaluation.differences import differences, reach_of_picking
from twostage.evaluation.intervals import Estimates
from twostage.formats.schema import METRIC_TITLES, Choice, Difference

_MOST_NAMED = 4


class Verdict(NamedTuple):
    ranking: list[str]
    tied: list[str]
    """Those that cannot be told from the best, which is not listed."""
    beats: dict[str, list[str]]
    """For each baseline that ran, the candidates that are surely better."""
    differences: dict[str, dict[str, Difference]]
    intervals: dict[str, list[float]]
    """The ranking metric's intervals of the best and the tied, which allow for one of them being picked."""
    recommended: str | None

    def against(self, baselines: Sequence[str]) -> Verdict:
        """Return the verdict with only some of its baselines."""
        gaps = {name: {key: own[key] for key in baselines if key in own} for name, own in self.differences.items()}
        return self._replace(beats={key: self.beats[key] for key in baselines if key in self.beats}, differences=gaps)


def sign_of(metric: str) -> int:
    """Return 1 where a higher score is better, and -1 where a lower one is."""
    return -1 if metric == "ece" else 1


def chance_of(metric: str, classes: int) -> float | None:
    """Return what guessing scores, for the metrics where that does not depend on how one guesses."""
    return {"balanced_accuracy": 1 / classes, "macro_recall": 1 / classes, "auc": 0.5, "mcc": 0.0}.get(metric)


def _above_chance(scored: Mapping[str, Estimates], metric: str) -> list[str]:
    """Return the candidates that are surely better than guessing. AUC decides that for a metric that cannot."""
    everyone = list(scored.values())
    if (chance := chance_of(metric, len(everyone[0].scored))) is None:
        metric, chance = "auc", 0.5
    if not all(np.isfinite(own.overall[metric][0]) for own in everyone):
        return []
    reach = reach_of_picking(everyone, metric, 1)
    return [name for name, own in scored.items() if own.interval(metric, reach)[0] > chance]


def judge(scored: Mapping[str, Estimates], metric: str, baselines: Sequence[str]) -> Verdict:
    """Return the verdict on candidates that were scored on the same resamples. They are given simplest first."""
    sign = sign_of(metric)
    if not all(np.isfinite(own.overall[metric][0]) for own in scored.values()):
        title = METRIC_TITLES[metric]
        raise TwostageError(f"{title} is not defined here, as no fold holds two classes. Choose another --rank-by.")
    names = sorted(scored, key=lambda name: -sign * scored[name].overall[metric][0])

    # Ties and wins use the same intervals, so that they never contradict each other.
    gaps, lows, highs = differences([scored[name] for name in names], metric)
    is_ahead = lows > 0 if sign > 0 else highs < 0
    leaders = {name: scored[name] for at, name in enumerate(names) if not is_ahead[0, at]}
    reach = reach_of_picking(list(leaders.values()), metric, sign)
    intervals = {}
    for name, own in leaders.items():
        picked, plain = own.interval(metric, reach), own.interval(metric)
        intervals[name] = list(map(float, (picked[0], plain[1]) if sign > 0 else (plain[0], picked[1])))

    useful = _above_chance(leaders, metric)
    unbeaten = [name for name in scored if name in useful and not is_ahead[:, names.index(name)].any()]
    present = {baseline: names.index(baseline) for baseline in baselines if baseline in scored}
    return Verdict(
        ranking=names,
        tied=list(leaders)[1:],
        # Among guesses, one way of guessing beats no other.
        beats={name: [names[i] for i in np.flatnonzero(is_ahead[:, at]) if useful] for name, at in present.items()},
        differences={
            name: {
                baseline: {"difference": gaps[i, at].item(), "interval": [lows[i, at].item(), highs[i, at].item()]}
                for baseline, at in present.items()
                if at != i
            }
            for i, name in enumerate(names)
        },
        intervals=intervals,
        recommended=next(iter(unbeaten + useful), None),
    )


def _some(names: list[str], noun: str = "techniques") -> str:
    return listed(names) if len(names) <= _MOST_NAMED else f"{len(names)} other {noun}"


def verdict_sentences(verdict: Verdict, metric: str, value: float, choices: Sequence[Choice] = ()) -> list[str]:
    """Return in words the best candidate, whose score is `value`, its ties, and its wins or else the choices."""
    best = verdict.ranking[0]
    sentences = [f"Best: {best}, with a validation {METRIC_TITLES[metric]} of {value:.3f}."]
    if len(verdict.ranking) == 1:
        return sentences
    if verdict.tied:
        sentences.append(
            f"These data cannot tell it from {_some(verdict.tied, 'candidates' if choices else 'techniques')}."
        )
    elif verdict.recommended:
        sentences.append("It is ahead of every other by more than chance explains.")
    if choices:
        return [*sentences, *(choice["statement"] for choice in choices)]
    for baseline, winners in verdict.beats.items():
        if best in winners:
            gain = verdict.differences[best][baseline]
            low, high = gain["interval"]
            others = [name for name in winners if name != best]
            also = f"; so {'does' if len(others) == 1 else 'do'} {_some(others)}" if others else ""
            sentences.append(f"It beats `{baseline}` by {gain['difference']:+.3f} ({low:+.3f} to {high:+.3f}){also}.")
        elif winners:
            verb = "is" if len(winners) == 1 else "are"
            sentences.append(f"It is not shown to beat `{baseline}`, though {_some(winners)} {verb}.")
        elif baseline != best:
            sentences.append(f"Nothing is shown to beat `{baseline}`.")
    return sentences
