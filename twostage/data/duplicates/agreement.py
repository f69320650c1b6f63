"""How well two sketches agree where one is laid on the other.

Every step works on a stack of sketches. One pair at a time, the steps would be so small that they held the GIL.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask, Pixels
from twostage.data.duplicates.keypoints import SKETCH

_MIN_PIXELS = 100
_MIN_SHAPE = 0.5
_WIDEST_BLUR = 16
"""Pixels to either side."""
_CENTRE = np.outer(*[np.exp(-(np.linspace(-1.6, 1.6, SKETCH, dtype=np.float32) ** 2) / 2)] * 2)
_PLACES = np.stack([*np.indices((SKETCH, SKETCH))[::-1], np.ones((SKETCH, SKETCH))], dtype=np.float32).reshape(3, -1)


class Agreement(NamedTuple):
    """Correlations between aligned sketches, for each pair. All are 0 where the shapes have little in common."""

    overlap: Floats
    """The share of the wider view that the other covers."""
    shape: Floats
    """Of blotches and outlines."""
    texture: Floats
    """Of fine detail along edges. Across its edge, every lesion is like every other."""
    lesion_texture: Floats
    """The same in the darkest central quarter, where a faint overlay counts for least."""


class Overlays(NamedTuple):
    """Pairs of sketches, the wider view first. A sketch is 0 where it shows no skin."""

    wide: Floats
    close: Floats
    warps: Floats
    """From the wide sketch to the close one."""
    zooms: Floats

    @classmethod
    def of(cls, ones: Pixels, others: Pixels, warps: Floats) -> Overlays:
        zooms, warps = zooms_of(warps), warps.copy()
        wide, close, swapped = ones.astype(np.float32), others.astype(np.float32), zooms < 1
        wide[swapped], close[swapped], zooms[swapped] = others[swapped], ones[swapped], 1 / zooms[swapped]
        inverses = np.linalg.inv(warps[swapped, :, :2].astype(float))
        warps[swapped] = np.concatenate([inverses, -inverses @ warps[swapped, :, 2:]], axis=2)
        if (sharper := zooms > 1.3).any():
            close[sharper] = _smoothed(close[sharper], np.sign(close[sharper]), _gaussians(0.4 * zooms[sharper]))
        return cls(wide, close, warps, zooms)

    def take(self, pairs: Array) -> Overlays:
        return Overlays(*(field[pairs] for field in self))

    def refitted(self) -> tuple[Ints, Overlays]:
        """Return the pairs for which OpenCV's ECC finds a closer fit, and their overlays with it."""
        wide, close = _detail(self.wide, np.ones(1)), _detail(self.close, self.zooms)
        steps, warps, fitted = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.003), self.warps.copy(), []
        for pair, warp in enumerate(warps):
            try:
                warp[:] = cv2.findTransformECC(wide[pair], close[pair], warp, cv2.MOTION_AFFINE, steps, None, 1)[1]
                fitted.append(pair)
            except cv2.error as error:
                # Not `error.code`, which OpenCV keeps on the class, where all threads share it.
                if "Iterations do not converge" not in str(error):
                    raise
        pairs = np.array(fitted, int)
        return pairs, self._replace(warps=warps).take(pairs)

    def agreement(self) -> Agreement:
        scores = np.zeros((len(Agreement._fields), len(self.wide)))
        if not len(self.wide):
            return Agreement(*scores)
        laid, covered = _warped(self.close, self.warps)
        is_seen = (self.wide > 0) & covered
        seen, inner = is_seen.astype(np.float32), _eroded(is_seen)
        greys = np.stack([self.wide, laid])
        greys *= seen
        soft = _smoothed(greys, seen, _gaussian(1.3))
        shape = _correlations(*_evened(soft - _smoothed(greys, seen, _gaussian(3.5)), seen))
        if (alike := (shape >= _MIN_SHAPE) & (_counts(inner) >= _MIN_PIXELS)).any():
            textures = _texture_correlations(greys[:, alike], soft[:, alike], inner[alike])
            scores[:, alike] = _counts(is_seen[alike]) / SKETCH**2, shape[alike], *textures
        return Agreement(*scores)


def zooms_of(warps: Floats) -> Floats:
    """Return by how much each affine map enlarges."""
    return abs(warps[:, 0, 0] * warps[:, 1, 1] - warps[:, 0, 1] * warps[:, 1, 0]) ** 0.5


def _texture_correlations(greys: Floats, soft: Floats, inside: Mask) -> tuple[Floats, Floats]:
    """Return how the fine detail along edges agrees, everywhere inside and on the lesion."""
    inner = inside.astype(np.float32)
    # The direction across the edges, from the structure tensor.
    dx, dy = (slope * inner for slope in _slopes(greys[0] + greys[1]))
    across = np.arctan2(_blurred(2 * dx * dy, _gaussian(1.5)), _blurred(dx * dx - dy * dy, _gaussian(1.5))) / 2
    dx, dy = _slopes(greys - soft)
    dx *= np.sin(across) * inner
    dy *= np.cos(across) * inner
    dy -= dx
    textures = _evened(dy, inner)

    brightness = soft[0] + soft[1]
    darkness = (_upper_quartiles(brightness, inside) - brightness) * _CENTRE
    lesion = darkness >= _upper_quartiles(darkness, inside)
    return _correlations(*textures), _correlations(*(textures * lesion.astype(np.float32)))


