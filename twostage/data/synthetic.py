"""Synthetic, lesion-like images for the demo. They are drawings, and say nothing about real skin."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from twostage._runtime.arrays import Floats, Pixels
from twostage._runtime.files import replacing, write_text
from twostage._runtime.messages import log

COUNTS = {"even": 800, "ragged": 110, "veiled": 50}
_SIDE = 160
_OVERLAP = 0.42
"""How far a class's traits stray, where its own is one and the others are zero."""


def _noise(random: np.random.Generator, cells: int) -> Floats:
    field = Image.fromarray(random.normal(size=(cells, cells)).astype(np.float32))
    return np.asarray(field.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))


def _lesion(random: np.random.Generator, ragged: float, veiled: float) -> Pixels:
    y, x = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j] - random.uniform(-0.2, 0.2, (2, 1, 1))
    radius = np.hypot(x * random.uniform(0.8, 1.25), y) / random.uniform(0.4, 0.7)
    edge = radius + 0.08 * _noise(random, 5) + (0.03 + 0.17 * ragged) * _noise(random, 16)
    inside = 1 / (1 + np.exp((edge - 1) * 12))[..., None]
    skin = np.array([225, 180, 160]) * random.uniform(0.75, 1.08) + random.normal(0, 6, 3)
    pigment = np.array([125, 78, 55]) * random.uniform(0.6, 1.25) * (1 + 0.1 * _noise(random, 30))[..., None]
    veil = np.clip(veiled * (0.4 + 0.3 * _noise(random, 7)), 0, 1)[..., None]
    pigment = pigment * (1 - veil) + np.array([120, 135, 170]) * veil
    image = skin * (1 - inside) + pigment * inside + (4 * _noise(random, 9) + 3 * _noise(random, 60))[..., None]
    return np.asarray(image.clip(0, 255).astype(np.uint8))


def draw_lesions(folder: Path, seed: int, counts: dict[str, int] = COUNTS) -> tuple[Path, Path]:
    """Draw three overlapping classes of very unequal size. Return the folder of images and the label table."""
    log.info(f"Drawing {sum(counts.values()):,} synthetic lesion-like images in {folder}.")
    random, lines = np.random.default_rng(seed), ["image,label"]
    for number, name in enumerate(random.permutation(np.repeat(list(counts), list(counts.values())))):
        traits = np.array([name == "ragged", name == "veiled"]) + random.normal(0, _OVERLAP, 2)
        content, path = io.BytesIO(), folder / "images" / f"synthetic_{10_000 * seed + number:04}.jpg"
        Image.fromarray(_lesion(random, *np.maximum(traits + 0.3, 0))).save(content, "JPEG", quality=90)
        if not path.exists() or path.read_bytes() != content.getvalue():
            with replacing(path) as draft:
                draft.write_bytes(content.getvalue())
        lines.append(f"{path.stem},{name}")
    write_text(folder / "labels.csv", "\n".join(lines) + "\n")
    return folder / "images", folder / "labels.csv"
