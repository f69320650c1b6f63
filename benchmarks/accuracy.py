"""Which frozen set-up is the most accurate, by repeated cross-validation on ISIC 2016's training set and on ham224.

No test set is read. Every set-up gets the same grouped folds, the default recipe and `logit-adjust`.
A GPU embeds all of this in minutes; two CPU cores take hours.
"""

import subprocess
import sys
import warnings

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
from twostage.cache import read_cache

NAMES = ("isic2016", "ham224")
LAST = {"mobilenetv2": slice(-1280, None), "resnet50": slice(-2048, None), "dinov2-small": slice(-768, -384)}
"""Where a plain preset's features lie among those of its `-layers` preset."""
BEST = "dinov2-small-layers"
REPEATS = 3
EMBED = """
import sys, twostage.backbones.presets as presets
presets.SIZE = int(sys.argv.pop())
from twostage.cli import main
main()
"""


def shades_of_grey(source, target):
    pixels = np.asarray(Image.open(source).convert("RGB"), np.float32)
    light = (pixels**6).mean(axis=(0, 1)) ** (1 / 6)
    Image.fromarray((pixels * np.linalg.norm(light) / light / 3**0.5).clip(0, 255).astype(np.uint8)).save(target)


def embed_all(options, name):
    """Embed one dataset in every way that a set-up needs, and return the caches by name."""
    given = datasets(options.shared)[name]
    constant = options.work / f"{name}-constant"
    constant.mkdir(parents=True, exist_ok=True)
    Parallel(-1)(delayed(shades_of_grey)(path, constant / f"{path.stem}.bmp") for path in given["images"].glob("*.jpg"))
    ways = {f"{backbone}-layers": (given["images"], f"{backbone}-layers", 224) for backbone in LAST}
    ways |= {"constant": (constant, BEST, 224), "large": (given["images"], BEST, 336)}
    metadata = given.get("metadata", options.shared / "data/isic2016/archive_metadata_train.csv")

    def embed(way, images, backbone, size):
        path = options.work / f"{name}-{way}.h5"
        words = [images, "--labels", given["labels"], "--metadata", metadata, "--backbone", backbone, "--views", "8"]
        command = [sys.executable, "-c", EMBED, "embed", *words, "--engine", "compiled", "-o", path, str(size)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return way, read_cache(path)

    return dict(Parallel(options.at_once, backend="threading")(delayed(embed)(way, *how) for way, how in ways.items()))


def set_ups(caches):
    """Yield each set-up's name, features and classifiers, whose scores are averaged."""
    head = [twostage.Head(technique="logit-adjust")]
    for backbone, last in LAST.items():
        views = caches[f"{backbone}-layers"].view_features
        yield backbone, views[:, 0, last], head
        for strength in (1, 0.003):
            regression = LogisticRegression(C=strength, class_weight="balanced", max_iter=300)
            yield (
                f"{backbone}, logistic regression C={strength}",
                views[:, 0, last],
                [make_pipeline(StandardScaler(), regression)],
            )
        yield f"{backbone}, 8 views", views[:, :, last].mean(axis=1), head
        yield f"{backbone}-layers", views[:, 0], head
        yield f"{backbone}-layers, 8 views", views.mean(axis=1), head
    best, metadata = caches[BEST].features, caches[BEST].dataset.metadata
    ages = np.array([float(age or 50) for age in metadata["age_approx"]])
    categories = OneHotEncoder(sparse_output=False).fit_transform(
        np.c_[metadata["sex"], metadata["anatom_site_general"]]
    )
    yield "... five heads averaged", best, [twostage.Head(technique="logit-adjust", random_state=n) for n in range(5)]
    yield "... 336-pixel input", caches["large"].features, head
    yield "... colour constancy", caches["constant"].features, head
    yield "... age, sex and site", np.c_[best, ages, categories], head
    yield "... beside the other two backbones", np.hstack([caches[f"{b}-layers"].features for b in LAST]), head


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
    parser.add_argument("--at-once", type=int, default=1, help="how many embed processes share the GPU")
    options = parser.parse_args()
    both = zip(*(scores(embed_all(options, name)) for name in NAMES), strict=True)
    header = ["set-up", *(f"{name} {metric}" for name in NAMES for metric in ("bal. acc.", "AUC"))]
    table("Frozen set-ups", header, ([name, *first, *second] for (name, first), (_, second) in both))