def _tall(images: Array, gap: int) -> Array:
    """Return a stack as one image, for OpenCV, with a row of the value `gap` after each."""
    tall = np.full((len(images), SKETCH + 1, SKETCH), gap, images.dtype)
    tall[:, :SKETCH] = images
    return tall.reshape(-1, SKETCH)


def _warped(sketches: Floats, warps: Floats) -> tuple[Floats, Mask]:
    """Return each sketch as read at the places that its map gives, and where all that was read is skin."""
    tall, x, y = _tall(sketches, 0), warps[:, 0] @ _PLACES, warps[:, 1] @ _PLACES
    y.clip(-1, SKETCH, out=y)
    y += np.arange(0, len(tall), SKETCH + 1, dtype=np.float32)[:, None]
    laid, cover = (cv2.remap(image, x, y, cv2.INTER_LINEAR).reshape(sketches.shape) for image in (tall, np.sign(tall)))
    return laid, cover > 0.99


def _eroded(masks: Mask) -> Mask:
    """Return where a pixel and all of its neighbours are set."""
    eroded = cv2.erode(_tall(masks.view(np.uint8), 1), np.ones((3, 3), np.uint8))
    return eroded.reshape(len(masks), -1, SKETCH)[:, :SKETCH] > 0


def _slopes(images: Floats) -> tuple[Floats, Floats]:
    """Return the central differences across and down, which are 0 at the border."""
    across, down, flat = np.empty(images.shape, np.float32), np.empty(images.shape, np.float32), images.ravel()
    for slopes, step in (across, 1), (down, SKETCH):
        np.subtract(flat[2 * step :], flat[: -2 * step], out=slopes.ravel()[step:-step])
    across[..., :: SKETCH - 1] = down[..., :: SKETCH - 1, :] = 0
    return across, down


@cache
def _shifts() -> Floats:
    """Return for each offset the matrix, as one row, that shifts a line of pixels. Its ends are reflected."""
    mirrored = np.pad(np.eye(SKETCH, dtype=np.float32), ((_WIDEST_BLUR, _WIDEST_BLUR), (0, 0)), "reflect")
    return np.stack([mirrored[start : start + SKETCH].ravel() for start in range(2 * _WIDEST_BLUR + 1)])


def _gaussians(sigmas: Floats) -> Floats:
    """Return for each sigma the matrix that blurs a line of pixels."""
    offsets, sigmas = np.arange(-_WIDEST_BLUR, _WIDEST_BLUR + 1), sigmas[:, None]
    weights = np.exp(-((offsets / sigmas) ** 2) / 2) * (abs(offsets) <= np.round(2.5 * sigmas))
    weights /= weights.sum(axis=1, keepdims=True)
    return (weights.astype(np.float32) @ _shifts()).reshape(-1, SKETCH, SKETCH)


@cache
def _gaussian(sigma: float) -> Floats:
    return _gaussians(np.array([sigma]))


def _blurred(images: Floats, blur: Floats) -> Floats:
    return blur @ images @ blur.mT.copy()


def _smoothed(images: Floats, seen: Floats, blur: Floats) -> Floats:
    """Return images that are 0 where they are not seen, blurred over what is."""
    smooth, weight = _blurred(images, blur), _blurred(seen, blur)
    weight += 1e-6
    smooth *= np.divide(seen, weight, out=weight)
    return smooth


def _evened(images: Floats, seen: Floats) -> Floats:
    """Return the images divided by their local contrast, so that every part has the same say."""
    powers = _smoothed(images * images, seen, _gaussian(2.5))
    powers += 0.1
    return np.divide(images, np.sqrt(powers, out=powers), out=powers)


def _detail(sketches: Floats, zooms: Floats) -> Floats:
    seen = np.sign(sketches)
    fine, coarse = (_smoothed(sketches, seen, _gaussians(sigma * zooms)) for sigma in (0.7, 1.6))
    return _evened(fine - coarse, seen)


def _counts(masks: Mask) -> Ints:
    return masks.sum(axis=(1, 2), dtype=np.int16)


def _upper_quartiles(images: Floats, inside: Mask) -> Floats:
    ordered = np.where(inside, images, np.inf).reshape(len(images), -1)
    ordered.sort()
    return ordered[np.arange(len(images)), 3 * _counts(inside) // 4, None, None]


def _correlations(ones: Floats, others: Floats) -> Floats:
    ones, others = ones.reshape(len(ones), -1), others.reshape(len(others), -1)
    return np.vecdot(ones, others) / np.sqrt(np.vecdot(ones, ones) * np.vecdot(others, others) + 1e-9)
