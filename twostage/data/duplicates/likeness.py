"""Whether two images show one lesion: lay one on the other by their keypoints, and compare what then overlaps.

Keypoints alone cannot decide, since those of a ruler, of dust or of any round lesion's rim match too.
"""

import cmath
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

from twostage._runtime.arrays import Array, Floats
from twostage.data.duplicates.keypoints import MIRROR, SKETCH, unit

_MIN_MATCHES = 4
_MANY_VOTES = 12
"""A pair with this many gets a closer fit even where the first one shows nothing."""
_MAX_ZOOM = 3.3
_AROUND = np.array([[6, 0, 0], [-6, 0, 0], [0, 6, 0], [0, -6, 0]])
_CENTRE = np.outer(*[np.exp(-(np.linspace(-1.6, 1.6, SKETCH, dtype=np.float32) ** 2) / 2)] * 2)


class Likeness(IntEnum):
    """What two images have in common."""

    NONE = 0
    LESION = 1
    """Two photographs of one lesion, or a copy that was changed too much to tell."""
    PICTURE = 2


class _Agreement(NamedTuple):
    """Correlations between two aligned sketches."""

    overlap: float = 0
    """The share of the wider view that the other covers."""
    shape: float = 0
    """Of blotches and outlines."""
    texture: float = 0
    """Of fine detail along edges. Across its edge, every lesion is like every other."""
    lesion_texture: float = 0
    """The same in the darkest central quarter, where a faint overlay counts for least."""

    def likeness(self, mirrored: bool) -> Likeness:
        if self.shape < 0.75 or self.texture * self.overlap**0.5 < 0.22 or self.lesion_texture < 0.4:
            return Likeness.NONE
        # Where only an overlay is shared, the lesion is the part that agrees least.
        if self.shape < 0.88 and self.lesion_texture < self.texture:
            return Likeness.NONE
        # No second photograph is a mirror image.
        is_copy = mirrored or (self.shape > 0.98 and self.texture > 0.7 and self.overlap > 0.4)
        return Likeness.PICTURE if is_copy else Likeness.LESION


def likeness(one: Array, other: Array, mirrored: bool, votes: complex) -> Likeness:
    """Return what two appearances have in common, given how their keypoints voted (see `Proposals`)."""
    warp = _alignment(one, other, mirrored, cmath.phase(votes))
    if warp is None:
        return Likeness.NONE
    found = Likeness.NONE
    for agreement in _agreements(one, other, warp, persist=abs(votes) >= _MANY_VOTES):
        if (found := max(found, agreement.likeness(mirrored))) == Likeness.PICTURE:
            break
    return found


def is_resized(one: Array, other: Array) -> bool:
    """Tell whether two images with matching thumbnails share their lesion, and not merely a frame or a ruler."""
    ours, theirs = (min(side["size"]) / side["size"] for side in (one, other))
    # The thumbnails are of the whole images, and of their centre squares.
    for scale in dict.fromkeys([(1, 1), tuple(theirs / ours)]):
        warp = np.column_stack([np.diag(scale), (1 - np.array(scale)) * (SKETCH - 1) / 2]).astype(np.float32)
        for found in _agreements(one, other, warp, persist=True):
            # A smooth image has no texture to compare, and retouching changes the shapes a little.
            if found.shape > 0.97 or (found.shape > 0.88 and found.likeness(False)):
                return True
    return False


def _agreements(one: Array, other: Array, warp: Floats, *, persist: bool) -> Iterator[_Agreement]:
    """Yield how the sketches agree under a map, and then under a closer fit, if they agree at all or to `persist`."""
    zoom = abs(warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]) ** 0.5
    if not 1 / _MAX_ZOOM < zoom < _MAX_ZOOM:
        return
    wide, close = _Sketch.of(one), _Sketch.of(other)
    if zoom < 1:
        wide, close, warp, zoom = close, wide, cv2.invertAffineTransform(warp), 1 / zoom
    if zoom > 1.3:
        close = close._replace(grey=_smoothed([close.grey], close.seen, 0.4 * zoom)[0])
    yield (rough := _agreement(wide, close, warp))
    if rough.texture < 0.05 and not persist:
        return
    steps = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.003
    try:
        warp = cv2.findTransformECC(wide.detail(1), close.detail(zoom), warp, cv2.MOTION_AFFINE, steps, None, 1)[1]
    except cv2.error as error:
        if error.code == cv2.Error.StsNoConv:
            return
        raise
    yield _agreement(wide, close, warp)


