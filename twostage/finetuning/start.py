"""The softmax layer that fine-tuning starts from. A random one's first gradients would harm the backbone."""

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.formats.model import Layer
from twostage.heads.losses import Loss
from twostage.heads.scaling import Scaler

_PENALTY_A_FEATURE = 0.25
_MOST_ROWS = 8000


def fitted_softmax(features: Floats, rows: Ints, labels: Ints, counts: Ints, scaler: Scaler, loss: Loss) -> Layer:
    """Return a logistic regression on the frozen features of some rows, for training on `counts` of each class."""
    from sklearn.linear_model import LogisticRegression

    rows, first = np.unique(rows, return_index=True)
    labels, each = labels[first], max(_MOST_ROWS // len(counts), 2)
    kept = np.concatenate([np.flatnonzero(labels == label)[:each] for label in np.unique(labels)])
    weights = (loss.weights * counts / np.bincount(labels[kept]))[labels[kept]]
    regression = LogisticRegression(C=1 / _PENALTY_A_FEATURE / features.shape[1], max_iter=1000, tol=1e-3)
    inputs = (features[rows[kept]] - scaler.centre) / scaler.scale
    regression.fit(inputs, labels[kept], sample_weight=weights / weights.mean())
    kernel, bias = regression.coef_.T, regression.intercept_
    if len(bias) == 1:
        kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
    return Layer(kernel.astype(np.float32), (bias - loss.shifts).astype(np.float32))
