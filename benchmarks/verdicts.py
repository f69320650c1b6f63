"""Run the real default sweep on many small samples, and count its false claims and how often its intervals hold.

On noise, the labels are unrelated to the features, so any win, recommendation or interval above chance is false.
With signal, each technique is refitted on the whole sample and scored on fresh rows, which its interval should cover.
"""

import logging
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from measuring import STUDY_FEATURES, arguments, datasets, parse, table
from sklearn.metrics import roc_auc_score

import twostage


class Setting(NamedTuple):
    features: str
    classes: int
    grouped: bool
    rare: int
    """The number of groups in the rarest class."""


SETTINGS = [Setting(*values) for values in product(("made-up", "real"), (2, 7), (False, True), (5, 12, 30, 100))]
FRESH = 300


def sizes(setting):
    """Return the number of groups in each class, commonest first."""
    others = [] if setting.classes == 2 else [max(setting.rare, count) for count in (40, 30, 20, 12, 8)]
    return [200 if setting.rare < 100 else 400, *others, setting.rare]


def made_up(setting, random):
    """Return features, labels and groups. A group's rows share most of their traits."""
    labels = np.repeat(np.arange(setting.classes), np.add(sizes(setting), FRESH))
    centres = random.normal(size=(setting.classes, 48)) * random.uniform(0.1, 0.35)
    traits = centres[labels] + random.normal(size=(len(labels), 48))
    groups = np.repeat(np.arange(len(labels)), random.integers(1, 5, len(labels)) if setting.grouped else 1)
    return traits[groups] + 0.4 * random.normal(size=(len(groups), 48)), labels[groups], groups


def real(setting, lesions):
    """Return ham_lesions, as melanoma against naevus for two classes, and with one image a lesion if ungrouped."""
    features, names, groups = lesions
    by_size = sorted(set(names), key=lambda name: -len(set(groups[names == name])))
    number = {name: at for at, name in enumerate(by_size if setting.classes == 7 else ["nv", "mel"])}
    rows = np.arange(len(names)) if setting.grouped else np.unique(groups, return_index=True)[1]
    rows = rows[np.isin(names[rows], list(number))]
    return features[rows], np.array([number[name] for name in names[rows]]), groups[rows]


def sweep(setting, signal, seed, lesions, techniques):
    """Return the results of one sweep. Of a real class, at most half of the lesions are drawn."""
    random = np.random.default_rng([seed, SETTINGS.index(setting), signal])
    features, labels, groups = real(setting, lesions) if setting.features == "real" else made_up(setting, random)
    if not signal:
        _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
        labels = random.permutation(labels[first])[group_of]
    pools = (random.permutation(np.unique(groups[labels == label])) for label in range(setting.classes))
    drawn = [pool[: min(size, len(pool) // 2)] for pool, size in zip(pools, sizes(setting), strict=True)]
    sampled = np.isin(groups, np.concatenate(drawn))
    logging.getLogger("twostage").setLevel("ERROR")
    with tempfile.TemporaryDirectory() as folder:

        def cache(name, rows):
            ids, path = [f"row{row}" for row in np.flatnonzero(rows)], Path(folder, f"{name}.npz")
            np.savez(path, features=features[rows], labels=labels[rows], groups=groups[rows], ids=ids)
            return twostage.import_features(path, output=path.with_suffix(".h5"))

        fresh = cache("fresh", ~sampled) if signal else None
        options = {"jobs": 1, "seed": seed, "output": Path(folder, "report"), "learning_curve": False}
        results = twostage.balance_all(cache("sample", sampled), test=fresh, techniques=techniques, **options)
        return results.data, results.predictions


def auc_at_the_samples_mix(parts):
    """Return the fresh rows' AUC, with each class as common as in the sample. Each class is ranked against the rest."""
    sample, fresh = parts["validation"], parts["test"].known
    shares = np.bincount(sample.labels, sample.weights) / np.bincount(fresh.labels, fresh.weights)
    truth = np.eye(len(shares))[fresh.labels]
    return roc_auc_score(truth, fresh.probabilities, sample_weight=shares[fresh.labels] * fresh.weights)


def outcome(setting, seed, lesions, techniques):
    """Return whether the sweep of noise claims anything, and which intervals of the sweep with signal hold."""
    (noise, _), (signal, rows) = (sweep(setting, has_signal, seed, lesions, techniques) for has_signal in (False, True))
    lowest = noise["techniques"][0]["validation"]["intervals"]["balanced_accuracy"][0]
    claims = bool(any(noise["beats"].values()) or noise["recommended"] or lowest > 1 / setting.classes)
    scored = [entry for entry in signal["techniques"] if entry["validation"]]

    def holding(metric, truths):
        low, high = np.transpose([entry["validation"]["intervals"][metric] for entry in scored])
        return (low <= truths) & (truths <= high)

    recalls, aucs = (holding(name, [entry["test"][name] for entry in scored]) for name in ("balanced_accuracy", "auc"))
    at_same_mix = holding("auc", [auc_at_the_samples_mix(rows[entry["name"]]) for entry in scored])
    return claims, recalls[0], recalls.mean(), aucs.mean(), at_same_mix.mean(), signal["recommended"] is not None


def summary(tasks, outcomes):
    """Yield a row for each value of each setting, and one for all runs."""
    settings = [setting for setting, _ in tasks]
    for name, values in zip(Setting._fields, zip(*settings, strict=True), strict=True):
        for value in dict.fromkeys(values):
            own = outcomes[[other == value for other in values]]
            yield f"{name}: {value}", len(own), *(f"{share:.1%}" for share in own.mean(axis=0))
    yield "all", len(outcomes), *(f"{share:.1%}" for share in outcomes.mean(axis=0))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--runs", type=int, default=10, help=f"for each of the {len(SETTINGS)} settings")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--classes", type=int, nargs="+", choices=(2, 7), default=(2, 7))
    parser.add_argument("--techniques", default="all", help="as for balance-all")
    options = parse(parser)
    cache = twostage.embed(
        **datasets(options.data)["ham_lesions"], **STUDY_FEATURES, output=options.work / "ham_lesions.h5"
    )
    lesions = cache.features, np.array(cache.dataset.classes)[cache.dataset.labels], cache.groups
    settings = [setting for setting in SETTINGS if setting.classes in options.classes]
    tasks = [(setting, options.first_seed + run) for run in range(options.runs) for setting in settings]
    work = (delayed(outcome)(*task, lesions, options.techniques) for task in tasks)
    outcomes = np.array(Parallel(-1, verbose=5)(work), float)
    intervals = ["best's interval holds", "all intervals", "AUC's", "AUC's at the same mix"]
    header = ["setting", "runs", "false claims", *intervals, "recommends"]
    table("The sweep on noise, and with signal", header, summary(tasks, outcomes))
