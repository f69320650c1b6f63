"""The search by keypoints, within one set of images or between two: propose pairs, and check the likeliest first."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

import numpy as np

from twostage._runtime.arrays import Array, Ints, Mask
from twostage._runtime.machine import cores
from twostage._runtime.messages import log
from twostage._runtime.threads import one_opencv_thread, own_threads
from twostage.data.duplicates.likeness import Likeness, are_resized, likeness
from twostage.data.duplicates.sets import first_of_each, join
from twostage.data.duplicates.voting import KeypointIndex, Proposals

_PAIRS_AN_IMAGE = 3
_PAIRS_AN_IMAGE_ACROSS = 5
_PASSES = 4
_PAIRS_AT_ONCE = 64
_MOST_THREADS = 16
"""More would wait for the GIL, each with a batch in memory."""
_SECONDS_AN_IMAGE = 0.0006


@contextmanager
def _searching(voters: int) -> Iterator[Executor]:
    threads = min(cores(), _MOST_THREADS)
    if (seconds := voters * _SECONDS_AN_IMAGE / threads) > 5:
        log.info(f"Matching {voters:,} images by their pixels, which takes roughly {seconds:.0f} s.")
    with own_threads(threads) as pool, one_opencv_thread():
        yield pool


def _in_batches(pool: Executor, check: Callable[[slice], Array], count: int) -> Array:
    """Return the verdicts on so many pairs. The batches, and so their rounding, do not depend on the cores."""
    batches = (slice(start, start + _PAIRS_AT_ONCE) for start in range(0, count, _PAIRS_AT_ONCE))
    return np.concatenate([np.empty(0, bool), *pool.map(check, batches)])


def _checked(pool: Executor, voters: Array, others: Array, pairs: Proposals) -> Ints:
    """Return each pair's `Likeness`."""

    def check(batch: slice) -> Ints:
        rows, partners, mirrored, votes, _ = pairs.take(batch)
        return likeness(voters[rows], others[partners], mirrored, votes)

    return _in_batches(pool, check, len(pairs.rows))


def confirmed(ours: Array, rows: Ints, theirs: Array, partners: Ints) -> Mask:
    """Return which pairs with matching thumbnails are copies."""
    with _searching(len(rows)) as pool:
        return _in_batches(pool, lambda batch: are_resized(ours[rows[batch]], theirs[partners[batch]]), len(rows))


def _pair_numbers(left: Ints, right: Ints) -> Ints:
    return np.minimum(left, right) << 32 | np.maximum(left, right)


def search_within(appearances: Array, fresh: Mask, pictures: Ints, lookalikes: Ints) -> None:
    """Join, in place, the sets of the `fresh` rows with those of their copies and their look-alikes."""
    everyone = np.arange(len(pictures))
    voters, seen = np.flatnonzero(fresh & (pictures == everyone)), set[int]()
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
                chosen = np.flatnonzero((pairs.ranks == rank) & (left != right))
                chosen = chosen[[number not in seen for number in numbers[chosen].tolist()]]
                # One check for each two pictures, however many of their copies propose each other.
                chosen = chosen[first_of_each(_pair_numbers(left, right)[chosen])]
                found = _checked(pool, appearances, appearances, pairs.take(chosen))
                seen.update(numbers[chosen].tolist())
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
            for pair, found in zip(chosen, _checked(pool, voters, others, pairs.take(chosen)), strict=True):
                if found > best[our_rows[pair]]:
                    match[our_rows[pair]], best[our_rows[pair]] = their_rows[pair], found
    return match, best == Likeness.PICTURE
