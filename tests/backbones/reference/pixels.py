"""Draws the lesion-like images behind `features.npz`.

Only integer arithmetic is used, and the random bytes come from SHAKE-256, so every platform and NumPy version draws
the same pixels.
"""

import hashlib

import numpy as np

SIZE = 224
LESIONS = (  # skin colour, lesion colour, centre (row, column), radii (rows, columns), hairs
    ((224, 178, 160), (112, 66, 44), (104, 120), (62, 78), 0),
    ((206, 160, 168), (58, 44, 62), (126, 96), (80, 54), 3),
    ((188, 146, 112), (164, 62, 74), (90, 132), (40, 46), 7),
)


def _random_bytes(seed: str, *shape: int) -> np.ndarray:
    stream = hashlib.shake_256(seed.encode()).digest(int(np.prod(shape)))
    return np.frombuffer(stream, np.uint8).astype(np.int64).reshape(shape)


def _noise(seed: str, spacing: int) -> np.ndarray:
    """Return values from −128 to 127 that are random on a grid of that spacing, and bilinear between its points."""
    points = SIZE // spacing + 2
    grid = _random_bytes(seed, points, points)
    cell, offset = np.divmod(np.arange(SIZE, dtype=np.int64), spacing)
    rows = grid[cell] * (spacing - offset)[:, None] + grid[cell + 1] * offset[:, None]
    return (rows[:, cell] * (spacing - offset) + rows[:, cell + 1] * offset) // spacing**2 - 128


def _draw(seed: int, skin: tuple, lesion: tuple, centre: tuple, radii: tuple, hairs: int) -> np.ndarray:
    y, x = np.indices((SIZE, SIZE), np.int64)

    # The squared distance from the centre is 256 on the ellipse. Noise makes the border ragged.
    distance = 256 * (y - centre[0]) ** 2 // radii[0] ** 2 + 256 * (x - centre[1]) ** 2 // radii[1] ** 2
    distance += _noise(f"{seed} outline", 28) + _noise(f"{seed} border", 7) // 3
    opacity = np.clip(2 * (320 - distance), 0, 256)[..., None]

    blotches = np.stack([_noise(f"{seed} blotches {channel}", 20) for channel in range(3)], axis=-1) // 8
    network = np.clip(2 * np.abs(_noise(f"{seed} network", 5)), 0, 48) - 32
    pigment = np.array(lesion) + blotches + (network + _noise(f"{seed} shade", 24) // 4)[..., None]
    background = np.array(skin) + _noise(f"{seed} skin", 12)[..., None] // 12
    image = (opacity * pigment + (256 - opacity) * background) // 256

    for row, slope, bend in _random_bytes(f"{seed} hairs", hairs, 3):
        curve = (
            row * SIZE // 256 + (slope - 128) * (x - SIZE // 2) // 128 + (bend - 128) * (x - SIZE // 2) ** 2 // 2**15
        )
        image[np.abs(y - curve) <= 1] //= 3

    vignette = 256 - ((y - SIZE // 2) ** 2 + (x - SIZE // 2) ** 2) // 400
    grain = _random_bytes(f"{seed} grain", SIZE, SIZE, 3) // 32 - 4
    return np.clip(image * vignette[..., None] // 256 + grain, 0, 255).astype(np.uint8)


def drawn_pixels() -> np.ndarray:
    """Return three RGB images as a uint8 array of shape (3, 224, 224, 3)."""
    return np.stack([_draw(seed, *lesion) for seed, lesion in enumerate(LESIONS)])
