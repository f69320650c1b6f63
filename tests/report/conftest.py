import copy
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import twostage
from twostage.data.images import file_hash
from twostage.formats.results import Scored

EIGHT = {"MEL": 40, "NV": 120, "BCC": 30, "AK": 15, "BKL": 35, "DF": 12, "VASC": 12, "SCC": 15}
AWKWARD = {"<script>": 60, "=cmd()": 30, "a|b": 20, "50%_x": 20, "[a]\\b{$~^}`x`": 15, "long" * 20: 15}


class Broken:
    def fit_resample(self, features, labels):
        raise ValueError("<b>broke</b> & 100% \x07\udce9")


@pytest.fixture(scope="session")
def cache_of(tmp_path_factory):
    """Make a cache of overlapping clusters, with the given number of rows in each class."""

    def make(counts, seed=0):
        folder, random = tmp_path_factory.mktemp("cache"), np.random.default_rng(seed)
        labels = np.repeat(np.arange(len(counts)), list(counts.values()))
        centres = np.random.default_rng(0).normal(size=(max(60, len(counts)), 12)) * 0.5
        ids = [f"a&b_%{seed}-{row}" for row in range(len(labels))]
        features = centres[labels] + random.normal(size=(len(labels), 12))
        np.savez(folder / "x.npz", features=features, ids=ids, labels=np.array(list(counts))[labels])
        lines = [f"{name},{'fm'[row % 2]}\n" for row, name in enumerate(ids)]
        (folder / "metadata.csv").write_text("".join(["image,sex\n", *lines]))
        twostage.import_features(folder / "x.npz", metadata=folder / "metadata.csv", output=folder / "x.h5")
        return folder / "x.h5"

    return make


@pytest.fixture(scope="session")
def sweep(cache_of, tmp_path_factory):
    def run(counts, **options):
        folder = tmp_path_factory.mktemp("report")
        return twostage.balance_all(cache_of(counts), output=folder, epochs=2, jobs=1, **options)

    return run


@pytest.fixture(scope="session")
def two(sweep, cache_of):
    """With a test set that has a class that training lacks, and leaky scores."""
    test = cache_of({"benign": 40, "malignant": 12, "UNK": 5}, seed=1)
    techniques = "none,threshold,smote,rus,augment"
    return sweep({"benign": 160, "malignant": 40}, techniques=techniques, test=test, leaky=True, lr=0.05, by="sex")


@pytest.fixture
def advised(two):
    """The two-class results with advice, which recommends an entry that is not the best."""
    assert two.best != "none"
    points = [{"share": n / 160, "images": n, "score": n / 200, "interval": [n / 250, n / 180]} for n in (40, 80, 160)]
    data = copy.deepcopy(two.data) | {
        "recommended": "none",
        "advice": ["Use `none`.", "It misses <b>few</b>."],
        "learning_curve": {"technique": "none", "metric": "auc", "points": points, "statement": "More would help."},
    }
    data["protocol"] |= {
        "unit": "lesion",
        "thin_classes": {"rarity": 2},
        "losses": {"malignant": {"unreadable": 3, "blurred": 7}},
        "unknown_test_classes": {"UNK": 5},
        "intervals": "95%, by a method of the run's own",
    }
    return replace(two, data=data)


@pytest.fixture(scope="session")
def eight(sweep):
    return sweep(EIGHT, techniques="none,ros,rus,class-weight", by="sex", folds=3, repeats=2, lr=0.05)


@pytest.fixture(scope="session")
def awkward(sweep):
    return sweep(AWKWARD, techniques={"none": "none", "=</td>_[x]": "ros", "broken": Broken()}, folds=2)


@pytest.fixture
def pictured(two, tmp_path):
    """The two-class results, with a file behind each validation row."""
    dataset = two.images["validation"]
    (tmp_path / "images").mkdir()
    paths = np.array([str(tmp_path / "images" / f"{name}.jpg") for name in dataset.ids], object)
    rows = two.predictions["none"]["validation"]
    labels = rows.labels[rows.rows.argsort()]
    for path, label in zip(paths, labels, strict=True):
        Image.new("RGB", (24, 16), ("blue", "red")[label]).save(path)
    hashes = np.array([file_hash(path) for path in paths], object)
    scored = Scored(two.predictions, two.images | {"validation": dataset._replace(paths=paths, hashes=hashes)})
    return replace(two, load_scored=lambda: scored)


@pytest.fixture
def finetuned(eight):
    """The eight-class results, in the form that `finetune` writes."""
    names = {"none": "original", "ros": "augmented", "rus": "balanced", "class-weight": "focal"}
    data = copy.deepcopy(eight.data)
    for key in ("map", "cache", "cache_digest", "recommended", "advice", "learning_curve"):
        data.pop(key, None)
    data |= {"stage": "finetune", "source": "images", "best": names[eight.best], "tied": [], "beats": {"original": []}}
    data["protocol"] |= {
        "recipe": {"name": "tuned", "lr": 1e-4},
        "training": "All of it was trained.",
        "device": "a GPU",
    }
    for entry in data["techniques"]:
        del entry["map"], entry["options"]
        entry |= {
            "name": names[entry["name"]],
            "family": "run",
            "differences": {names[name]: gap for name, gap in entry["differences"].items()},
            "weights": dict.fromkeys(EIGHT, 1.0) | {"NV": 0.1},
            "added_views": {name: ["90°", "180°"] * (name == "SCC") for name in EIGHT},
        }
    scored = Scored({names[name]: rows for name, rows in eight.predictions.items()}, eight.images)
    return replace(eight, data=data, load_scored=lambda: scored)
