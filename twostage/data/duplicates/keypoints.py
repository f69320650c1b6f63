"""What is kept of an image to recognise it after it is turned, cropped, recoloured or photographed again.

OpenCV's ORB finds the keypoints. Each is described by the cosine transform of the patch around it, and not by ORB's
own bits: that found more repeat photographs, and the mirror image's descriptor then differs only in its signs.
"""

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
def appearance_of(grey: Pixels, aspect: float) -> Array:
    """Return the `APPEARANCE` of a grey image that was resized to a square from this width over height."""
    import cv2

    stretch = min(max(aspect, 1 / _MAX_ASPECT), _MAX_ASPECT) ** 0.5
    size = round(_SIDE * stretch), round(_SIDE / stretch)
    # The median takes out speckle, which would otherwise be all that the keypoints found.
    skin, hidden = _without_marks(cv2.resize(cv2.medianBlur(grey, 3), size, interpolation=cv2.INTER_AREA))
    record = np.zeros((), APPEARANCE)
    record["size"] = size
    record["sketch"], allowed = np.maximum(_sketch(skin), 1), None
    # ORB takes a quarter longer with a mask, even one that hides nothing.
    if hidden is not None:
        record["sketch"] *= _sketch(hidden) == 0
        allowed = ~cv2.dilate(hidden, _AROUND_HIDDEN)

    orb = cv2.ORB.create(KEYPOINTS, 1.3, 5, edgeThreshold=12, scoreType=cv2.ORB_FAST_SCORE, fastThreshold=5)
    if found := orb.detect(skin, allowed)[:KEYPOINTS]:
        points = np.asarray(cv2.KeyPoint.convert(found))
        sizes, angles = np.array([[point.size for point in found], [point.angle for point in found]], np.float32)
        angles = np.radians(angles)
        axes = sizes * (_PATCH_RADIUS / _ORB_PATCH) * np.exp(1j * angles)
        places = (points.view(np.complex64) + axes[:, None] * _SAMPLES)[..., None].view(np.float32)
        smooth = cv2.GaussianBlur(skin.astype(np.float32), (7, 7), 1.2)
        terms = cv2.remap(smooth, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) @ _TRANSFORM
        lengths = np.sqrt(np.einsum("ij,ij->i", terms, terms))[:, None]
        record["descriptors"][: len(found)] = np.rint(terms * (127 / np.maximum(lengths, 1e-3)))
        record["points"][: len(found)], record["angles"][: len(found)] = points, angles
    return record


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
