"""What is kept of an image to recognise it after it is turned, cropped, recoloured or photographed again.

OpenCV's ORB finds the keypoints. Each is described by the cosine transform of the patch around it, and not by ORB's
own bits: that found more repeat photographs, and the mirror image's descriptor then differs only in its signs.
"""

from collections.abc import Sequence

import numpy as np

from twostage._runtime.arrays import Array, Floats, Pixels
from twostage._runtime.threads import one_opencv_thread

KEYPOINTS = 48
TERMS = 32
SKETCH = 64

APPEARANCE = np.dtype(
    [
        ("size", "<u2", 2),
        ("points", "<f2", (KEYPOINTS, 2)),
        ("angles", "<f2", KEYPOINTS),
        ("descriptors", "i1", (KEYPOINTS, TERMS)),
        ("sketch", "u1", (SKETCH, SKETCH)),
    ]
)
"""`points` are (x, y) in a grey image of this `size`, and `angles` are in radians. Descriptors have length 127, or 0
where an image has fewer keypoints. `sketch` is the image as a small square, with 0 where it shows no skin."""

_SIDE = 160
_MAX_ASPECT = 4
_BLACK = 20
_MARK_CONTRAST = 28
_AROUND_MARKS, _AROUND_HIDDEN = np.ones((3, 3), np.uint8), np.ones((7, 7), np.uint8)
_PATCH_SAMPLES = 10
_PATCH_RADIUS = 12
_ORB_PATCH = 31
"""The size of an ORB keypoint at the finest scale."""


def _patch_transform() -> tuple[Array, Floats, Floats]:
    """Return where a patch is sampled (as complex numbers), the matrix that describes it, and a mirror's signs."""
    steps = np.arange(_PATCH_SAMPLES)
    along = np.linspace(-1, 1, _PATCH_SAMPLES)
    samples = (along + 1j * along[:, None]).ravel()
    waves = np.cos(np.outer(steps + 0.5, steps) * np.pi / _PATCH_SAMPLES)
    waves /= np.linalg.norm(waves, axis=0)
    frequencies = np.hypot(steps, steps[:, None]).ravel()
    lowest = frequencies.argsort(kind="stable")[1 : TERMS + 1]
    window = np.exp(-(abs(samples)[:, None] ** 2) / 2)
    # Higher frequencies are weaker in photographs, so they are weighted up. Brightness is taken out.
    matrix = np.kron(waves, waves)[:, lowest] * frequencies[lowest] ** 0.8 * window
    matrix -= window * matrix.sum(axis=0) / window.sum()
    signs = np.where(lowest // _PATCH_SAMPLES % 2, -1, 1)
    return samples.astype(np.complex64), matrix.astype(np.float32), signs.astype(np.float32)


_SAMPLES, _TRANSFORM, MIRROR = _patch_transform()


def unit(descriptors: Array) -> Floats:
    """Return stored descriptors as unit vectors."""
    return descriptors * np.float32(1 / 127)


@one_opencv_thread()
def appearances_of(greys: Sequence[Pixels], aspects: Sequence[float]) -> Array:
    """Return the `APPEARANCE` of each grey image, which was resized to a square from its width over height.

    A step is quicker when it is done for all of them before the next.
    """
    import cv2

    records, sizes = np.zeros(len(greys), APPEARANCE), list(map(_size, aspects))
    # The median takes out speckle, which would otherwise be all that the keypoints found.
    small = [
        cv2.resize(cv2.medianBlur(grey, 3), size, interpolation=cv2.INTER_AREA)
        for grey, size in zip(greys, sizes, strict=True)
    ]
    cleaned = list(map(_without_marks, small))
    for record, size, (skin, hidden) in zip(records, sizes, cleaned, strict=True):
        record["size"], record["sketch"] = size, np.maximum(_sketch(skin), 1)
        if hidden is not None:
            record["sketch"] *= _sketch(hidden) == 0
    points, radii, angles = _keypoints(cleaned)
    records["points"], records["angles"] = points, angles
    records["descriptors"] = _descriptors([skin for skin, _ in cleaned], points, radii, angles)
    return records


def _size(aspect: float) -> tuple[int, int]:
    stretch = min(max(aspect, 1 / _MAX_ASPECT), _MAX_ASPECT) ** 0.5
    return round(_SIDE * stretch), round(_SIDE / stretch)


def _keypoints(cleaned: list[tuple[Pixels, Pixels | None]]) -> tuple[Floats, Floats, Floats]:
    """Return each image's points, with the radii and angles of their patches. All are 0 where it has too few."""
    import cv2

    orb = cv2.ORB.create(KEYPOINTS, 1.3, 5, edgeThreshold=12, scoreType=cv2.ORB_FAST_SCORE, fastThreshold=5)
    points, (sizes, angles) = np.zeros((len(cleaned), KEYPOINTS, 2), "f"), np.zeros((2, len(cleaned), KEYPOINTS), "f")
    for row, (skin, hidden) in enumerate(cleaned):
        # ORB takes a quarter longer with a mask, even one that hides nothing.
        allowed = None if hidden is None else ~cv2.dilate(hidden, _AROUND_HIDDEN)
        if found := orb.detect(skin, allowed)[:KEYPOINTS]:
            points[row, : len(found)] = cv2.KeyPoint.convert(found)
            sizes[row, : len(found)] = [point.size for point in found]
            angles[row, : len(found)] = [point.angle for point in found]
    return points, sizes * (_PATCH_RADIUS / _ORB_PATCH), np.radians(angles)


def _descriptors(skins: list[Pixels], points: Floats, radii: Floats, angles: Floats) -> Floats:
    import cv2

    places = points.view(np.complex64) + (radii * np.exp(1j * angles))[..., None] * _SAMPLES
    patches = np.empty(places.shape, np.float32)
    for skin, own, patch in zip(skins, places[..., None].view(np.float32), patches, strict=True):
        smooth = cv2.GaussianBlur(skin.astype(np.float32), (7, 7), 1.2)
        cv2.remap(smooth, own, None, cv2.INTER_LINEAR, patch, cv2.BORDER_REPLICATE)
    terms = patches @ _TRANSFORM
    lengths = np.sqrt(np.einsum("...i,...i", terms, terms))
    return np.rint(terms * (127 / np.maximum(lengths, 1e-3) * (radii > 0))[..., None])


def _sketch(image: Pixels) -> Pixels:
    import cv2

    return cv2.resize(image, (SKETCH, SKETCH), interpolation=cv2.INTER_AREA)


def _without_marks(grey: Pixels) -> tuple[Pixels, Pixels | None]:
    """Return the image with thin, sharp marks (rulers, text, hair) painted over, and any mask of them and of black."""
    import cv2

    median = cv2.medianBlur(grey, 5)
    marks = (cv2.absdiff(grey, median) > _MARK_CONTRAST) | (grey < _BLACK)
    if not marks.any():
        return grey, None
    hidden = cv2.dilate(marks.view(np.uint8) * np.uint8(255), _AROUND_MARKS)
    return cv2.copyTo(median, hidden, grey), hidden
