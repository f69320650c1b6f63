"""Where in an image a model's evidence for a class lies."""

import numpy as np

from twostage._runtime.arrays import Floats, Pixels
from twostage.backbones.places import PlaceReader
from twostage.data.views import VIEWS
from twostage.formats.model import Model

_SMALLEST = np.finfo(np.float64).tiny


def read_places(reader: PlaceReader, pixels: Pixels, views: int) -> tuple[Floats, Floats]:
    """Return (views, width) features and their (side, side, views, width) values by place of the upright image."""
    features, places = [], []
    for view in VIEWS[:views]:
        pooled, grid = reader(view.of(pixels))
        cells = np.arange(len(grid) ** 2).reshape(*grid.shape[:2], 1)
        upright = np.argsort(view.of(cells).ravel())
        features.append(pooled)
        places.append(grid.reshape(cells.size, -1)[upright].reshape(grid.shape))
    return np.stack(features), np.stack(places, axis=2)


def _log_odds(model: Model, view_features: Floats, label: int) -> Floats:
    # In float64 and from the other classes' own scores, so that the odds of a sure call still move.
    scores = model.trace(view_features.astype(np.float64)).mean + _SMALLEST
    return np.log(scores[:, label]) - np.log(np.delete(scores, label, axis=1).sum(axis=1))


def evidence_map(model: Model, features: Floats, places: Floats, label: int) -> Floats:
    """Return how far the log-odds of a class fall when each place's values become those of the image's mean place.

    For a linear head on pooled features, this is the class activation map less its mean. The model itself is run on
    the changed features, so any head, ensemble or use of views needs nothing more.
    """
    cells = places.reshape(-1, *features.shape)
    without = features - (cells - cells.mean(axis=0)).astype(np.float64) / len(cells)
    lost = _log_odds(model, features[None], label) - _log_odds(model, without, label)
    return lost.reshape(places.shape[:2]).astype(np.float32)
