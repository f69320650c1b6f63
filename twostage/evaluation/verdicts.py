"""Ranking techniques, and saying in plain words how sure the ranking is."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from twostage.arrays import Floats
from twostage.errors import TwostageError
from twostage.evaluation.intervals import simultaneous
from twostage.results import METRIC_TITLES


class Verdict(NamedTuple):
    ranking: list[str]
    tied: list[str]
    """Those that cannot be told from the best, which is not listed."""
    beats: dict[str, list[str]]
    """For each baseline that ran, the techniques that are surely better."""
    differences: dict[str, dict[str, Any]]
    sentences: list[str]


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def judge(draws: Mapping[str, Floats], metric: str, baselines: Sequence[str]) -> Verdict:
    """Return the verdict from each technique's metric on the same sample and resamples."""
    title, sign = METRIC_TITLES[metric], -1 if metric == "ece" else 1
    if not all(np.isfinite(values[0]) for values in draws.values()):
        raise TwostageError(f"{title} is not defined here, as no fold holds two classes. Choose another --rank-by.")
    names = sorted(draws, key=lambda name: -sign * draws[name][0])
    table = np.array([draws[name] for name in names])

    # The best is picked from the data, so ties need intervals that hold for every pair, not just for its own.
    all_pairs = simultaneous(table, list(combinations(range(len(names)), 2)))
    tied = [name for i, name in enumerate(names[1:]) if abs(all_pairs.values[i]) <= all_pairs.margins[i] + 1e-12]

    present = [name for name in baselines if name in draws]
    pairs = [(name, baseline) for baseline in present for name in names if name != baseline]
    against = simultaneous(table, [(names.index(name), names.index(baseline)) for name, baseline in pairs])
    beats: dict[str, list[str]] = {baseline: [] for baseline in present}
    differences: dict[str, dict[str, Any]] = {name: {} for name in names}
    for (name, baseline), value, margin in zip(pairs, against.values.tolist(), against.margins.tolist(), strict=True):
        differences[name][baseline] = {"difference": value, "interval": [value - margin, value + margin]}
        if sign * value > margin + 1e-12:
            beats[baseline].append(name)

    best = names[0]
    sentences = [f"Best: {best}, with a validation {title} of {draws[best][0]:.3f}."]
    if tied:
        sentences.append(f"These data cannot tell it from {_listed(tied)}.")
    elif len(names) > 1:
        sentences.append("It is ahead of every other by more than chance explains.")
    for baseline, winners in beats.items() if len(names) > 1 else ():
        if best in winners:
            gain = differences[best][baseline]
            low, high = gain["interval"]
            others = [name for name in winners if name != best]
            also = f"; so {'does' if len(others) == 1 else 'do'} {_listed(others)}" if others else ""
            sentences.append(f"It beats `{baseline}` by {gain['difference']:+.3f} ({low:+.3f} to {high:+.3f}){also}.")
        elif winners:
            sentences.append(f"It is not shown to beat `{baseline}`, though {_listed(winners)} can be.")
        else:
            sentences.append(f"Nothing is shown to beat `{baseline}`.")
    return Verdict(names, tied, beats, differences, sentences)