def _alignment(one: Array, other: Array, mirrored: bool, angle: float) -> Floats | None:
    """Return the affine map from one sketch to the other that their keypoints agree on, if there is one."""
    sign = -1 if mirrored else 1
    similarity = unit(one["descriptors"]) @ (unit(other["descriptors"]) * (MIRROR if mirrored else 1)).T
    turns = other["angles"].astype(np.float32) - sign * one["angles"].astype(np.float32)[:, None]
    similarity *= np.cos(turns - np.float32(angle)) > 0.8
    best = similarity.argmax(axis=1)
    mutual = (similarity.argmax(axis=0)[best] == np.arange(len(best))) & (similarity.max(axis=1) > 0.6)
    if mutual.sum() < _MIN_MATCHES:
        return None
    here, there = one["points"][mutual] * np.array([1, sign], np.float32), other["points"][best[mutual]].astype("f")
    rigid, inliers = cv2.estimateAffinePartial2D(here, there, None, cv2.RANSAC, 5, 100, 0.99, 0)
    if rigid is None or inliers.sum() < _MIN_MATCHES:
        return None
    # Allow for stretching. Four points around the matches keep the rigid map where the matches lie on a line.
    points, warp, agree = np.column_stack([here, np.ones(len(here))]), rigid.T, inliers.ravel() > 0
    for _ in range(2):
        around = points[agree].mean(axis=0) + _AROUND
        known = np.concatenate([points[agree], around])
        warp = np.linalg.solve(known.T @ known, known.T @ np.concatenate([there[agree], around @ warp]))
        agree = np.hypot(*(points @ warp - there).T) < 4
        if agree.sum() < _MIN_MATCHES:
            return None
    ours, theirs = one["size"] / SKETCH, other["size"] / SKETCH
    linear = warp[:2].T * [1, sign]
    # Pixel centres lie half a pixel in, at either size.
    shift = (linear @ (ours / 2 - 0.5) + warp[2] + 0.5) / theirs - 0.5
    return np.column_stack([linear * ours / theirs[:, None], shift]).astype(np.float32, order="C")


class _Sketch(NamedTuple):
    grey: Floats
    seen: Floats
    """1 where the sketch shows skin, and 0 elsewhere."""

    @classmethod
    def of(cls, appearance: Array) -> "_Sketch":
        return cls(appearance["sketch"].astype(np.float32), (appearance["sketch"] > 0).astype(np.float32))

    def detail(self, zoom: float) -> Floats:
        fine, coarse = (_smoothed([self.grey], self.seen, sigma * zoom)[0] for sigma in (0.7, 1.6))
        return _evened([fine - coarse], self.seen)[0]


def _agreement(wide: _Sketch, close: _Sketch, warp: Floats) -> _Agreement:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    laid, covered = (cv2.warpAffine(x, warp, (SKETCH, SKETCH), flags=flags) for x in close)
    seen = wide.seen * (covered > 0.99)
    inner = cv2.erode(seen, np.ones((3, 3), np.uint8))
    if inner.sum() < 100:
        return _Agreement()
    greys = [wide.grey, laid]
    soft, blurred = _smoothed(greys, seen, 1.3), _smoothed(greys, seen, 3.5)
    shape = _correlation(*_evened([a - b for a, b in zip(soft, blurred, strict=True)], seen))
    if shape < 0.5:
        return _Agreement()

    # The direction across the edges, from the structure tensor.
    dx, dy = (slope * inner for slope in _slopes(wide.grey + laid))
    across = np.arctan2(_blur(2 * dx * dy, 1.5), _blur(dx * dx - dy * dy, 1.5)) / 2
    cosine, sine = np.cos(across) * inner, np.sin(across) * inner
    slopes = (_slopes(grey - smooth) for grey, smooth in zip(greys, soft, strict=True))
    textures = _evened([dy * cosine - dx * sine for dx, dy in slopes], inner)

    inside = inner > 0
    brightness = (soft[0] + soft[1])[inside]
    darkness = (_upper_quartile(brightness) - brightness) * _CENTRE[inside]
    lesion = darkness >= _upper_quartile(darkness)
    on_lesion = _correlation(*(texture[inside][lesion] for texture in textures))
    return _Agreement(float(seen.mean()), shape, _correlation(*textures), on_lesion)


def _blur(image: Floats, sigma: float) -> Floats:
    side = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma)


def _slopes(image: Floats) -> tuple[Floats, Floats]:
    return cv2.Sobel(image, -1, 1, 0, ksize=1), cv2.Sobel(image, -1, 0, 1, ksize=1)


def _smoothed(images: list[Floats], seen: Floats, sigma: float) -> list[Floats]:
    """Return the images blurred over what is seen, and 0 elsewhere."""
    weight = seen / (_blur(seen, sigma) + 1e-6)
    return [_blur(image * seen, sigma) * weight for image in images]


def _evened(images: list[Floats], seen: Floats) -> list[Floats]:
    """Return the images divided by their local contrast, so that every part has the same say."""
    powers = _smoothed([image * image for image in images], seen, 2.5)
    return [image / np.sqrt(power + 0.1) for image, power in zip(images, powers, strict=True)]


def _upper_quartile(values: Floats) -> Floats:
    at = 3 * len(values) // 4
    return np.partition(values, at)[at]


def _correlation(one: Floats, other: Floats) -> float:
    return float(np.vdot(one, other)) / (float(np.vdot(one, one)) * float(np.vdot(other, other)) + 1e-9) ** 0.5
