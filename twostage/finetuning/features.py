"""The features of decoded images, from a network in Keras or, where that is quicker, in LiteRT."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from twostage._runtime.arrays import Floats, Images, Ints
from twostage._runtime.machine import cores
from twostage._runtime.messages import progress
from twostage._runtime.workers import Pool
from twostage.backbones.engines import Engine, fastest_precision
from twostage.backbones.faults import finite
from twostage.backbones.litert import ConversionError
from twostage.backbones.runtime import gpu
from twostage.data.views import VIEWS, views
from twostage.finetuning.pixels import PixelFile
from twostage.formats.embedder import INT8, Embedder

_WORTH_CONVERTING = 2000
"""On a CPU, LiteRT saves more time on this many views than it takes to convert a network."""


@dataclass(frozen=True)
class Extractor:
    """Runs a network over the rows of a pixel file."""

    embed: Callable[[Images], Floats]
    batch: int
    threads: int = 1

    def __call__(
        self, pixels: PixelFile, rows: Ints, count: int = 1, which: Ints | None = None, title: str = ""
    ) -> Floats:
        """Return (rows, count, width) features of the first `count` views, or of view `which` of each row."""
        size = max(1, 4 * self.batch // count)

        def part(start: int) -> tuple[int, Floats]:
            images: Images = pixels.read(rows[start : start + size])
            if which is not None:
                images = [VIEWS[view].of(image) for image, view in zip(images, which[start:], strict=False)]
            elif count > 1:
                images = [view for image in images for view in views(image, count)]
            return start, finite(self.embed(images))

        found = {}
        with progress(title, len(rows), "image") if title else nullcontext() as bar:
            for start, features in Pool(self.threads).run(part, [(start,) for start in range(0, len(rows), size)]):
                found[start] = features
                if bar:
                    bar.update(len(features) // count)
        return np.concatenate([found.pop(start) for start in sorted(found)]).reshape(len(rows), count, -1)


def quickest(embedder: Embedder, view_count: int, in_keras: Callable[[], Extractor]) -> tuple[Extractor, Embedder]:
    """Return what embeds so many views soonest, and the record of its features. A model then runs as it was scored."""
    if not gpu() and view_count >= _WORTH_CONVERTING:
        converted = replace(embedder, precision=fastest_precision(INT8, "litert"))
        # The converter refuses a network whose output it does not reproduce, as after training at a high rate.
        with suppress(ConversionError):
            return Extractor(Engine(converted, "litert", view_count, cores()).start()[0], 8, cores()), converted
    return in_keras(), embedder
