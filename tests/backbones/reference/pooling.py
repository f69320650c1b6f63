"""Pooling over the lesion, written from its description in docs/backbones.md with NumPy and SciPy alone."""

import numpy as np
from scipy import ndimage, special

PLACES = np.stack(np.meshgrid(*2 * [(np.arange(32) + 0.5) / 32 - 0.5], indexing="ij"), axis=-1)


def gaussian(centre, spread):
    return np.exp(-((PLACES - centre) ** 2).sum(axis=-1) / (2 * spread**2))


def average(values, weights):
    return np.average(values.reshape(weights.size, -1), axis=0, weights=weights.ravel())


def weights_of(image):
    """Return the 32×32 weights of the lesion and of the unframed image, for 224×224 RGB pixels."""
    cells = image.reshape(32, 7, 32, 7, 3).mean(axis=(1, 3)) / 255
    black, white = np.interp(cells.max(2), (0.15, 0.25), (1, 0)), np.interp(cells.min(2), (0.94, 0.97), (0, 1))
    coloured = 1 - np.maximum(black, white)
    from_edges = [np.rot90(np.rot90(coloured, turn).cumsum(0), -turn) for turn in range(4)]
    unframed = ndimage.minimum_filter(np.min(from_edges, axis=0).clip(0, 1), 5) + 0.001
    outskirts = unframed * (1 - gaussian(0, 0.3)) ** 2
    brighter = special.expit((cells - average(cells, outskirts)).mean(2) / 0.03)
    squared = ((cells - average(cells, outskirts * brighter)) ** 2).sum(2) + 1e-6
    centre = 0
    for spread in (0.35, 0.25, 0.25):
        centre = average(PLACES, squared * unframed * gaussian(centre, spread))
    return squared**0.25 * unframed * gaussian(centre / 2, 0.2), unframed


def statistics(image, feature_map):
    """Return the mean, deviation and contrast over the lesion of a (side, side, channels) map."""
    side = len(feature_map)
    fine = (np.kron(weights, np.ones((side, side))) for weights in weights_of(image))
    lesion, unframed = (weights.reshape(side, 32, side, 32).sum(axis=(1, 3)) for weights in fine)
    mean = average(feature_map, lesion)
    return mean, np.sqrt(average((feature_map - mean) ** 2, lesion) + 1e-8), mean - average(feature_map, unframed)
