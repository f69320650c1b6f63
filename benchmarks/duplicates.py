"""Measure the search for copies and repeat photographs: what it finds, what it joins, and what it costs."""

import csv
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from altering import mangled, overlaid, turned, warped
from joblib import Parallel, delayed
from measuring import STUDY_FEATURES, arguments, datasets, parse, table
from PIL import Image

import twostage
from twostage.data.duplicates.keypoints import appearances_of
from twostage.data.groups import link
from twostage.data.images import read_image
from twostage.data.records import EarlierSearch


def altered(folder, sources, alter):
    """Save each (path, label, whether to alter it) under a name that tells nothing. Return each file's source."""

    def save(number, path, label, change):
        image = Image.open(path).convert("RGB")
        (folder / label).mkdir(parents=True, exist_ok=True)
        image = alter(image, np.random.default_rng(number)) if change else image
        image.save(folder / label / f"{number}.jpg", quality=85)

    if len(list(folder.glob("*/*.jpg"))) != len(sources):
        Parallel(-1, batch_size=64)(delayed(save)(number, *source) for number, source in enumerate(sources))
    return {str(number): path.stem for number, (path, *_) in enumerate(sources)}


def labelled_paths(cache):
    names = np.array(cache.dataset.classes)[cache.dataset.labels].tolist()
    return list(zip(map(Path, cache.dataset.paths), names, strict=True))


def augmented(ham):
    """Return 300 of the commonest class once each, and 50 of every other class with four copies each."""
    commonest, sources = ham.dataset.classes[ham.dataset.counts.argmax()], []
    for label in ham.dataset.classes:
        paths = [path for path, name in labelled_paths(ham) if name == label]
        count, copies = (300, 1) if label == commonest else (50, 5)
        sources += [(path, label, copy > 0) for path in paths[-count:] for copy in range(copies)]
    return sources


def pairs(*numberings):
    """Return how many pairs of rows agree in every numbering."""
    counts = np.unique(np.column_stack(numberings), axis=0, return_counts=True)[1]
    return (counts * (counts - 1) // 2).sum()


def numbered(cache, truth):
    return np.unique([truth[name] for name in cache.dataset.ids], return_inverse=True)[1]


def score(cache, work, groups=None):
    """Return the balanced accuracy of `logit-adjust`, with the search's groups or with the given ones alone."""
    if groups is not None:
        labels = np.array(cache.dataset.classes)[cache.dataset.labels]
        np.savez(work / "given.npz", features=cache.features, labels=labels, groups=groups)
        cache = twostage.import_features(work / "given.npz", output=work / "given.h5", overwrite=True)
    results = twostage.balance_all(cache, techniques="logit-adjust", repeats=3, output=work / "report", overwrite=True)
    entry = next(entry for entry in results.techniques if entry["name"] == "logit-adjust")
    return f"{entry['validation']['balanced_accuracy']:.3f}"


def found(options, ham):
    def row(name, cache, truth):
        true, links = numbered(cache, truth), cache.links
        shares = (f"{pairs(true, numbers) / pairs(true):.1%}" for numbers in (links.lookalikes, links.pictures))
        scores = (score(cache, options.work, groups) for groups in (np.arange(len(true)), None, true))
        return name, f"{len(true):,}", *shares, *scores

    for alter in turned, warped, mangled:
        folder = options.work / alter.__name__
        truth = altered(folder, augmented(ham), alter)
        yield row(alter.__name__, twostage.embed(folder, **STUDY_FEATURES, output=folder.with_suffix(".h5")), truth)
    given, bare = datasets(options.data)["ham_lesions"], options.work / "without-ids.csv"
    with given["labels"].open() as file:
        rows = list(csv.DictReader(file))
    bare.write_text("image,label\n" + "".join(f"{row['image_id']},{row['dx']}\n" for row in rows))
    # The folders of images, since the table beside them has the ids.
    cache = twostage.embed(
        sorted(given["images"].glob("*/")), labels=bare, **STUDY_FEATURES, output=bare.with_suffix(".h5")
    )
    yield row("ham_lesions", cache, {row["image_id"]: row["lesion_id"] for row in rows})


def joined(options, ham):
    folder = options.work / "overlaid"
    truth = altered(folder, [(*source, True) for source in labelled_paths(ham)], overlaid)
    drawn_on = twostage.embed(folder, output=folder.with_suffix(".h5"))
    plain_sets = dict(zip(ham.dataset.ids, ham.links.lookalikes, strict=True))
    for name, cache, sources in (
        ("ham224", ham, ham.dataset.ids),
        ("overlaid", drawn_on, map(truth.get, drawn_on.dataset.ids)),
    ):
        sets, plain = cache.links.lookalikes, [plain_sets[source] for source in sources]
        count = (np.bincount(sets)[sets] > 1).sum()
        twostage.audit(cache, output=options.work / f"review-{name}", overwrite=True)
        yield name, f"{count} of {len(sets):,} ({count / len(sets):.2%})", pairs(sets) - pairs(sets, plain)


def cost(options, ham):
    """Time the search among the images of ham224, each with three or four warped copies."""
    paths, folder = labelled_paths(ham), options.work / "large"
    copies = [(*source, copy > 0) for source, count in zip(paths, cycle((4, 4, 4, 5))) for copy in range(count)]
    truth = altered(folder, list(islice(cycle(copies), 25_000)), warped)
    cache = twostage.embed(folder, output=folder.with_suffix(".h5"))
    order, true = np.argsort(cache.dataset.ids.astype(int)), numbered(cache, truth)
    greys = [
        np.asarray(Image.fromarray(read_image(path, 224).pixels).convert("L")) for path in cache.dataset.paths[::25]
    ]
    started = time.process_time()
    for batch in np.array_split(greys, len(greys) // 32):
        appearances_of(list(batch), [1] * len(batch))
    describing = (time.process_time() - started) / len(greys)
    most = cache.fingerprints.take(order[:-1000])
    for name, rows, new, earlier in (
        ("2,500", order[:2500], 2500, None),
        ("25,000", order, 25_000, None),
        ("1,000 added to 24,000", order, 1000, EarlierSearch(most.hashes, link(most))),
    ):
        fingerprints, started, clock = cache.fingerprints.take(rows), time.process_time(), time.perf_counter()
        groups = link(fingerprints, earlier).groups
        matching, waited = (time.process_time() - started) / new, time.perf_counter() - clock
        each = (f"{1000 * seconds:.2f}" for seconds in (describing, matching, describing + matching))
        yield name, *each, f"{waited:.1f}", f"{pairs(true[rows], groups) / pairs(true[rows]):.1%}"


PARTS = {
    "found": (found, ["set", "images", "pairs grouped", "as copies", "no groups", "groups found", "true groups"]),
    "joined": (joined, ["set", "images joined to another", "pairs not joined in ham224"]),
    "cost": (cost, ["images", "describing, ms", "matching, ms", "both, ms", "matching, s", "pairs grouped"]),
}

if __name__ == "__main__":
    options = parse(arguments(__doc__, PARTS))
    given = datasets(options.data)["ham224"]
    ham = twostage.embed(given["images"], labels=given["labels"], output=options.work / "ham224-without-ids.h5")
    for part in options.only:
        table(part, PARTS[part][1], PARTS[part][0](options, ham))
