"""Time and peak memory at the shapes of ISIC 2019 and ISIC 2024, on made-up features. It measures no accuracy."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from measuring import TWOSTAGE, table, timed

import twostage
from twostage.balance.techniques import BY_NAME

ALL_PAIRS = ("tomek", "ncr", "smote-tomek", "smote-enn")
SHAPES = {  # class counts, width, patients
    "isic2019": ((12875, 4522, 3323, 2624, 867, 628, 253, 239), 2048, 0),
    "40k": ((39_960, 40), 1280, 0),
    "400k": ((399_600, 400), 1280, 0),
    "40k-patients": ((39_840, 160), 1280, 100),
    "400k-patients": ((398_400, 1600), 1280, 1000),
}


def make_up(path, counts, width, patients):
    """Save rectified mixtures of 64 hidden traits, which a class and a patient each shift."""
    random = np.random.default_rng(0)
    labels = random.permutation(np.repeat(np.arange(len(counts)), counts))
    traits = random.normal(size=(len(labels), 64)) + random.normal(size=(len(counts), 64))[labels] * 0.25
    groups = {"groups": random.integers(patients, size=len(labels))} if patients else {}
    if patients:
        traits += random.normal(size=(patients, 64))[groups["groups"]] * 0.5
    features = traits.astype(np.float32) @ random.standard_normal((64, width), np.float32)
    for start in range(0, len(labels), 10_000):
        block = features[start : start + 10_000]
        np.maximum(block / 8 + random.standard_normal(block.shape, np.float32) * 0.3, 0, out=block)
    np.savez(path, features=features, labels=labels, **groups)


def measure(name, work, techniques):
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    make_up(work / "made.npz", *SHAPES[name])
    steps = [
        timed(*TWOSTAGE, "import-features", work / "made.npz", "-o", work / "made.h5"),
        timed(*TWOSTAGE, "audit", work / "made.h5"),
        timed(*TWOSTAGE, "balance-all", work / "made.h5", "--techniques", techniques, "-o", work / "report"),
    ]
    entries = twostage.read_results(work / "report").techniques
    slowest = ", ".join(f"{e['name']} {e['seconds']:.0f}" for e in sorted(entries, key=lambda e: -e["seconds"])[:7])
    stopped = ", ".join(f"{e['name']} {e['status']}" for e in entries if e["status"] != "ok")
    return name, *(f"{step.seconds:.1f} s, {step.gigabytes:.1f} GB" for step in steps), slowest, stopped


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "twostage-scale"))
    parser.add_argument("--no-all-pairs", action="store_true", help=f"leave out {', '.join(ALL_PAIRS)}")
    options = parser.parse_args()
    techniques = ",".join(name for name in BY_NAME if not (options.no_all_pairs and name in ALL_PAIRS))
    header = [
        "shape",
        "import-features",
        "audit",
        "balance-all with its report",
        "slowest techniques, core seconds",
        "not run",
    ]
    table("Made-up features", header, (measure(name, options.work, techniques) for name in options.only))
