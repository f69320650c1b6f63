"""Which images must stay on one side of a split, and which are shared by two sets."""

from functools import partial

import numpy as np

from twostage._runtime.arrays import Ints, Mask, Strings
from twostage.data.duplicates.copies import find_copies
from twostage.data.identifiers import firsts, id_links, named_copies, shared_ids
from twostage.data.records import EarlierSearch, Fingerprints, Links


def link(fingerprints: Fingerprints, earlier: EarlierSearch | None = None) -> Links:
    """Return which rows are copies, which look alike and which share a group.

    Images that were searched `earlier` are not compared with each other again.
    """
    everyone = np.arange(len(fingerprints.ids))
    known = (
        _carried_over(fingerprints.hashes, earlier.hashes, earlier.links.pictures)
        if earlier
        else np.full(len(everyone), -1)
    )
    pictures, rows = firsts(fingerprints.hashes), np.flatnonzero(known >= 0)
    find_copies(fingerprints.thumbnails, known < 0, partial(_join, pictures))
    _, first, which = np.unique(known[rows], return_index=True, return_inverse=True)
    _join(pictures, rows, rows[first[which]])
    lookalikes = pictures.copy()
    groups = lookalikes.copy()
    for pairs in ((everyone, named_copies(fingerprints)), *id_links(fingerprints)):
        _join(groups, *pairs)
    return Links(*(np.unique(roots, return_inverse=True)[1] for roots in (pictures, groups, lookalikes)))


def matches(ours: Fingerprints, other: Fingerprints) -> tuple[Ints, Mask]:
    """Return for each row a row of the other set that shows its picture or its lesion, or -1, and if it is a copy."""
    position = dict(zip(other.hashes, range(len(other.ids)), strict=True)) | {"": -1}
    found = np.array([position.get(digest, -1) for digest in ours.hashes], np.int64)
    rows, views = np.flatnonzero(found < 0), min(ours.thumbnails.shape[1], other.thumbnails.shape[1])
    if len(rows) and views:
        counts = len(other.ids), len(rows)
        pictures = np.arange(sum(counts))
        thumbnails = np.concatenate([other.thumbnails[:, :views], ours.thumbnails[rows, :views]])
        # Every pair across the two sets has a row in the smaller set, so only that one's pairs are searched.
        fresh = np.repeat([counts[0] <= counts[1], counts[0] > counts[1]], counts)
        find_copies(thumbnails, fresh, partial(_join, pictures))
        found[rows] = np.where(pictures[counts[0] :] < counts[0], pictures[counts[0] :], -1)
    return found, found >= 0


def overlap(ours: Fingerprints, other: Fingerprints) -> Strings:
    """Return for each row "", or the first of "picture", "id", "lesion", "patient" and "group" that `other` shares."""
    found, is_copy = matches(ours, other)
    shared = shared_ids(ours, other)
    shared[(found >= 0) & (shared == "")] = "lesion"
    shared[is_copy] = "picture"
    return shared


def _carried_over(hashes: Strings, old_hashes: Strings, old_pictures: Ints) -> Ints:
    """Return each row's old picture, or -1 where it is new or its picture has lost what may have held it together."""
    present = set(hashes)
    broken = np.isin(old_pictures, old_pictures[[digest not in present for digest in old_hashes]])
    whole = dict(zip(old_hashes[~broken], old_pictures[~broken].tolist(), strict=True))
    return np.array([whole.get(digest, -1) for digest in hashes], np.int64)


def _join(roots: Ints, left: Ints, right: Ints) -> None:
    """Merge the sets of each pair of rows, in place. `roots` holds the first row of each row's set."""
    while (apart := roots[left] != roots[right]).any():
        left, right = roots[left[apart]], roots[right[apart]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := roots[roots], roots):
            roots[:] = above
