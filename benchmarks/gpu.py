"""On a GPU: agreement with the reference features, and `embed` and `finetune` against scripts that use timm.

The peers need torch and timm. Set KERAS_BACKEND=jax to run under JAX.
To try the script itself on a CPU, add --files 160 --dataset isic2016-test --epochs 2 --steps 3.
"""

import runpy
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from measuring import PEERS, TWOSTAGE, arguments, datasets, distinct_jpegs, parse, table, timed

import twostage

REFERENCE = Path(__file__).resolve().parents[1] / "tests/backbones/reference"
FOLDER = "IMAGE_FOLDER"


def agreement(options):
    """Compare the compiled engine's features with those that timm and transformers gave for the same pixels."""
    from twostage.backbones.engines import Engine
    from twostage.backbones.presets import PRESETS

    reference = np.load(REFERENCE / "features.npz")
    pixels = runpy.run_path(str(REFERENCE / "pixels.py"))["drawn_pixels"]()
    for backbone in (name for name in reference if name not in ("pixels_sha256", "versions")):
        ours = Engine(PRESETS[backbone].embedder(1), "compiled", len(pixels), 1).start()[0](pixels)
        theirs = reference[backbone]
        cosines = (ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
        yield backbone, f"{cosines.min():.6f}"


def embedding(options):
    """Time a small and a large folder. The rate comes from their difference, so it leaves out start-up."""
    sizes = options.files // 10, options.files
    folders = [distinct_jpegs(options.data, options.work / f"jpegs-{size}", size) for size in sizes]
    cache = options.work / "gpu.h5"

    def measured(command):
        seconds = []
        for folder in folders:
            cache.unlink(missing_ok=True)
            seconds.append(timed(*(folder if part == FOLDER else part for part in command)).seconds)
        return (sizes[1] - sizes[0]) / (seconds[1] - seconds[0]), seconds[1]

    for backbone in options.backbones:
        rate, seconds = measured([*TWOSTAGE, "embed", FOLDER, "--backbone", backbone, "-o", cache])
        for peer in ("embed_timm.py", "embed_tuned.py"):
            theirs = measured([options.torch_python, PEERS / peer, FOLDER, backbone.split("-lesion")[0]])
            rates = f"{rate:,.0f}", peer, f"{theirs[0]:,.0f}", f"{rate / theirs[0]:.2f}x"
            yield backbone, *rates, f"{seconds:.1f}", f"{theirs[1]:.1f}"


def finetuning(options):
    peer = float(timed(options.torch_python, PEERS / "finetune_timm.py", "resnet50", options.steps).output.split()[-1])
    folder = options.work / "gpu-finetune"
    shutil.rmtree(folder, ignore_errors=True)
    started = time.perf_counter()
    results = twostage.finetune(
        **datasets(options.data)[options.dataset], backbone="resnet50", epochs=options.epochs, output=folder
    )
    entry = results["balanced"]
    rate = sum(entry["counts_after"].values()) / np.median(entry["history"]["seconds"][1:])
    yield (
        results.data["protocol"]["device"],
        f"{rate:,.0f}",
        f"{peer:,.0f}",
        f"{rate / peer:.2f}x",
        f"{time.perf_counter() - started:.0f}",
    )


PARTS = {
    "embed": (["backbone", "images/s", "against", "its images/s", "ratio", "all files, s", "its s"], embedding),
    "finetune": (["device", "images/s", "timm images/s", "ratio", "whole command, s"], finetuning),
    "agreement": (["backbone", "least cosine to the reference"], agreement),
}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--torch-python", type=Path, default=sys.executable)
    parser.add_argument("--backbones", nargs="+", default=["mobilenetv2", "resnet50"])
    parser.add_argument("--files", type=int, default=25_000)
    parser.add_argument("--dataset", default="ham224")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--steps", type=int, default=100, help="of the peer's fine-tuning")
    options = parse(parser)
    # `embed` runs first. The other parts hold the GPU's memory in this process, and its child processes need it.
    for part in sorted(options.only, key=list(PARTS).index):
        table(part, PARTS[part][0], PARTS[part][1](options))
