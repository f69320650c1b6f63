"""Ranking techniques, and saying in plain words how sure the ranking is."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats
from twostage._runtime.messages import listed
from twostage.errors import TwostageError
from twostage.evaluation.intervals import simultaneous
from twostage.formats.schema import METRIC_TITLES, Difference

_SIDES = np.array([-1, 1])


class Verdict(NamedTuple):
    ranking: list[str]
    tied: list[str]
    """Those that cannot be told from the best, which is not listed."""
    beats: dict[str, list[str]]
    """For each baseline that ran, the techniques that are surely better."""
    differences: dict[str, dict[str, Difference]]
    sentences: list[str]


def judge(draws: Mapping[str, Floats], metric: str, baselines: Sequence[str], freedom: float) -> Verdict:
    """Return the verdict from each technique's metric on the same sample and resamples."""
    title, sign = METRIC_TITLES[metric], -1 if metric == "ece" else 1
    if not all(np.isfinite(values[0]) for values in draws.values()):
        raise TwostageError(f"{title} is not defined here, as no fold holds two classes. Choose another --rank-by.")
    names = sorted(draws, key=lambda name: -sign * draws[name][0])
    table = np.array([draws[name] for name in names])

    # Ties and wins use the same intervals, so that they never contradict each other.
    gaps, margins = table[:, :1] - table[:, 0], simultaneous(table, freedom)
    is_ahead = sign * gaps > margins + 1e-12
    tied = [name for at, name in enumerate(names) if at and not is_ahead[0, at]]
    present = {baseline: names.index(baseline) for baseline in baselines if baseline in draws}
    beats = {baseline: [names[i] for i in np.flatnonzero(is_ahead[:, at])] for baseline, at in present.items()}
    differences: dict[str, dict[str, Difference]] = {
        name: {
            baseline: {"difference": gaps[i, at].item(), "interval": (gaps[i, at] + margins[i, at] * _SIDES).tolist()}
            for baseline, at in present.items()
            if at != i
        }
        for i, name in enumerate(names)
    }

    best = names[0]
    sentences = [f"Best: {best}, with a validation {title} of {draws[best][0]:.3f}."]
    if tied:
        sentences.append(f"These data cannot tell it from {listed(tied)}.")
    elif len(names) > 1:
        sentences.append("It is ahead of every other by more than chance explains.")
    for baseline, winners in beats.items() if len(names) > 1 else ():
        if best in winners:
            gain = differences[best][baseline]
            low, high = gain["interval"]
            others = [name for name in winners if name != best]
            also = f"; so {'does' if len(others) == 1 else 'do'} {listed(others)}" if others else ""
            sentences.append(f"It beats `{baseline}` by {gain['difference']:+.3f} ({low:+.3f} to {high:+.3f}){also}.")
        elif winners:
            verb = "is" if len(winners) == 1 else "are"
            sentences.append(f"It is not shown to beat `{baseline}`, though {listed(winners)} {verb}.")
        else:
            sentences.append(f"Nothing is shown to beat `{baseline}`.")
    return Verdict(names, tied, beats, differences, sentences)
