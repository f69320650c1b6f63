"""Time every command and its Python function on a small and a large set. Run it with `speed.py --only commands`."""

import logging
import shutil
import time
from contextlib import chdir

import numpy as np
from measuring import TWOSTAGE, datasets, timed

import twostage
from twostage.backbones.runtime import load_keras

SETS = ("isic2016-test", "ham_lesions")
HEADER = ["command", *(f"{name}: {what}" for name in SETS for what in ("command, s", "function, s", "peak GB"))]


def steps(images, **tables):
    """Return each command with its arguments and options. Later ones read what earlier ones wrote."""
    tuning = {"backbone": "mobilenetv2", "epochs": 1}
    return {
        "embed": ([images], {**tables, "output": "cache.h5"}),
        "embed, nothing new": ([images], {**tables, "output": "cache.h5"}),
        "embed, timm's resnet18": ([images], {**tables, "backbone": "timm:resnet18", "output": "timm.h5"}),
        "import-features": (["../features.npz"], {"output": "imported.h5"}),
        "info": (["cache.h5"], {}),
        "audit": (["cache.h5"], {}),
        "audit, with its page": (["cache.h5"], {"output": "audit"}),
        "balance-all": (["cache.h5"], {"output": "report"}),
        "balance-all, nothing new": (["cache.h5"], {"output": "report"}),
        "balance-all, two caches": ([["cache.h5", "timm.h5"]], {"output": "both"}),
        "redraw": (["report"], {}),
        "train, logit-adjust": (["cache.h5"], {"technique": "logit-adjust", "output": "head.model"}),
        "predict, and score the cache": (["head.model", "cache.h5"], {"output": "cache.csv"}),
        "predict, the images": (["head.model", images], {"output": "images.csv"}),
        "evaluate, the cache": (["../fifth.model", "cache.h5"], {"output": "evaluated"}),
        "explain, a fortieth of the images": (["../fifth.model", "../fortieth"], {"output": "explained"}),
        "export, .tflite": (["head.model"], {"output": "model.tflite"}),
        "finetune, one epoch of MobileNetV2": ([images], {**tables, **tuning}),
    }


def both_ways(folder, title, arguments, options):
    """Time a step as a command in a new process, then as a function in this process. Each has its own folder."""
    name = title.partition(",")[0]
    with chdir(folder / "command"):
        words = [word for argument in arguments for word in (argument if isinstance(argument, list) else [argument])]
        command = timed(*TWOSTAGE, name, *words, *(f"--{key}={value}" for key, value in options.items()))
    with chdir(folder / "function"):
        started = time.perf_counter()
        getattr(twostage, name.replace("-", "_"))(*arguments, **options)
        return f"{command.seconds:.2f}", f"{time.perf_counter() - started:.2f}", f"{command.gigabytes:.2f}"


def rows(options):
    """Yield a row for each step. Libraries are loaded before a function is timed, as they would be in a notebook."""
    logging.getLogger("twostage").setLevel(logging.ERROR)
    root = options.work / "commands"
    shutil.rmtree(root, ignore_errors=True)
    sets = {root / name: datasets(options.data)[name] for name in SETS}
    for folder, given in sets.items():
        cache = twostage.embed(**given, output=folder / "warm.h5")
        twostage.balance_all(cache, epochs=1, output=folder / "warm")
        # `evaluate` scores only images that the model has not seen.
        fifth = twostage.embed(**given | {"images": list(cache.dataset.paths[::5])}, output=folder / "fifth.h5")
        twostage.train(fifth, technique="logit-adjust", output=folder / "fifth.model")
        (folder / "fortieth").mkdir()
        for path in cache.dataset.paths[1::40]:
            shutil.copy(path, folder / "fortieth")
        np.savez(folder / "features.npz", features=cache.features, labels=cache.dataset.labels)
        for way in ("command", "function"):
            (folder / way).mkdir()
    load_keras()
    for title in steps(None):
        yield title, *(cell for at, given in sets.items() for cell in both_ways(at, title, *steps(**given)[title]))
