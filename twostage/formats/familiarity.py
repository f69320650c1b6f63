"""What a model remembers of its training features, by which it knows an image that is unlike them."""

from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats


class Limits(NamedTuple):
    """For each feature, the values beyond which it is absurd."""

    low: Floats
    high: Floats

    def exceeded(self, view_features: Any, xp: Any = np) -> Any:
        """Return which rows of (N, views, width) features hold an absurd value."""
        return xp.any(xp.logical_or(view_features < self.low, view_features > self.high), axis=(1, 2))


def directions(features: Any, xp: Any = np) -> Any:
    """Return sign(x) √|x| of each row, at length one. The root keeps a few large features from ruling a distance."""
    sizes = xp.abs(features)
    return xp.sign(features) * xp.sqrt(sizes / (xp.sum(sizes, axis=-1, keepdims=True) + 1e-30))


def distances(unit_rows: Any, prototypes: Floats, xp: Any = np) -> Any:
    """Return each row's cosine distance to the nearest prototype."""
    return 1.0 - xp.max(xp.matmul(unit_rows, prototypes.T), axis=-1)


def contrast(thumbnails: Any, xp: Any = np) -> Any:
    """Return the range of grey levels in each of (N, height, width) thumbnails."""
    return xp.max(thumbnails, axis=(1, 2)) - xp.min(thumbnails, axis=(1, 2))


class Familiarity(NamedTuple):
    """Averages of the training set's `directions`, and how far from them held-out images lay."""

    prototypes: Floats
    """(count, width). Each is a mean over several groups, so none is a training image."""
    class_means: Floats
    variance: float
    """The mean squared distance from the overall mean."""
    groups: int
    """How many groups stand behind the means."""
    usual_distance: float
    """Nine in ten held-out images were nearer to a prototype than this."""
    cut: float
    """An image that is further from every prototype is unfamiliar."""
    largest_size: float
    """So is one whose mean absolute feature is larger, which a direction does not show."""
    least_contrast: float
    """So is one whose thumbnail has less `contrast`. To a backbone, a blank can look much like plain skin."""

    def flags(self, features: Any, xp: Any = np) -> Any:
        """Return which rows of (N, width) features are unfamiliar."""
        far = distances(directions(features, xp), self.prototypes, xp) > self.cut
        return xp.logical_or(far, xp.mean(xp.abs(features), axis=-1) > self.largest_size)
