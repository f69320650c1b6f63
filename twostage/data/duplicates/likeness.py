"""Whether two images show one lesion: lay one on the other by their keypoints, and compare what then overlaps.

Keypoints alone cannot decide, since those of a ruler, of dust or of any round lesion's rim match too.
Each function takes a batch of pairs, as two arrays of appearances.
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask
from twostage.data.duplicates.agreement import Agreement, Overlays, zooms_of
from twostage.data.duplicates.alignment import alignments
from twostage.data.duplicates.keypoints import SKETCH

_MANY_VOTES = 12
"""A pair with this many gets a closer fit even where the first one shows nothing."""
_MAX_ZOOM = 3.3


class Likeness(IntEnum):
    """What two images have in common."""

    NONE = 0
    LESION = 1
    """Two photographs of one lesion, or a copy that was changed too much to tell."""
    PICTURE = 2


def likeness(ones: Array, others: Array, mirrored: Mask, votes: Array) -> Ints:
    """Return the `Likeness` of each pair, given how its keypoints voted (see `Proposals`)."""
    pairs, warps = alignments(ones, others, mirrored, np.angle(votes))
    persist = abs(votes) >= _MANY_VOTES
    return _compared(ones, others, pairs, warps, persist, lambda found, at: _judged(found, mirrored[at]))


def are_resized(ones: Array, others: Array) -> Mask:
    """Tell which pairs with matching thumbnails share their lesion, and not merely a frame or a ruler."""

    def judged(found: Agreement, pairs: Ints) -> Ints:
        # A smooth image has no texture to compare, and retouching changes the shapes a little.
        is_copy = (found.shape > 0.97) | ((found.shape > 0.88) & (_judged(found, np.False_) > Likeness.NONE))
        return np.where(is_copy, Likeness.PICTURE, Likeness.NONE)

    def are_copies(pairs: Ints, scales: Floats) -> Mask:
        scales = scales[pairs, :, None]
        warps = np.concatenate([scales * np.eye(2), (1 - scales) * (SKETCH - 1) / 2], axis=2, dtype=np.float32)
        return _compared(ones, others, pairs, warps, np.ones(len(ones), bool), judged) == Likeness.PICTURE

    # The thumbnails are of the whole images, and of their centre squares.
    ours, theirs = (side["size"].min(axis=1, keepdims=True) / side["size"] for side in (ones, others))
    whole = are_copies(np.arange(len(ones)), np.ones_like(ours))
    return whole | are_copies(np.flatnonzero(~whole & (ours != theirs).any(axis=1)), theirs / ours)


def _judged(found: Agreement, mirrored: Mask | np.bool_) -> Ints:
    """Return the `Likeness` that each agreement shows."""
    overlap, shape, texture, lesion_texture = found
    is_alike = (shape >= 0.75) & (texture * overlap**0.5 >= 0.22) & (lesion_texture >= 0.4)
    # Where only an overlay is shared, the lesion is the part that agrees least.
    is_alike &= (shape >= 0.88) | (lesion_texture >= texture)
    # No second photograph is a mirror image.
    is_copy = mirrored | ((shape > 0.98) & (texture > 0.7) & (overlap > 0.4))
    return np.select([~is_alike, is_copy], [Likeness.NONE, Likeness.PICTURE], Likeness.LESION)


def _compared(
    ones: Array, others: Array, pairs: Ints, warps: Floats, persist: Mask, judge: Callable[[Agreement, Ints], Ints]
) -> Ints:
    """Return the best `Likeness` of the `pairs` under their maps and under closer fits, and none for other pairs.

    A pair gets a closer fit unless it is a copy already, if its sketches agree at all or it is one to `persist` with.
    """
    found, zooms = np.zeros(len(ones), int), zooms_of(warps)
    plausible = (zooms > 1 / _MAX_ZOOM) & (zooms < _MAX_ZOOM)
    if not len(pairs := pairs[plausible]):
        return found
    overlays = Overlays.of(ones["sketch"][pairs], others["sketch"][pairs], warps[plausible])
    found[pairs] = judge(rough := overlays.agreement(), pairs)
    if (doubtful := (found[pairs] < Likeness.PICTURE) & ((rough.texture >= 0.05) | persist[pairs])).any():
        fitted, overlays = overlays.take(doubtful).refitted()
        pairs = pairs[doubtful][fitted]
        found[pairs] = np.maximum(found[pairs], judge(overlays.agreement(), pairs))
    return found
