"""What tables, figures and sentences show where there are too many classes to read."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from twostage.report.mistakes import gravity

MOST_CLASSES = 60
"""Up to this many, every table, figure and sentence holds them all."""
_SHOWN, _MOST_CANCERS = 20, 8


class Shown(NamedTuple):
    """The classes that are shown, in their usual order."""

    names: list[str]
    note: str
    """What a caption must add, or a blank where none is left out."""


class Confusion(NamedTuple):
    """One kind of mistake."""

    true: str
    called: str
    images: float
    share: float
    """Of the true class."""


def shown_classes(counts: Mapping[str, int]) -> Shown:
    """Return every class or, of many, the cancers and then the rarest and the commonest in turn. No score has a say."""
    if len(counts) <= MOST_CLASSES:
        return Shown(list(counts), "")
    rising = sorted(filter(counts.get, counts), key=counts.__getitem__)
    cancers = sorted((name for name in rising if gravity(name, None)), key=lambda name: -gravity(name, None))
    wanted = dict.fromkeys(chain(cancers[:_MOST_CANCERS], *zip(rising, reversed(rising), strict=True)))
    chosen = set(list(wanted)[:_SHOWN])
    which = f"{'cancers, ' * bool(cancers)}the rarest and the commonest"
    note = f" Of {len(counts):,} classes, {len(chosen)} are shown: {which}. results.json has all."
    return Shown([name for name in counts if name in chosen], note)


def class_counts(counts: Mapping[str, int]) -> str:
    """Return `mel 40, nv 120` or, for many classes, how large they are."""
    if len(counts) <= MOST_CLASSES:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items())
    least, most = min(counts.values()), max(counts.values())
    sizes = f"{least:,} to {most:,}" if most > least else f"{least:,}"
    return f"{sizes} in each of {len(counts):,} classes"


def commonest_confusions(matrix: Sequence[Sequence[float]], classes: Sequence[str], most: int) -> list[Confusion]:
    """Return the largest cells off the diagonal. Of equal ones, those that are more of their class come first."""
    exact = np.array(matrix, float)
    sizes = exact.sum(axis=1)
    np.fill_diagonal(exact, 0)
    true, called = np.nonzero(exact)
    images = exact[true, called]
    shares = images / sizes[true]
    return [
        Confusion(classes[true[at]], classes[called[at]], float(images[at]), float(shares[at]))
        for at in np.lexsort((-shares, -images))[:most]
    ]
