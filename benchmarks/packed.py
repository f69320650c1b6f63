"""Embed the same small images as loose files and from each kind of archive, and compare rate and memory.

The images are drawn. MobileNetV2 is the quickest backbone, so it shows the cost of reading best.
"""

import io
import zipfile

import h5py
import numpy as np
import pyarrow as pa
from measuring import TWOSTAGE, arguments, parse, table, timed
from PIL import Image
from pyarrow import parquet

SIDE = 64
KINDS = ("loose", "zip", "hdf5", "npz", "parquet")


def draw(number):
    coarse = np.random.default_rng(number).integers(90, 220, (6, 6, 3), np.uint8)
    Image.fromarray(coarse).resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write(folder, count):
    """Write the images in every form. Parquet gets one row group, in which the names are not in order."""
    files = {f"im{number * 7919 % count:07}": draw(number) for number in range(count)}
    (folder / "images.loose").mkdir(parents=True)
    with zipfile.ZipFile(folder / "images.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in files.items():
            (folder / f"images.loose/{name}.jpg").write_bytes(content)
            zipped.writestr(f"{name}.jpg", content)
    with h5py.File(folder / "images.hdf5", "w") as file:
        for name, content in files.items():
            file[name] = np.bytes_(content)
    pixels = np.empty((count, SIDE, SIDE, 3), np.uint8)
    for row, content in enumerate(files.values()):
        pixels[row] = Image.open(io.BytesIO(content))
    np.savez_compressed(folder / "images.npz", images=pixels)
    parquet.write_table(pa.table({"image_id": list(files), "image": list(files.values())}), folder / "images.parquet")


def rows(folder, count, kinds):
    first = None
    for kind in kinds:
        (cache := folder / "cache.h5").unlink(missing_ok=True)
        command = *TWOSTAGE, "embed", folder / f"images.{kind}", "--backbone", "mobilenetv2", "-o", cache
        run, again = timed(*command), timed(*command)
        first = first or run
        ratio = f"{first.seconds / run.seconds:.2f}"
        yield kind, f"{count / run.seconds:.0f}", ratio, f"{run.gigabytes:.2f}", f"{again.seconds:.1f}"


if __name__ == "__main__":
    parser = arguments(__doc__, KINDS)
    parser.add_argument("--images", type=int, default=100_000)
    options = parse(parser)
    work = options.work / f"packed-{options.images}"
    if not (work / "images.parquet").exists():
        write(work, options.images)
    header = "source", "images a second", "against the first", "peak GB", "rerun, s"
    table(f"{options.images:,} images of {SIDE} pixels", header, rows(work, options.images, options.only))
