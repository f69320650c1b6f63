"""Laying one image on another by their keypoints, for a batch of pairs at once."""

import cv2
import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask
from twostage.data.duplicates.keypoints import MIRROR, SKETCH, unit

_MIN_MATCHES = 4
_AROUND = np.array([[6, 0, 0], [-6, 0, 0], [0, 6, 0], [0, -6, 0]])


def alignments(ones: Array, others: Array, mirrored: Mask, angles: Floats) -> tuple[Ints, Floats]:
    """Return the pairs whose keypoints agree on an affine map from one sketch to the other, and those maps."""
    partners, matched = _mutual_matches(ones, others, mirrored, angles)
    flips = np.where(mirrored[:, None], np.array([1, -1], np.float32), 1)[:, None]
    here = ones["points"] * flips
    there = others["points"].astype(np.float32)[np.arange(len(others))[:, None], partners]
    maps, agree = _rigid_maps(here, there, matched)
    pairs = np.flatnonzero(agree.sum(axis=1) >= _MIN_MATCHES)
    maps, holds = _stretched(maps[pairs], here[pairs], there[pairs], matched[pairs], agree[pairs])
    pairs, maps = pairs[holds], maps[holds]

    ours, theirs = (side["size"][pairs, :, None] / SKETCH for side in (ones, others))
    linear = maps[..., :2] * flips[pairs]
    # Pixel centres lie half a pixel in, at either size.
    shift = (linear @ (ours / 2 - 0.5) + maps[..., 2:] + 0.5) / theirs - 0.5
    return pairs, np.concatenate([linear * ours.mT / theirs, shift], axis=2, dtype=np.float32)


def _mutual_matches(ones: Array, others: Array, mirrored: Mask, angles: Floats) -> tuple[Ints, Mask]:
    """Return each keypoint's nearest among those turned by about the pair's angle, and whether each is the other's."""
    theirs = unit(others["descriptors"])
    theirs[mirrored] *= MIRROR
    similarity = unit(ones["descriptors"]) @ theirs.mT
    expected = np.where(mirrored[:, None], -ones["angles"], ones["angles"]) + angles[:, None]
    similarity *= _directions(expected) @ _directions(others["angles"]).mT > 0.8
    best = similarity.argmax(axis=2)
    pairs, keypoints = np.arange(len(best))[:, None], np.arange(best.shape[1])
    is_mutual = similarity.argmax(axis=1)[pairs, best] == keypoints
    return best, is_mutual & (similarity[pairs, keypoints, best] > 0.6)


def _directions(angles: Array) -> Floats:
    angles = angles.astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def _rigid_maps(here: Floats, there: Floats, matched: Mask) -> tuple[Floats, Mask]:
    """Return the turn, zoom and shift that RANSAC finds for each pair, and the matches that agree with it."""
    maps, counts = np.zeros((len(here), 2, 3)), matched.sum(axis=1)
    here, there, inliers, ends = here[matched], there[matched], np.zeros((counts.sum(), 1), bool), counts.cumsum()
    for pair in np.flatnonzero(counts >= _MIN_MATCHES).tolist():
        own = slice(ends[pair] - counts[pair], ends[pair])
        found, agreeing = cv2.estimateAffinePartial2D(here[own], there[own], None, cv2.RANSAC, 5, 100, 0.99, 0)
        if found is not None:
            maps[pair], inliers[own] = found, agreeing
    agree = np.zeros_like(matched)
    agree[matched] = inliers[:, 0]
    return maps, agree


def _stretched(maps: Floats, here: Floats, there: Floats, matched: Mask, agree: Mask) -> tuple[Floats, Mask]:
    """Return the maps refitted to allow for stretching, and whether enough matches still agree with each."""
    points, holds = np.concatenate([here, np.ones((*matched.shape, 1))], axis=2), np.ones(len(maps), bool)
    for _ in range(2):
        known = points * agree[..., None]
        products = known.mT @ known
        # Four points around the matches' centre keep the rigid map where the matches lie on a line.
        around = products[:, 2:] / products[:, 2:, 2:] + _AROUND
        anchor = around.mT @ around
        maps = np.linalg.solve(products + anchor, known.mT @ there + anchor @ maps.mT).mT
        errors = points @ maps.mT - there
        near = matched & (errors[..., 0] ** 2 + errors[..., 1] ** 2 < 4**2)
        holds &= near.sum(axis=1) >= _MIN_MATCHES
        agree = np.where(holds[:, None], near, agree)
    return maps, holds
