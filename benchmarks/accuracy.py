"""Compare the accuracy of frozen set-ups by repeated cross-validation on ISIC 2016's training set and on ham224.

No test set is read. Every set-up gets the same grouped folds, the default recipe and `logit-adjust`.

For ISIC 2016, the row "with age, sex and site" needs DATA/isic2016/archive_metadata_train.csv, the ISIC Archive's
export of metadata. `twostage fetch` does not provide that file, and without it those two cells stay empty.
"""

import warnings
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from measuring import arguments, datasets, parse, table
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import twostage
from twostage.backbones.presets import PRESETS

NAMES = ("isic2016", "ham224")
LAST = {"mobilenetv2": slice(-1280, None), "resnet50": slice(-2048, None), "dinov2-small": slice(-768, -384)}
"""The columns of a `-layers` preset that hold the plain preset's features, so one embedding serves for both."""
BEST = "dinov2-small"
REPEATS = 2


def shades_of_grey(source, target):
    """Save the image with the colour of its lighting removed, by the Shades of Gray method with p = 6."""
    pixels = np.asarray(Image.open(source).convert("RGB"), np.float32)
    light = (pixels**6).mean(axis=(0, 1)) ** (1 / 6)
    Image.fromarray((pixels * np.linalg.norm(light) / light / 3**0.5).clip(0, 255).astype(np.uint8)).save(target)


def register_336_pixel_preset():
    """Add `mobilenetv2-layers` with a 336-pixel input to the presets, and return its name."""
    preset = PRESETS["mobilenetv2-layers"]
    larger = replace(preset, name="mobilenetv2-336", preprocessing=replace(preset.preprocessing, size=336))
    PRESETS[larger.name] = larger
    return larger.name


def embed_all(options, name):
    """Embed one dataset in every way that a set-up needs, and return the caches by name."""
    given = datasets(options.data)[name]
    archive_metadata = options.data / "isic2016/archive_metadata_train.csv"
    if name == "isic2016" and archive_metadata.exists():
        given["metadata"] = archive_metadata
    constant = options.work / f"{name}-constant"
    constant.mkdir(exist_ok=True)
    Parallel(-1)(delayed(shades_of_grey)(path, constant / f"{path.stem}.bmp") for path in given["images"].glob("*.jpg"))
    ways = {b: {"backbone": f"{b}-layers", "views": 8 if b in options.eight_views else 1} for b in LAST}
    ways["constant"] = {"backbone": "mobilenetv2-layers", "views": 1, "images": constant}
    ways["large"] = {"backbone": register_336_pixel_preset(), "views": 1}
    suffix = "-metadata" if "metadata" in given else ""
    return {
        way: twostage.embed(**given | settings, output=options.work / f"{name}-{way}-{settings['views']}{suffix}.h5")
        for way, settings in ways.items()
    }


def with_age_sex_and_site(features, metadata):
    """Return the features with those three columns appended, or None if the dataset lacks them."""
    if "age_approx" not in metadata:
        return None
    ages = np.array([float(age or 50) for age in metadata["age_approx"]])
    categories = np.c_[metadata["sex"], metadata["anatom_site_general"]]
    return np.c_[features, ages, OneHotEncoder(sparse_output=False).fit_transform(categories)]


def set_ups(caches):
    """Yield each set-up's name, features and classifiers. The probabilities of several classifiers are averaged."""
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
    yield "... three heads averaged", best, [twostage.Head(technique="logit-adjust", random_state=n) for n in range(3)]
    yield "... with age, sex and site", with_age_sex_and_site(best, metadata), head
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
        if features is None:
            yield name, ["", ""]
            continue
        features = np.ascontiguousarray(features, np.float32)
        means = np.mean(Parallel(-1)(delayed(one_fold)(features, labels, classifiers, *fold) for fold in folds), axis=0)
        yield name, [f"{mean:.3f}" for mean in means]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--eight-views", nargs="*", choices=LAST, default=["mobilenetv2"], help="slow without a GPU")
    options = parse(parser)
    both = zip(*(scores(embed_all(options, name)) for name in NAMES), strict=True)
    header = ["set-up", *(f"{name} {metric}" for name in NAMES for metric in ("bal. acc.", "AUC"))]
    table("Frozen set-ups", header, ([name, *first, *second] for (name, first), (_, second) in both))
