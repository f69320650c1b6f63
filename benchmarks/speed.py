"""Time commands as whole processes, with peak memory, against the scripts in peers/ and this machine's limits.

The two timm peers need torch, torchvision and timm: name a Python that has them with --torch-python.
One-time work (converting a network, compiling the head) is done before the clock starts.
"""

import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import commands
import numpy as np
from measuring import PEERS, TWOSTAGE, arguments, datasets, distinct_jpegs, parse, table, timed
from threadpoolctl import threadpool_limits

import twostage
from twostage._runtime.machine import cores
from twostage.backbones.engines import Engine, at_fastest_precision
from twostage.backbones.naming import embedder_named
from twostage.backbones.presets import DEFAULT_BACKBONE

EMBEDDING_PEERS = {  # The two stock scripts have no DINOv2.
    "mobilenetv2": ["embed_tuned.py", "embed_keras.py", "embed_timm.py"],
    "resnet50": ["embed_tuned.py", "embed_keras.py", "embed_timm.py"],
    "dinov2-small": ["embed_tuned.py"],
}
STOCK_TRAIN = """
import sys, h5py, keras
from imblearn.over_sampling import SMOTE
with h5py.File(sys.argv[1]) as cache:
    x, y = SMOTE(k_neighbors=3, random_state=0).fit_resample(cache["features"][:], cache["labels"][:])
model = keras.Sequential([keras.layers.Dense(128, "relu"), keras.layers.Dense(int(y.max()) + 1, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(x, y, batch_size=32, epochs=40, verbose=0)
"""


def against(what, ours, peer, seconds):
    return (
        what,
        f"{ours.seconds:.2f}",
        f"{ours.gigabytes:.2f}",
        peer,
        f"{seconds:.2f}",
        f"{seconds / ours.seconds:.2f}x",
    )


def fresh(options, *words):
    """Delete the last output, so that nothing can be reused, and time the command."""
    shutil.rmtree(options.work / "out", ignore_errors=True)
    return timed(*TWOSTAGE, *words, "-o", options.work / "out" / "result")


def ham224(options, backbone=DEFAULT_BACKBONE):
    output = options.work / f"ham224-{backbone}.h5"
    return twostage.embed(**datasets(options.data)["ham224"], backbone=backbone, output=output).path


