from dataclasses import replace

import numpy as np
import pytest

from twostage._runtime.threads import one_thread
from twostage.experiment.candidates import Candidate
from twostage.experiment.fitting import fit
from twostage.experiment.training_data import TrainingData
from twostage.formats.embedder import Embedder
from twostage.heads.recipes import RECIPES
from twostage.heads.table import heads_named
from twostage.sampling.specs import technique_from


@pytest.fixture(scope="session")
def fit_head():
    """A function that fits a head under a technique, on (N, width) or (N, views, width) features."""

    def fitted(head, technique, features, labels, *, groups=None, rows=None, seed=0, recipe="tuned"):
        features = features.reshape(len(labels), -1, features.shape[-1]).astype(np.float32)
        embedder = replace(Embedder.imported("test", features.shape[2]), views=features.shape[1])
        data = TrainingData(embedder, tuple("abcd"[: labels.max() + 1]), features, labels, groups=groups)
        candidate = Candidate("test", technique_from(technique), RECIPES[recipe], heads_named(head)[0])
        with one_thread(samplers=True):
            return fit(data, np.arange(len(labels)) if rows is None else rows, candidate, seed)

    return fitted
