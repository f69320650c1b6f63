"""Which frozen set-up is the most accurate, by repeated cross-validation on ISIC 2016's training set and on ham224.

No test set is read. Every set-up gets the same grouped folds, the default recipe and `logit-adjust`.
"""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from measuring import arguments, datasets, table
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import twostage
from twostage.formats.cache import read_cache

NAMES = ("isic2016", "ham224")
LAST = {"mobilenetv2": slice(-1280, None), "resnet50": slice(-2048, None), "dinov2-small": slice(-768, -384)}
"""Where a plain preset's features lie among those of its `-layers` preset."""
BEST = "dinov2-small"
REPEATS = 2


def shades_of_grey(source, target):
    pixels = np.asarray(Image.open(source).convert("RGB"), np.float32)
    light = (pixels**6).mean(axis=(0, 1)) ** (1 / 6)
    Image.fromarray((pixels * np.linalg.norm(light) / light / 3**0.5).clip(0, 255).astype(np.uint8)).save(target)


def resized(options, size):
    """Return how to run a copy of the product with another input size, which is no option of its own."""
    copy = options.work / f"size-{size}"
    shutil.copytree(Path(twostage.__file__).parent, copy / "twostage", dirs_exist_ok=True)
    presets = copy / "twostage/backbones/presets.py"
    presets.write_text(presets.read_text().replace("SIZE = 224", f"SIZE = {size}"))
    return {"cwd": copy, "env": os.environ | {"TWOSTAGE_CACHE_DIR": str(copy)}}


def embed_all(options, name):
    """Embed one dataset in every way that a set-up needs, and return the caches by name."""
    given = datasets(options.shared)[name]
    constant = options.work / f"{name}-constant"
    constant.mkdir(parents=True, exist_ok=True)
    Parallel(-1)(delayed(shades_of_grey)(path, constant / f"{path.stem}.bmp") for path in given["images"].glob("*.jpg"))
    ways = {b: (given["images"], f"{b}-layers", 8 if b in options.eight_views else 1, 224) for b in LAST}
    ways |= {
        "constant": (constant, "mobilenetv2-layers", 1, 224),
        "large": (given["images"], "mobilenetv2-layers", 1, 336),
    }
    metadata = given.get("metadata", options.shared / "data/isic2016/archive_metadata_train.csv")

    def embed(way, images, backbone, views, size):
        path = options.work / f"{name}-{way}-{views}.h5"
        words = [images, "--labels", given["labels"], "--metadata", metadata, "--backbone", backbone, "--views", views]
        command = [sys.executable, "-m", "twostage", "embed", *map(str, words), "-o", path]
        subprocess.run(
            command, check=True, stdout=subprocess.DEVNULL, **({} if size == 224 else resized(options, size))
        )
        return read_cache(path)

    return {way: embed(way, *how) for way, how in ways.items()}


def set_ups(caches):
    """Yield each set-up's name, features and classifiers, whose scores are averaged."""
    head = [twostage.Head(technique="logit-adjust")]
    for backbone, last in LAST.items():
        views = caches[backbone].view_features
        yield f"`{backbone}`", views[:, 0, last], head
        for strength in (1, 0.003):
            regression = make_pipeline(StandardScaler(), LogisticRegression(C=strength, class_weight="balanced"))
            yield f"... by logistic regression, C={strength}", views[:, 0, last], [regression]
        if views.shape[1] > 1:
            yield "... with 8 views", views[:, :, last].mean(axis=1), head
        yield f"`{backbone}-layers`", views[:, 0], head
        if views.shape[1] > 1:
            yield "... with 8 views", views.mean(axis=1), head
        if backbone == "mobilenetv2":
            yield "... with a 336-pixel input", caches["large"].features, head
            yield "... with colour constancy", caches["constant"].features, head
    best, metadata = caches[BEST].view_features[:, 0], caches[BEST].dataset.metadata
    ages = np.array([float(age or 50) for age in metadata["age_approx"]])
    categories = OneHotEncoder(sparse_output=False).fit_transform(
        np.c_[metadata["sex"], metadata["anatom_site_general"]]
    )
    yield "... three heads averaged", best, [twostage.Head(technique="logit-adjust", random_state=n) for n in range(3)]
    yield "... with age, sex and site", np.c_[best, ages, categories], head
    yield "... beside the other two", np.hstack([caches[b].view_features[:, 0] for b in LAST]), head


def one_fold(features, labels, classifiers, training, held):
    warnings.simplefilter("ignore")
    scores = np.mean(
        [c.fit(features[training], labels[training]).predict_proba(features[held]) for c in classifiers], axis=0
    )
    auc = np.mean([roc_auc_score(labels[held] == label, column) for label, column in enumerate(scores.T)])
    return balanced_accuracy_score(labels[held], scores.argmax(axis=1)), auc


def scores(caches):
    labels, groups = caches[BEST].dataset.labels, caches[BEST].groups
    splitters = (StratifiedGroupKFold(5, shuffle=True, random_state=seed) for seed in range(REPEATS))
    folds = [fold for splitter in splitters for fold in splitter.split(labels, labels, groups)]
    for name, features, classifiers in set_ups(caches):
        features = np.ascontiguousarray(features, np.float32)
        means = np.mean(Parallel(-1)(delayed(one_fold)(features, labels, classifiers, *fold) for fold in folds), axis=0)
        yield name, [f"{mean:.3f}" for mean in means]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--eight-views", nargs="*", choices=LAST, default=["mobilenetv2"], help="slow without a GPU")
    options = parser.parse_args()
    both = zip(*(scores(embed_all(options, name)) for name in NAMES), strict=True)
    header = ["set-up", *(f"{name} {metric}" for name in NAMES for metric in ("bal. acc.", "AUC"))]
    table("Frozen set-ups", header, ([name, *first, *second] for (name, first), (_, second) in both))