def medians(options, *runs):
    """Return the median timing of each run. The runs alternate, so that changes in load affect them all."""
    turns = [[run() for run in runs] for _ in range(options.turns)]
    return [sorted(results)[options.turns // 2] for results in zip(*turns, strict=True)]


def on_every_core(work):
    """Run the work on all cores at once, twice, and return the seconds that the second time took."""
    with ThreadPoolExecutor(cores()) as pool, threadpool_limits(1):
        for _ in range(2):
            started = time.perf_counter()
            list(pool.map(lambda _: work(), range(cores())))
    return time.perf_counter() - started


def engine_seconds(backbone, images):
    """Return how long the bare engine takes for that number of images, when they are already in memory."""
    embedder = at_fastest_precision(embedder_named(backbone), "litert", images)
    engine = Engine(embedder, "litert", images, cores()).start()[0]
    sample = 500 if backbone.startswith("mobilenet") else 50
    pixels = np.random.default_rng(0).integers(256, size=(sample, 224, 224, 3), dtype=np.uint8)
    return on_every_core(lambda: engine(pixels)) * images / sample / cores()


def python_for(options, peer):
    return sys.executable if "keras" in peer else options.torch_python


def embedding(options):
    folder = distinct_jpegs(options.data, options.work / "jpegs-1000", 1000)
    what = "embed 1,000 full-size JPEGs"
    for backbone in options.backbones:
        presets, peers = [backbone, f"{backbone}-lesion"], EMBEDDING_PEERS[backbone]
        for preset in presets:
            engine_seconds(preset, 1)
        plain, lesion, bare, *theirs = medians(
            options,
            *(partial(fresh, options, "embed", folder, "--backbone", preset) for preset in presets),
            partial(engine_seconds, presets[1], 1000),
            *(
                partial(
                    timed, sys.executable if "keras" in peer else options.torch_python, PEERS / peer, folder, backbone
                )
                for peer in peers
            ),
        )
        others = {peer: own.seconds for peer, own in zip(peers, theirs, strict=True)}
        yield against(f"{what}, {backbone}", plain, *min(others.items(), key=lambda item: item[1]))
        for other in (others | {"the bare engine": bare}).items():
            yield against(f"{what}, {presets[1]}", lesion, *other)


def small_files(options):
    ours, bare = medians(
        options,
        partial(fresh, options, "embed", datasets(options.data)["ham224"]["images"]),
        partial(engine_seconds, DEFAULT_BACKBONE, 5984),
    )
    yield against("embed ham224", ours, "the bare engine", bare)


def rerun(options):
    """Embed 25,000 files twice. They repeat ham224's images, with a number appended so that every hash differs."""
    folder, sources = options.work / "many", sorted(datasets(options.data)["ham224"]["images"].iterdir())
    folder.mkdir(exist_ok=True)
    for number in range(25_000):
        (folder / f"{number}.jpg").write_bytes(sources[number % len(sources)].read_bytes() + str(number).encode())
    (options.work / "many.csv").write_text("image,label\n" + "".join(f"{n},{'abc'[n % 3]}\n" for n in range(25_000)))
    time.sleep(3)
    words = "embed", folder, "--labels", options.work / "many.csv"
    first = fresh(options, *words)
    yield against(
        "embed 25,000 files of 224 pixels", first, "the bare engine", engine_seconds(DEFAULT_BACKBONE, 25_000)
    )
    yield against(
        "the same again", timed(*TWOSTAGE, *words, "-o", options.work / "out/result"), "the first run", first.seconds
    )


def sweeps(options):
    cache = ham224(options, "mobilenetv2")
    fresh(options, "balance-all", cache, "--techniques", "tomek", "--epochs", "1")
    paper = fresh(options, "balance-all", cache, "--techniques", "paper", "--recipe", "paper", "--split", "80/10/10")
    peer = timed(sys.executable, PEERS / "sweep.py", cache, "sklearn").seconds
    yield against("the study's sweep on ham224", paper, "sweep.py sklearn", peer)
    default = fresh(options, "balance-all", ham224(options))
    yield against("the default sweep on ham224, with the default features", default, "the same", peer)
    if options.keras_sweep:
        peer = timed(sys.executable, PEERS / "sweep.py", cache, "keras").seconds
        yield against("the study's sweep on ham224", paper, "sweep.py keras", peer)


def report(options):
    """Time the writing of the report alone, from the results of a default sweep."""
    from twostage.report import write_report

    folder = options.work / "report"
    shutil.rmtree(folder, ignore_errors=True)
    results = twostage.balance_all(ham224(options), output=folder)
    started = time.perf_counter()
    write_report(results, folder)
    seconds, megabytes = time.perf_counter() - started, (folder / "report.html").stat().st_size / 1e6
    yield f"the default sweep's report on ham224, {megabytes:.1f} MB", f"{seconds:.2f}", "", "", "", ""


def training(options):
    cache = ham224(options)
    peer = timed(sys.executable, "-c", STOCK_TRAIN, cache).seconds
    for technique in ("logit-adjust", "smote"):
        yield against(
            f"train {technique} on ham224",
            fresh(options, "train", cache, "--technique", technique),
            "Keras with SMOTE",
            peer,
        )


def head_step(options):
    from twostage.formats.cache import read_cache

    cache = read_cache(ham224(options))
    for recipe, batch, epochs in (("paper", 32, 40), ("tuned", 128, 40)):
        head = twostage.Head(recipe=recipe, epochs=1).fit(cache.features, cache.dataset.labels)
        started = time.perf_counter()
        head.set_params(epochs=epochs).fit(cache.features, cache.dataset.labels)
        step = (time.perf_counter() - started) / epochs / np.ceil(len(cache.groups) / batch)
        inputs, kernel = cache.features[:batch], head.model_.heads[0][0].kernel
        with threadpool_limits(1):
            started = time.perf_counter()
            for _ in range(1000):
                inputs.T @ (inputs @ kernel)
        products = (time.perf_counter() - started) / 1000
        yield (
            f"a head step at batch {batch}",
            f"{step:.6f}",
            "",
            "its two matrix products",
            f"{products:.6f}",
            f"{products / step:.2f}x",
        )


def small_commands(options):
    def best(*command):
        return min(timed(*command) for _ in range(5))

    cache, model = ham224(options), options.work / "ham224.model"
    model.unlink(missing_ok=True)
    twostage.train(cache, technique="none", output=model)
    bare = best(sys.executable, "-c", "import click, numpy, h5py").seconds
    image = next((options.data / "fullsize").iterdir())
    for what, words in {
        "--help": ["--help"],
        "info on ham224": ["info", cache],
        "info on a model": ["info", model],
        "predict one full-size image": ["predict", model, image],
    }.items():
        yield against(what, best(*TWOSTAGE, *words), "importing click, numpy and h5py", bare)
    demo = fresh(options, "demo")
    yield "demo", f"{demo.seconds:.2f}", f"{demo.gigabytes:.2f}", "", "", ""


PARTS = {
    "embed": embedding,
    "ham224": small_files,
    "rerun": rerun,
    "sweep": sweeps,
    "report": report,
    "train": training,
    "step": head_step,
    "small": small_commands,
}

if __name__ == "__main__":
    parser = arguments(__doc__, [*PARTS, "commands"])
    parser.add_argument("--torch-python", type=Path, default=sys.executable)
    parser.add_argument("--backbones", nargs="+", choices=EMBEDDING_PEERS, default=list(EMBEDDING_PEERS))
    parser.add_argument("--turns", type=int, default=3, help="how many timings each embedding's median is of")
    parser.add_argument("--keras-sweep", action="store_true", help="also time the Keras sweep, which is slow")
    options = parse(parser)
    header = ["what", "seconds", "peak GB", "against", "its seconds", "ratio"]
    table(f"{cores()} cores", header, (row for part in PARTS if part in options.only for row in PARTS[part](options)))
    if "commands" in options.only:
        table("Commands and functions", commands.HEADER, commands.rows(options))
