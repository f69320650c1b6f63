"""Helpers for the benchmarks: their options, the image sets, timing a whole process and printing a table."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from joblib import Parallel, delayed
from PIL import Image
from PIL.JpegImagePlugin import get_sampling

TWOSTAGE = [sys.executable, "-m", "twostage"]
PEERS = Path(__file__).resolve().parent / "peers"
STUDY_FEATURES = {"backbone": "mobilenetv2", "precision": "float32"}


class Timed(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory of the process and its children together."""
    output: str


def arguments(description, parts=()):
    """Return a parser for DATA, a work folder and the parts to run. Pass it to `parse`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA", type=Path, help="the folder that benchmarks/prepare.py builds")
    parser.add_argument("--work", type=Path, help="where caches and reports go (default: a temporary folder)")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    return parser


def parse(parser):
    """Return the options, with absolute paths and a work folder that exists."""
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"there is no folder {options.data}. Build it with `python benchmarks/prepare.py {options.data}`.")
    options.data = options.data.resolve()
    # Later runs reuse the files in the work folder, so each DATA gets its own.
    name = f"twostage-benchmarks-{short_digest(options.data)}"
    options.work = (options.work or Path(tempfile.gettempdir(), name)).resolve()
    options.work.mkdir(parents=True, exist_ok=True)
    return options


def short_digest(value):
    return hashlib.sha256(str(value).encode()).hexdigest()[:8]


def datasets(data):
    """Return the images and tables of each set, as keyword arguments for `twostage.embed`."""
    isic, ham, lesions = (data / name for name in ("isic2016", "ham224", "ham_lesions"))
    return {
        "isic2016": {"images": isic / "train", "labels": isic / "ISBI2016_ISIC_Part3_Training_GroundTruth.csv"},
        "isic2016-test": {"images": isic / "test", "labels": isic / "ISBI2016_ISIC_Part3_Test_GroundTruth.csv"},
        "ham224": {"images": ham / "images", "labels": ham / "labels.csv", "metadata": ham / "metadata.csv"},
        "ham_lesions": {"images": lesions, "labels": lesions / "HAM10000_metadata.csv"},
    }


def timed(*command, **environment):
    """Run a command to its end, and return its wall time, peak memory and output."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=os.environ | environment)
        # Memory is sampled only ten times a second, so that the sampling does not slow the command.
        with ThreadPoolExecutor(1) as waiter:
            ended = waiter.submit(lambda: (process.wait(), time.perf_counter())[1])
            while not wait([ended], 0.1 if peak else 0.05).done:
                with suppress(psutil.Error):
                    family = [top := psutil.Process(process.pid), *top.children(recursive=True)]
                    peak = max(peak, sum(one.memory_info().rss for one in family))
        seconds = ended.result() - started
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{text}")
    return Timed(seconds, peak / 1e9, text)


def distinct_jpegs(data, folder, count):
    """Return a folder of `count` different full-size JPEGs.

    Each is a file of DATA/fullsize, shifted by whole JPEG blocks and saved at its original quality, so that it takes
    about as long to decode as the original.
    """
    sources = sorted((data / "fullsize").glob("*.jpg"))

    def make(first):
        source = Image.open(sources[first % len(sources)])
        pixels = np.asarray(source)
        for number in range(first, count, 4 * len(sources)):
            shift = np.random.default_rng(number).integers(min(source.size) // 16, size=2) * 16
            image = Image.fromarray(np.roll(pixels, shift, (0, 1)))
            options = {"qtables": source.quantization, "subsampling": get_sampling(source), "comment": str(number)}
            image.save(folder / f"{number:05}.jpg", **options)

    if len(list(folder.glob("*.jpg"))) != count:
        folder.mkdir(parents=True, exist_ok=True)
        Parallel(-1)(delayed(make)(first) for first in range(4 * len(sources)))
    return folder


def table(title, header, rows):
    """Print a Markdown table, a row as soon as it is known."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
