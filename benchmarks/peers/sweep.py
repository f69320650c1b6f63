"""The 14-technique sweep as users write it: imbalanced-learn, then a head per technique.

One 80/10/10 split, dense-128, Adam, batch 32, 40 epochs. `keras` is the usual script; `sklearn`
is the fastest stock way, MLPClassifier with a process per core. Prints each technique's balanced
accuracy on the test tenth, then the seconds for the whole.
Usage: python sweep.py CACHE.h5 keras|sklearn
"""

# The clock starts before the libraries are imported, because a user waits for the imports too.
# ruff: noqa: E402

import sys
import time
import warnings

start = time.perf_counter()
import h5py
import joblib
import numpy as np
from imblearn import combine, over_sampling, under_sampling
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

with h5py.File(sys.argv[1]) as cache:
    features, labels = cache["features"][:], cache["labels"][:]
x, rest_x, y, rest_y = train_test_split(features, labels, test_size=0.2, stratify=labels, random_state=0)
_, test_x, _, test_y = train_test_split(rest_x, rest_y, test_size=0.5, stratify=rest_y, random_state=0)
class_count = labels.max() + 1

smote = over_sampling.SMOTE(k_neighbors=3, random_state=0)
samplers = {  # slowest first; several samplers vote
    "smote-tomek": [combine.SMOTETomek(smote=smote)],
    "smote-enn": [combine.SMOTEENN(smote=smote)],
    "smote": [smote],
    "adasyn": [over_sampling.ADASYN(random_state=0)],
    "ros": [over_sampling.RandomOverSampler(random_state=0)],
    "bagging": [under_sampling.RandomUnderSampler(replacement=True, random_state=i) for i in range(10)],
    "none": [None],
    "tomek": [under_sampling.TomekLinks()],
    "ncr": [under_sampling.NeighbourhoodCleaningRule(n_neighbors=3)],
    "cluster-centroids": [under_sampling.ClusterCentroids(random_state=0)],
    "rus": [under_sampling.RandomUnderSampler(random_state=0)],
    **{f"nearmiss{v}": [under_sampling.NearMiss(version=v)] for v in (1, 2, 3)},
}


def keras_head(x, y):
    import keras

    model = keras.Sequential([keras.layers.Dense(128, "relu"), keras.layers.Dense(int(class_count), "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, batch_size=32, epochs=40, verbose=0)
    return model.predict(test_x, verbose=0).argmax(1)


def sklearn_head(x, y):
    warnings.simplefilter("ignore")
    model = MLPClassifier((128,), alpha=0, batch_size=32, max_iter=40, n_iter_no_change=40, random_state=0)
    return model.fit(x, y).predict(test_x)


head, jobs = {"keras": (keras_head, 1), "sklearn": (sklearn_head, -1)}[sys.argv[2]]


def score(name):
    votes = [head(*(sampler.fit_resample(x, y) if sampler else (x, y))) for sampler in samplers[name]]
    return balanced_accuracy_score(test_y, np.eye(class_count)[votes].sum(0).argmax(1))


for name, value in zip(samplers, joblib.Parallel(jobs)(map(joblib.delayed(score), samplers)), strict=True):
    print(f"{name:18} {value:.3f}")
print(f"{time.perf_counter() - start:.1f}")
