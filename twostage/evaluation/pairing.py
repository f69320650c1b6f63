"""Finding each image in several caches, whatever its place, name or file there."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from twostage._runtime.arrays import Ints
from twostage._runtime.messages import log
from twostage.data.groups import matches
from twostage.data.matching import bare_name
from twostage.formats.cache import Cache
from twostage.formats.embedder import IMPORTED

_MADE_UP_ID = re.compile(r"[0-9a-f]{8}-\d+")

Keys = Callable[[Cache, Ints], Iterable[Hashable]]
"""Gives what some rows of a cache are paired by."""


def is_imported(cache: Cache) -> bool:
    return cache.embedder.backbone == IMPORTED


def _ids(cache: Cache, rows: Ints) -> Iterable[Hashable]:
    return cache.dataset.ids[rows].tolist()


def _bare_names(cache: Cache, rows: Ints) -> Iterable[Hashable]:
    """Return the names without folders and extensions. One that repeats says nothing, so it equals no other key."""
    names = list(map(bare_name, cache.dataset.ids))
    counts = Counter(names)
    return [names[row] if counts[names[row]] == 1 else object() for row in rows]


def _labels(cache: Cache, rows: Ints) -> Iterable[Hashable]:
    names = [*(name.casefold() for name in cache.dataset.classes), ""]
    return [names[label] for label in cache.dataset.labels[rows].tolist()]


def _hashes(cache: Cache, rows: Ints) -> Iterable[Hashable]:
    return cache.fingerprints.hashes[rows].tolist()


def _places(cache: Cache, rows: Ints) -> Iterable[Hashable]:
    return rows.tolist()


def _numbered(keys: Iterable[Hashable]) -> Iterator[Hashable]:
    """Yield each key with the number of times that it has come, so that equal keys are paired in order."""
    times: dict[Hashable, int] = {}
    for key in keys:
        times[key] = times.get(key, 0) + 1
        yield key, times[key]


def _are_in_step(ours: Cache, other: Cache) -> bool:
    """Tell whether one cache was imported without ids, and the two have the same labels in the same order."""
    lacks_ids = any(is_imported(one) and all(map(_MADE_UP_ID.fullmatch, one.dataset.ids)) for one in (ours, other))
    labels = (_labels(one, np.arange(len(one.dataset))) for one in (ours, other))
    return lacks_ids and next(labels) == next(labels)


def _partners(ours: Cache, rows: Ints, other: Cache, others: Ints) -> Ints:
    """Return for each of our `rows` the one among `others` that is the same image, or -1. None is used twice."""
    found = np.full(len(ours.dataset), -1)

    def waiting() -> tuple[Ints, Ints]:
        return rows[found[rows] < 0], others[~np.isin(others, found)]

    def pair(*kinds: Keys) -> None:
        left, right = waiting()
        if len(left) and len(right):
            own, theirs = (
                _numbered(zip(*(keys(*side) for keys in kinds), strict=True)) for side in ((ours, left), (other, right))
            )
            position = dict(zip(theirs, right.tolist(), strict=True))
            found[left] = [position.get(key, -1) for key in own]

    def pair_copies(same: Keys) -> None:
        for hint in (_ids, _bare_names, _labels):
            pair(same, hint)
        pair(same)

    if is_imported(ours) or is_imported(other):
        pair(_ids)
        pair(_bare_names)
        if (found < 0).all() and len(rows) == len(ours.dataset) and _are_in_step(ours, other):
            log.warning(f"{other.path} and {ours.path} share no ids but have the same labels, so rows pair in order.")
            pair(_places)
    pair_copies(_hashes)
    left, right = waiting()
    if len(left) and len(right) and not (is_imported(ours) or is_imported(other)):
        # Two downloads of one set may differ in size or format. Equal names alone would prove nothing.
        shown, is_copy = matches(ours.fingerprints.take(left), other.fingerprints.take(right))
        pictures = np.full(len(ours.dataset), -1)
        pictures[left[is_copy]] = other.links.pictures[right[shown[is_copy]]]
        pair_copies(lambda cache, own: (pictures if cache is ours else other.links.pictures)[own].tolist())
    return found[rows]


def number_images(caches: Sequence[Cache]) -> list[Ints]:
    """Return for each cache its rows' images, numbered in order of first appearance. So the first cache's count up."""
    numbered: list[Ints] = []
    count = 0
    for cache in caches:
        images = np.full(len(cache.dataset), -1)
        for earlier, theirs in zip(caches, numbered, strict=False):
            rows = np.flatnonzero(images < 0)
            found = _partners(cache, rows, earlier, np.flatnonzero(~np.isin(theirs, images)))
            images[rows[found >= 0]] = theirs[found[found >= 0]]
        new = np.flatnonzero(images < 0)
        images[new] = count + np.arange(len(new))
        numbered.append(images)
        count += len(new)
    return numbered
