"""The search by keypoints, within one set of images or between two: propose pairs, and check the likeliest first."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

from twostage._runtime.arrays import Array, Ints, Mask
from twostage._runtime.machine import cores
from twostage._runtime.messages import log
from twostage._runtime.threads import one_opencv_thread
from twostage._runtime.workers import Pool
from twostage.data.duplicates.likeness import Likeness, is_resized, likeness
from twostage.data.duplicates.sets import first_rows, join
from twostage.data.duplicates.voting import KeypointIndex, Proposals

_PAIRS_AN_IMAGE = 3
_PAIRS_AN_IMAGE_ACROSS = 5
_PASSES = 4
_SECONDS_AN_IMAGE = 0.0008


@contextmanager
def _searching(voters: int) -> Iterator[Pool]:
    if (seconds := voters * _SECONDS_AN_IMAGE) > 5:
        log.info(f"Matching {voters:,} images by their pixels, which takes roughly {seconds:.0f} s.")
    with threadpool_limits(1, "blas"), one_opencv_thread():
        yield Pool(cores() if voters > 500 else 1)


def _checked(voters: Array, others: Array, pairs: Proposals) -> Ints:
    """Return each pair's `Likeness`. A check is many small steps that hold the GIL, so threads would gain nothing."""
    columns = zip(pairs.rows, pairs.others, pairs.mirrored, pairs.votes, strict=True)
    return np.array([likeness(voters[row], others[other], *turn) for row, other, *turn in columns], int)


def confirmed(ours: Array, rows: Ints, theirs: Array, partners: Ints) -> Mask:
    """Return which pairs with matching thumbnails are copies."""
    with _searching(len(rows)):
        return np.array([is_resized(ours[a], theirs[b]) for a, b in zip(rows, partners, strict=True)], bool)


def _pair_numbers(left: Ints, right: Ints) -> Ints:
    return np.minimum(left, right) << 32 | np.maximum(left, right)


def search_within(appearances: Array, fresh: Mask, pictures: Ints, lookalikes: Ints) -> None:
    """Join, in place, the sets of the `fresh` rows with those of their copies and their look-alikes."""
    everyone = np.arange(len(pictures))
    voters, seen = np.flatnonzero(fresh & (pictures == everyone)), np.empty(0, np.int64)
    if not len(voters) or not pictures.any():
        return
    with _searching(len(voters)) as pool:
        index = KeypointIndex(appearances, len(voters), pool)
        for _ in range(_PASSES):
            before = np.bincount(pictures, minlength=len(pictures))
            pairs = index.propose(appearances, voters, pictures[voters], pictures, _PAIRS_AN_IMAGE)
            numbers = _pair_numbers(pairs.rows, pairs.others) * 2 + pairs.mirrored
            for rank in range(_PAIRS_AN_IMAGE):
                left, right = pictures[pairs.rows], pictures[pairs.others]
                chosen = np.flatnonzero((pairs.ranks == rank) & (left != right) & ~np.isin(numbers, seen))
                # One check for each two pictures, however many of their copies propose each other.
                chosen = chosen[np.unique(first_rows(_pair_numbers(left, right)[chosen]))]
                found = _checked(appearances, appearances, pairs.take(chosen))
                seen = np.append(seen, numbers[chosen])
                for sets, least in (pictures, Likeness.PICTURE), (lookalikes, Likeness.LESION):
                    join(sets, pairs.rows[chosen[found >= least]], pairs.others[chosen[found >= least]])
            # Many copies take all of each other's votes. So each picture that has grown votes again, for the others.
            voters = np.flatnonzero(np.bincount(pictures, minlength=len(pictures)) > np.maximum(before, 2))
            if not len(voters):
                break


def search_between(ours: Array, rows: Ints, theirs: Array) -> tuple[Ints, Mask]:
    """Return for each of our `rows` one of theirs that shows its lesion, or -1, and whether it is a copy.

    The smaller side votes. So of many copies on our side only some may be found, and their group holds the rest.
    """
    we_vote = len(rows) <= len(theirs)
    ours = ours if len(rows) == len(ours) else ours[rows]
    voters, others = (ours, theirs) if we_vote else (theirs, ours)
    match, best = np.full(len(ours), -1), np.zeros(len(ours), int)
    with _searching(len(voters)) as pool:
        index, everyone = KeypointIndex(others, len(voters), pool), np.arange(len(voters))
        pairs = index.propose(voters, everyone, everyone + 1, np.zeros(len(others), int), _PAIRS_AN_IMAGE_ACROSS)
        our_rows, their_rows = (pairs.rows, pairs.others) if we_vote else (pairs.others, pairs.rows)
        for rank in range(_PAIRS_AN_IMAGE_ACROSS):
            chosen = np.flatnonzero((pairs.ranks == rank) & (best[our_rows] < Likeness.PICTURE))
            for pair, found in zip(chosen, _checked(voters, others, pairs.take(chosen)), strict=True):
                if found > best[our_rows[pair]]:
                    match[our_rows[pair]], best[our_rows[pair]] = their_rows[pair], found
    return match, best == Likeness.PICTURE
