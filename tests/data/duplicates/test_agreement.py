"""A stack of sketches is filtered as OpenCV and SciPy filter each one alone."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from twostage.data.duplicates import agreement
from twostage.data.duplicates.agreement import Overlays


@pytest.fixture
def sketches():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, 64, 64)), (0, 1.5, 1.5))
    found = (128 + 25 * noise / noise.std()).round().astype(np.float32)
    found[0, -5:, :20] = found[1, 30:40, 30:40] = 0
    return found


def test_each_sketch_is_blurred_by_its_own_sigma(sketches):
    sigmas = np.array([0.52, 1.3, 1.6 * 3.3])
    expected = [
        ndimage.gaussian_filter(sketch, sigma, mode="mirror", truncate=2.5)
        for sketch, sigma in zip(sketches, sigmas, strict=True)
    ]
    np.testing.assert_allclose(agreement._blurred(sketches, agreement._gaussians(sigmas)), expected, atol=1e-3)


def test_slopes_and_erosion_do_not_reach_into_the_next_sketch(sketches):
    for slopes, axes in zip(agreement._slopes(sketches), [(1, 0), (0, 1)], strict=True):
        np.testing.assert_array_equal(slopes, [cv2.Sobel(sketch, -1, *axes, ksize=1) for sketch in sketches])
    expected = ndimage.binary_erosion(sketches > 0, np.ones((1, 3, 3)), border_value=1)
    np.testing.assert_array_equal(agreement._eroded(sketches > 0), expected)


def test_a_warp_does_not_read_the_next_sketch(sketches):
    warps = np.array([[[1, 0, 3.5], [0, 1, 40.25]], [[0, 2, -9], [-2, 0, 90]], [[1, 0, 0], [0, 1, -70]]], np.float32)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    for sketch, warp, laid, covered in zip(sketches, warps, *agreement._warped(sketches, warps), strict=True):
        np.testing.assert_allclose(laid, cv2.warpAffine(sketch, warp, (64, 64), flags=flags), atol=0.01)
        np.testing.assert_array_equal(covered, cv2.warpAffine(np.sign(sketch), warp, (64, 64), flags=flags) > 0.99)


def test_a_sketch_agrees_with_itself_alone_and_a_blank_cannot_be_fitted(sketches):
    others = np.stack([sketches[0], sketches[2], np.zeros((64, 64))])
    overlays = Overlays.of(sketches, others, np.tile(np.eye(2, 3, dtype=np.float32), (3, 1, 1)))
    expected = [[1 - 100 / 64**2, 1, 1, 1], [0] * 4, [0] * 4]
    np.testing.assert_allclose(np.transpose(overlays.agreement()), expected, atol=1e-3)
    assert overlays.take([2, 0]).refitted()[0].tolist() == [1]
