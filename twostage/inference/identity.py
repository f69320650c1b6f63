"""Telling whether two model files hold the same model. Their bytes differ, since HDF5 records when it wrote them."""

import hashlib

import numpy as np

from twostage.formats.model import Model


def model_digest(model: Model) -> str:
    """Return a hash of all that decides the model's outputs."""
    digest = hashlib.sha256(repr((model.embedder, model.classes, model.single_views)).encode())
    weights = (values for head in model.layers() for layer in head for values in layer)
    for values in (model.centre, model.scale, model.decision_weights, *model.calibration, *weights):
        digest.update(np.asarray(values).tobytes())
    return digest.hexdigest()[:32]
