"""Time and peak memory at the shapes of ISIC 2019 and ISIC 2024, on made-up features. It measures no accuracy."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import TWOSTAGE, table, timed
from scipy.ndimage import gaussian_filter

import twostage
from twostage.backbones.presets import DEFAULT_BACKBONE, PRESETS
from twostage.sampling.techniques import BY_NAME

ALL_PAIRS = [name for name, technique in BY_NAME.items() if technique.all_pairs]
WIDTH = PRESETS[DEFAULT_BACKBONE].width
COPY_SEARCH = """
import sys, numpy
from twostage.data.duplicates.thumbnails import find_copies
thumbnails = numpy.load(sys.argv[1])
find_copies(thumbnails, numpy.arange(len(thumbnails)) < int(sys.argv[2]), lambda *pairs: None)
"""
SHAPES = {  # class counts, patients
    "isic2019": ((12875, 4522, 3323, 2624, 867, 628, 253, 239), 0),
    "40k": ((39_960, 40), 0),
    "400k": ((399_600, 400), 0),
    "40k-patients": ((39_840, 160), 100),
    "400k-patients": ((398_400, 1600), 1000),
}


def make_up(path, counts, patients):
    """Save made-up features: a noisy ReLU of 64 latent variables, whose means depend on the class and the patient."""
    random = np.random.default_rng(0)
    labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
    traits = random.normal(size=(len(labels), 64)) + random.normal(size=(len(counts), 64))[labels] * 0.25
    groups = {"groups": random.integers(patients, size=len(labels))} if patients else {}
    if patients:
        traits += random.normal(size=(patients, 64))[groups["groups"]] * 0.5
    features = traits.astype(np.float32) @ random.standard_normal((64, WIDTH), np.float32)
    for start in range(0, len(labels), 10_000):
        block = features[start : start + 10_000]
        np.maximum(block / 8 + random.standard_normal(block.shape, np.float32) * 0.3, 0, out=block)
    np.savez(path, features=features, labels=labels, **groups)


def draw_thumbnails(path, count):
    """Save mottled dark ellipses on vignetted skin. They resemble each other, as dermoscopy images do."""
    random, thumbnails = np.random.default_rng(0), np.empty((count, 2, 32, 32), np.uint8)
    y, x = np.mgrid[-1:1:32j, -1:1:32j]
    for block in np.array_split(thumbnails, count // 1000):
        across, down, slant, wide, tall, depth, vignette = random.random((7, len(block), 1, 1))
        for view, zoom in enumerate((1, 0.75)):
            u, v = x * zoom - (across - 0.5) / 2, y - (down - 0.5) / 2
            distance = ((u + (slant - 0.5) * v) / (0.2 + 0.6 * wide)) ** 2 + (v / (0.2 + 0.6 * tall)) ** 2
            grey = 190 - (40 + 80 * depth) / (1 + distance**3) - 30 * vignette * ((x * zoom) ** 2 + y**2)
            block[:, view] = (grey + gaussian_filter(random.normal(0, 12, grey.shape), (0, 1, 1))).clip(0, 255)
    np.save(path, thumbnails)


def measure(name, work, all_pairs):
    """Return the time and memory of each step, and print each command's own time estimates to stderr."""
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    make_up(work / "made.npz", *SHAPES[name])
    cache, model, rest = work / "made.h5", work / "made.model", ",".join(sorted(BY_NAME.keys() - ALL_PAIRS))
    steps = {
        "import-features": ["import-features", work / "made.npz", "-o", cache],
        "info": ["info", cache],
        "audit": ["audit", cache],
        "train, logit-adjust": ["train", cache, "--technique", "logit-adjust", "-o", model],
        "predict, and score": ["predict", model, cache, "-o", work / "predicted.csv"],
        "balance-all": ["balance-all", cache, "-o", work / "report", *([] if all_pairs else ["--techniques", rest])],
    }
    found = {title: timed(*TWOSTAGE, *words) for title, words in steps.items()}
    entries = twostage.read_results(work / "report").techniques
    if not SHAPES[name][1]:
        draw_thumbnails(work / "thumbnails.npy", sum(SHAPES[name][0]))
        for title, fresh in {"the thumbnail search": 10**9, "the thumbnail search, 1,000 new images": 1000}.items():
            found[title] = timed(sys.executable, "-c", COPY_SEARCH, work / "thumbnails.npy", fresh)
    for title, step in found.items():
        print(
            name, title, f"{step.seconds:.1f} s", *re.findall(r".*(?:about|roughly) \d.*", step.output), file=sys.stderr
        )
    print(name, *(f"{e['name']} {e['seconds']:.0f} s {e['status']};" for e in entries), file=sys.stderr)
    return found


def cell(step, smaller):
    if not step:
        return ""
    growth = f" ({step.seconds / smaller.seconds:.1f}x, {step.gigabytes / smaller.gigabytes:.1f}x)" if smaller else ""
    return f"{step.seconds:.1f} s, {step.gigabytes:.1f} GB{growth}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "twostage-scale"))
    parser.add_argument("--no-all-pairs", action="store_true", help=f"leave out {', '.join(ALL_PAIRS)}")
    options = parser.parse_args()
    shapes = {name: measure(name, options.work, not options.no_all_pairs) for name in options.only}
    tenths = {name: shapes.get(name.replace("400k", "40k"), {}) if "400k" in name else {} for name in shapes}
    titles = dict.fromkeys(title for steps in shapes.values() for title in steps)
    rows = ([title, *(cell(shapes[name].get(title), tenths[name].get(title)) for name in shapes)] for title in titles)
    table("Made-up features; in brackets, growth of time and memory from a tenth of the rows", ["step", *shapes], rows)
