"""On a GPU: agreement with the reference features, `embed` against timm, and fine-tuning against a stock Keras `fit`.

The peer needs torch and timm. Set KERAS_BACKEND=jax to run under JAX.
To try the script itself on a CPU, add --files 160 --dataset isic2016-test --epochs 2.
"""

import re
import runpy
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from measuring import PEERS, TWOSTAGE, arguments, datasets, distinct_jpegs, parse, table, timed

import twostage

REFERENCE = Path(__file__).resolve().parents[1] / "tests/backbones/reference"
STOCK_FIT = """
import sys, time, keras, numpy as np
model = keras.Sequential([keras.applications.ResNet50(weights=None, include_top=False, pooling="avg",
    input_shape=(224, 224, 3)), keras.layers.Dropout(0.3), keras.layers.Dense(8, "softmax")])
model.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy", metrics=["accuracy"])
count = int(sys.argv[1])
x, y = np.random.default_rng(0).random((count, 224, 224, 3), "float32"), np.arange(count) % 8
model.fit(x[:64], y[:64], batch_size=32, verbose=0)
started = time.perf_counter()
model.fit(x, y, batch_size=32, epochs=2, verbose=0)
print("rate", 2 * count / (time.perf_counter() - started))
"""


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
    for backbone in options.backbones:
        ours, theirs = [], []
        for folder in folders:
            cache.unlink(missing_ok=True)
            ours.append(timed(*TWOSTAGE, "embed", folder, "--backbone", backbone, "-o", cache).seconds)
            theirs.append(timed(options.torch_python, PEERS / "embed_timm.py", folder, backbone).seconds)
        rates = [(sizes[1] - sizes[0]) / (large - small) for small, large in (ours, theirs)]
        yield (
            backbone,
            *(f"{rate:,.0f}" for rate in rates),
            f"{rates[0] / rates[1]:.1f}x",
            f"{ours[1]:.1f}",
            f"{theirs[1]:.1f}",
        )


def finetuning(options):
    stock = float(re.search(r"rate (\S+)", timed(sys.executable, "-c", STOCK_FIT, options.files // 160 * 32).output)[1])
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
        f"{stock:,.0f}",
        f"{rate / stock:.1f}x",
        f"{time.perf_counter() - started:.0f}",
    )


PARTS = {
    "embed": (["backbone", "images/s", "timm images/s", "ratio", "all files, s", "timm, s"], embedding),
    "finetune": (["device", "images/s", "stock `fit` images/s", "ratio", "all epochs, s"], finetuning),
    "agreement": (["backbone", "least cosine to the reference"], agreement),
}

if __name__ == "__main__":
    parser = arguments(__doc__, PARTS)
    parser.add_argument("--torch-python", type=Path, default=sys.executable)
    parser.add_argument("--backbones", nargs="+", default=["mobilenetv2", "resnet50"])
    parser.add_argument("--files", type=int, default=25_000)
    parser.add_argument("--dataset", default="ham224")
    parser.add_argument("--epochs", type=int, default=8)
    options = parse(parser)
    # `embed` runs first. The other parts hold the GPU's memory in this process, and its child processes need it.
    for part in sorted(options.only, key=list(PARTS).index):
        table(part, PARTS[part][0], PARTS[part][1](options))
