"""Which images must stay on one side of a split, and which are shared by two sets."""

from collections.abc import Callable, Iterable

import numpy as np

from twostage.arrays import Ints, Pixels, Strings
from twostage.data.copies import find_copies
from twostage.data.names import group_key, image_key
from twostage.data.records import Roster


def link(roster: Roster) -> tuple[Ints, Ints]:
    """Return each row's picture and group, numbered in order of first appearance.

    Copies share a picture. Rows joined by any chain of pictures, patients, lesions and links share a group.
    """
    pictures = _pictures(roster.hashes, roster.thumbnails)
    groups = pictures.copy()
    for values in (roster.patients, roster.lesions, roster.links):
        _join(groups, np.arange(len(groups)), _firsts(_keys(values, group_key)))
    return np.unique(pictures, return_inverse=True)[1], np.unique(groups, return_inverse=True)[1]


def overlap(roster: Roster, other: Roster) -> Strings:
    """Return for each row "", or the first of "picture", "id", "lesion", "patient" and "group" that `other` shares."""
    count = len(roster.ids)
    views = min(roster.thumbnails.shape[1], other.thumbnails.shape[1])
    pictures = _pictures(
        np.concatenate([roster.hashes, other.hashes]),
        np.concatenate([roster.thumbnails[:, :views], other.thumbnails[:, :views]]),
    )
    shared = np.full(count, "", dtype=object)
    shared[np.isin(pictures[:count], pictures[count:])] = "picture"
    for name, key, ours, theirs in (
        ("id", image_key, roster.ids, other.ids),
        ("lesion", group_key, roster.lesions, other.lesions),
        ("patient", group_key, roster.patients, other.patients),
        ("group", group_key, roster.links, other.links),
    ):
        known = set(_keys(theirs, key)) - {""}
        shared[np.fromiter(map(known.__contains__, _keys(ours, key)), bool) & (shared == "")] = name
    return shared


def _keys(values: Strings, key: Callable[[str], str]) -> Iterable[str]:
    return map({value: key(value) for value in set(values)}.__getitem__, values)


def _firsts(keys: Iterable[str]) -> Ints:
    """Return for each row the first row with its key, or itself where the key is blank."""
    first: dict[str, int] = {}
    return np.fromiter((first.setdefault(key, row) if key else row for row, key in enumerate(keys)), np.int64)


def _pictures(hashes: Strings, thumbnails: Pixels) -> Ints:
    """Return for each row the first row that shows its picture."""
    roots = _firsts(hashes)
    for left, right in find_copies(thumbnails):
        _join(roots, left, right)
    return roots


def _join(roots: Ints, left: Ints, right: Ints) -> None:
    """Merge the sets of each pair of rows, in place. `roots` holds the first row of each row's set."""
    while (apart := roots[left] != roots[right]).any():
        left, right = roots[left[apart]], roots[right[apart]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := roots[roots], roots):
            roots[:] = above
