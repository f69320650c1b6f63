"""Which images must stay on one side of a split, and which are shared by two sets."""

from functools import partial

import numpy as np

from twostage._runtime.arrays import Ints, Mask, Strings
from twostage.data.duplicates.sets import first_rows, join
from twostage.data.duplicates.thumbnails import find_copies
from twostage.data.identifiers import firsts, id_links, name_links, shared_ids
from twostage.data.records import EarlierSearch, Fingerprints, Links


def link(fingerprints: Fingerprints, earlier: EarlierSearch | None = None) -> Links:
    """Return which rows are copies, which look alike and which share a group.

    Images that were searched `earlier` are not compared with each other again.
    """
    everyone, (named, doubtful) = np.arange(len(fingerprints.ids)), name_links(fingerprints)
    pictures, lookalikes = _from_pixels(fingerprints, earlier)
    # A name that gives an image's source settles what the pixels left open.
    join(pictures, everyone, first_rows(named * len(everyone) + lookalikes))
    groups = lookalikes.copy()
    for pairs in ((everyone, named), doubtful, *id_links(fingerprints)):
        join(groups, *pairs)
    return Links(*(np.unique(roots, return_inverse=True)[1] for roots in (pictures, groups, lookalikes)))


def _from_pixels(fingerprints: Fingerprints, earlier: EarlierSearch | None) -> tuple[Ints, Ints]:
    """Return for each row the first of its copies, and the first of its look-alikes."""
    pictures, fresh = firsts(fingerprints.hashes), np.ones(len(fingerprints.ids), bool)
    lookalikes = pictures.copy()
    if earlier:
        old = _earlier_rows(fingerprints.hashes, earlier)
        fresh, rows = old < 0, np.flatnonzero(old >= 0)
        for sets, numbers in (pictures, earlier.links.pictures), (lookalikes, earlier.links.lookalikes):
            join(sets, rows, rows[first_rows(numbers[old[rows]])])
    everyone, resized = np.arange(len(pictures)), pictures.copy()
    find_copies(fingerprints.thumbnails, fresh, partial(join, resized))
    if fingerprints.signatures is None or not fresh.any():
        pictures = resized
    else:
        from twostage.data.duplicates.search import confirmed, search_within

        appearances = fingerprints.signatures["appearance"]
        rows = np.flatnonzero((pictures == everyone) & (resized != everyone))
        rows = rows[confirmed(appearances, rows, appearances, resized[rows])]
        join(pictures, rows, resized[rows])
        search_within(appearances, fresh, pictures, lookalikes)
    join(lookalikes, everyone, pictures)
    return pictures, lookalikes


def _earlier_rows(hashes: Strings, earlier: EarlierSearch) -> Ints:
    """Return each row's old row, or -1 where it is new or its set has lost an image that may have held it together."""
    present, sets = set(hashes), earlier.links.lookalikes
    whole = np.flatnonzero(~np.isin(sets, sets[[digest not in present for digest in earlier.hashes]]))
    row_of = dict(zip(earlier.hashes[whole], whole.tolist(), strict=True))
    return np.array([row_of.get(digest, -1) for digest in hashes], np.int64)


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
        find_copies(thumbnails, fresh, partial(join, pictures))
        found[rows] = np.where(pictures[counts[0] :] < counts[0], pictures[counts[0] :], -1)
    if not (len(rows) and len(other.ids)) or ours.signatures is None or other.signatures is None:
        return found, found >= 0
    from twostage.data.duplicates.search import confirmed, search_between

    own, theirs, resized = ours.signatures["appearance"], other.signatures["appearance"], rows[found[rows] >= 0]
    found[resized[~confirmed(own, resized, theirs, found[resized])]] = -1
    is_copy, rows = found >= 0, np.flatnonzero(found < 0)
    if len(rows):
        found[rows], is_copy[rows] = search_between(own, rows, theirs)
    return found, is_copy


def overlap(ours: Fingerprints, other: Fingerprints) -> Strings:
    """Return for each row "", or the first of "picture", "id", "lesion", "patient" and "group" that `other` shares."""
    found, is_copy = matches(ours, other)
    have_pixels = ours.thumbnails.shape[1] and other.thumbnails.shape[1]
    shared = shared_ids(ours, other, found >= 0 if have_pixels else None)
    shared[(found >= 0) & (shared != "id")] = "lesion"
    shared[is_copy] = "picture"
    return shared
