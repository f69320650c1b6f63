"""Which images must stay on one side of a split, and which are shared by two sets."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from twostage._runtime.arrays import Ints, Mask, Pixels, Strings
from twostage.data.duplicates.copies import find_copies
from twostage.data.names import group_key, image_key
from twostage.data.records import EarlierSearch, Fingerprints


def link(fingerprints: Fingerprints, earlier: EarlierSearch | None = None) -> tuple[Ints, Ints]:
    """Return each row's picture and group, numbered in order of first appearance.

    Copies share a picture. Rows joined by any chain of pictures, patients, lesions and links share a group.
    Images that were searched `earlier` are not compared with each other again.
    """
    known = _carried_over(fingerprints.hashes, *earlier) if earlier else np.full(len(fingerprints.ids), -1)
    pictures, rows = _pictures(fingerprints.hashes, fingerprints.thumbnails, known < 0), np.flatnonzero(known >= 0)
    _, first, which = np.unique(known[rows], return_index=True, return_inverse=True)
    _join(pictures, rows, rows[first[which]])
    groups = pictures.copy()
    for values in (fingerprints.patients, fingerprints.lesions, fingerprints.links):
        _join(groups, np.arange(len(groups)), _firsts(_keys(values, group_key)))
    return np.unique(pictures, return_inverse=True)[1], np.unique(groups, return_inverse=True)[1]


def overlap(fingerprints: Fingerprints, other: Fingerprints) -> Strings:
    """Return for each row "", or the first of "picture", "id", "lesion", "patient" and "group" that `other` shares."""
    shared = np.where(_shares_picture(fingerprints, other), "picture", "").astype(object)
    for name, key, ours, theirs in (
        ("id", image_key, fingerprints.ids, other.ids),
        ("lesion", group_key, fingerprints.lesions, other.lesions),
        ("patient", group_key, fingerprints.patients, other.patients),
        ("group", group_key, fingerprints.links, other.links),
    ):
        known = set(_keys(theirs, key)) - {""}
        shared[np.fromiter(map(known.__contains__, _keys(ours, key)), bool) & (shared == "")] = name
    return shared


def _shares_picture(ours: Fingerprints, other: Fingerprints) -> Mask:
    """Return which of our rows have a copy in the other set. Only those without the same bytes there are searched."""
    shares = np.fromiter(map((set(other.hashes) - {""}).__contains__, ours.hashes), bool, len(ours.hashes))
    rows, views = np.flatnonzero(~shares), min(ours.thumbnails.shape[1], other.thumbnails.shape[1])
    if len(rows) and views:
        counts = len(rows), len(other.ids)
        pictures = np.arange(sum(counts))
        thumbnails = np.concatenate([ours.thumbnails[rows, :views], other.thumbnails[:, :views]])
        # Every pair across the two sets has a row in the smaller set, so only that one's pairs are searched.
        find_copies(
            thumbnails, np.repeat([counts[0] <= counts[1], counts[0] > counts[1]], counts), partial(_join, pictures)
        )
        shares[rows] = np.isin(pictures[: len(rows)], pictures[len(rows) :])
    return shares


def _keys(values: Strings, key: Callable[[str], str]) -> Iterable[str]:
    return map({value: key(value) for value in set(values)}.__getitem__, values)


def _firsts(keys: Iterable[str]) -> Ints:
    """Return for each row the first row with its key, or itself where the key is blank."""
    first: dict[str, int] = {}
    return np.fromiter((first.setdefault(key, row) if key else row for row, key in enumerate(keys)), np.int64)


def _carried_over(hashes: Strings, old_hashes: Strings, old_pictures: Ints) -> Ints:
    """Return each row's old picture, or -1 where it is new or its picture has lost what may have held it together."""
    present = set(hashes)
    broken = np.isin(old_pictures, old_pictures[[digest not in present for digest in old_hashes]])
    whole = dict(zip(old_hashes[~broken], old_pictures[~broken].tolist(), strict=True))
    return np.array([whole.get(digest, -1) for digest in hashes], np.int64)


def _pictures(hashes: Strings, thumbnails: Pixels, fresh: Mask) -> Ints:
    """Return for each row the first row with its bytes or, by way of fresh rows, with its picture."""
    roots = _firsts(hashes)
    find_copies(thumbnails, fresh, partial(_join, roots))
    return roots


def _join(roots: Ints, left: Ints, right: Ints) -> None:
    """Merge the sets of each pair of rows, in place. `roots` holds the first row of each row's set."""
    while (apart := roots[left] != roots[right]).any():
        left, right = roots[left[apart]], roots[right[apart]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := roots[roots], roots):
            roots[:] = above
