"""Compare frozen features by repeated cross-validation on ISIC 2016's training set, ham224 and ham_lesions.

No test set is read. Every set-up gets the same grouped folds, the default head and `threshold`. Features are kept in
the work folder, so a stopped run goes on. Without a GPU, choose few --backbones and --views.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from altering import framed, off_centre
from joblib import Parallel, delayed
from measuring import arguments, datasets, parse, table
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import twostage
from twostage._runtime.machine import cores
from twostage.backbones.engines import Engine, fastest_precision
from twostage.backbones.naming import embedder_named
from twostage.backbones.presets import PRESETS
from twostage.data.images import read_image
from twostage.data.views import VIEW_COUNTS, VIEWS
from twostage.formats.embedder import FLOAT32, INT8

SETS = ("isic2016", "ham224", "ham_lesions")
CHANGES = {"as they are": None, "off-centre": off_centre, "framed": framed}


def on_threads(work, items):
    return Parallel(cores(), backend="threading")(map(delayed(work), items))


@cache
def rows_of(name):
    return twostage.embed(**datasets(options.data)[name], output=options.work / f"accuracy-{name}.h5")


@cache
def pixels_of(name, change):
    def read(item):
        row, path = item
        image = Image.fromarray(read_image(path, 224).pixels)
        return np.asarray(CHANGES[change](image, np.random.default_rng(row)) if CHANGES[change] else image)

    return np.stack(on_threads(read, enumerate(rows_of(name).dataset.paths)))


@cache
def network_of(embedder):
    return Engine(embedder, "auto", 10_000, cores()).start()[0]


def features_of(name, backbone, view=0, precision=None, change="as they are"):
    """Return one view's features, by default at the precision that `embed` would choose here."""
    embedder = embedder_named(backbone)
    embedder = replace(embedder, precision=precision or fastest_precision(embedder.precision, "auto"))
    path = options.work / f"accuracy-{name}-{backbone}-{embedder.width}-{view}-{embedder.precision}-{change}.npy"
    if not path.exists():
        pixels = VIEWS[view].of(pixels_of(name, change))
        np.save(path, np.concatenate(on_threads(network_of(embedder), np.split(pixels, range(64, len(pixels), 64)))))
    return np.load(path)


@cache
def folds_of(name):
    labels, groups = rows_of(name).dataset.labels, rows_of(name).groups
    splitters = (StratifiedGroupKFold(5, shuffle=True, random_state=seed) for seed in range(options.repeats))
    return [fold for splitter in splitters for fold in splitter.split(labels, labels, groups)]


def scores(name, *versions):
    """Train on the first version of the features, and return balanced accuracy and AUC on each, as means over folds."""
    labels = rows_of(name).dataset.labels

    def one_fold(item):
        seed, (training, held) = item
        head = twostage.Head(technique="threshold", random_state=seed).fit(versions[0][training], labels[training])
        for features in versions:
            outputs = head.model_.outputs(features[held, None])
            aucs = [roc_auc_score(labels[held] == label, own) for label, own in enumerate(outputs.probabilities.T)]
            yield balanced_accuracy_score(labels[held], outputs.decision.argmax(axis=1)), np.mean(aucs)

    return np.mean(on_threads(lambda item: list(one_fold(item)), enumerate(folds_of(name))), axis=0)


def cells(pairs):
    return [f"{accuracy:.3f} / {auc:.3f}" for accuracy, auc in pairs]


def by_views():
    for backbone in options.backbones:
        for count in options.views:
            means = (sum(features_of(name, backbone, view) for view in range(count)) / count for name in options.sets)
            yield f"`{backbone}`", count, *cells(scores(*pair)[0] for pair in zip(options.sets, means, strict=True))


def by_precision():
    for backbone in (name for name in options.backbones if PRESETS[name].eight_bit_layers):
        for order in ((FLOAT32, INT8), (INT8, FLOAT32)):
            found = [scores(name, *(features_of(name, backbone, 0, one) for one in order)) for name in options.sets]
            for scored, pairs in zip(order, zip(*found, strict=True), strict=True):
                yield f"`{backbone}`", order[0], scored, *cells(pairs)


def by_change():
    for change in list(CHANGES)[1:]:
        for backbone in options.backbones:
            pairs = (scores(name, features_of(name, backbone, change=change))[0] for name in options.sets)
            yield change, f"`{backbone}`", *cells(pairs)


PARTS = {
    "features": (["backbone", "views"], by_views),
    "precision": (["backbone", "trained on", "scored on"], by_precision),
    "altered": (["images", "backbone"], by_change),
}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--backbones", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--views", nargs="+", type=int, choices=VIEW_COUNTS, default=[1])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parse(parser)
    for part in options.only:
        table(f"{part}: balanced accuracy / AUC", [*PARTS[part][0], *options.sets], PARTS[part][1]())
