"""Measure whether the maps of `explain` point at what a model uses.

Usage: python benchmarks/evidence.py IMAGES MODEL...

In every twelfth image, a square of 64 pixels is blurred: where the map is hottest, and at three random places. The maps
were made with another cover, which is the image's own plainest part, on a fixed grid.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, uniform_filter

import twostage
from twostage.data.images import read_image
from twostage.report.heatmaps import enlarged

SIZE, SIDE, RANDOM_PLACES = 224, 64, 3


def hottest(evidence: np.ndarray) -> tuple[int, ...]:
    inside = slice(SIDE // 2, SIZE - SIDE // 2 + 1)
    means = uniform_filter(enlarged(evidence, SIZE), SIDE)[inside, inside]
    return np.unravel_index(means.argmax(), means.shape)


def covered(pixels: np.ndarray, top: int, left: int) -> np.ndarray:
    mask = np.zeros((SIZE, SIZE, 1))
    mask[top : top + SIDE, left : left + SIDE] = 1
    mask = gaussian_filter(mask, (2, 2, 0))
    return (pixels * (1 - mask) + gaussian_filter(pixels * 1.0, (12, 12, 0)) * mask).round().astype(np.uint8)


def falls(model: str, paths: list[Path], folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each call's log-odds fall with the hottest square covered, and with a random one."""
    explained, random = twostage.explain(model, paths, output=folder / "maps"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for row, (path, evidence) in enumerate(zip(paths, explained.maps, strict=True)):
        pixels = read_image(str(path), SIZE).pixels
        corners = [hottest(evidence), *random.integers(SIZE - SIDE + 1, size=(RANDOM_PLACES, 2))]
        for number, version in enumerate([pixels, *(covered(pixels, *corner) for corner in corners)]):
            Image.fromarray(version).save(folder / f"images/{row:05}-{number}.bmp")
    predicted = twostage.predict(model, folder / "images")
    scores = predicted.probabilities.astype(float).reshape(len(paths), 2 + RANDOM_PLACES, -1)
    is_called = (np.array(predicted.classes) == explained.predicted[:, None])[:, None]
    odds = np.log((scores * is_called).sum(axis=2)) - np.log((scores * ~is_called).sum(axis=2))
    return odds[:, 0] - odds[:, 1], odds[:, 0] - odds[:, 2:].mean(axis=1)


if __name__ == "__main__":
    logging.getLogger("twostage").setLevel("ERROR")
    images = sorted(Path(sys.argv[1]).glob("*.jpg"))[::12]
    for name in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            hot, anywhere = falls(name, images, Path(scratch))
        error = (hot - anywhere).std(ddof=1) / len(hot) ** 0.5
        print(
            f"{name}: hottest {hot.mean():.3f}, random {anywhere.mean():.3f} (standard error of the gap {error:.3f}); "
            f"the hottest falls further in {(hot > anywhere).sum()} of {len(hot)}",
            flush=True,
        )
