"""Choosing the engine for this machine, and running image files through it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec

import numpy as np

from twostage._runtime.arrays import Floats, Images
from twostage._runtime.memo import Memo
from twostage._runtime.messages import log
from twostage.backbones.backbone import Backbone
from twostage.backbones.litert import LiteRT
from twostage.backbones.presets import backbone_of
from twostage.backbones.runtime import gpu, has_driver, load_keras
from twostage.data.images import UnreadableImage, read_image
from twostage.data.views import views
from twostage.errors import ArgumentError, TwostageError
from twostage.formats.cache import Embedded
from twostage.formats.embedder import Embedder

ENGINES = ("auto", "litert", "compiled")
_GPU_BATCH, _CPU_BATCH = 32, 8
_VIEWS_A_TASK = 32
"""A task decodes this many views and then embeds them. Alternating more often would thrash the CPU's caches."""
_WORTH_A_GPU = 256
"""A CPU embeds fewer images than this in the time that a GPU takes to compile."""


@dataclass(frozen=True, eq=False)
class Engine:
    """Runs a backbone. It can be sent to a worker, and loads on first use."""

    embedder: Embedder
    choice: str
    images: int
    threads: int
    _started: Memo = field(default_factory=lambda: Memo(1))

    def __post_init__(self) -> None:
        if self.choice not in ENGINES:
            raise ArgumentError(f'--engine cannot be "{self.choice}". Choose from {", ".join(ENGINES)}.')

    @cached_property
    def backbone(self) -> Backbone:
        return backbone_of(self.embedder)

    def start(self) -> tuple[Callable[[Images], Floats], int]:
        """Return the function from pixels to features, and the size of its batches."""
        return self._started.get(None, self._start)

    def shares(self, paths: Sequence[str]) -> Iterator[Sequence[str]]:
        """Cut the files into tasks, which shrink towards the end so that the threads finish together."""
        start, least = 0, self.start()[1]
        while start < len(paths):
            size = max(least, min(_VIEWS_A_TASK // self.embedder.views, (len(paths) - start) // self.threads // 2))
            yield paths[start : start + size]
            start += size

    def _start(self) -> tuple[Callable[[Images], Floats], int]:
        few = self.images * self.embedder.views < _WORTH_A_GPU and find_spec("ai_edge_litert")
        card = None if self.choice == "litert" or (self.choice == "auto" and few) else gpu()
        if card or self.choice == "compiled":
            from twostage.backbones.compiled import Compiled
            from twostage.backbones.networks import build_network

            where = f"half precision on {card[0]}" if card else "float32 on the CPU"
            log.info(f"Engine: compiled (XLA under {load_keras().backend.backend()}), {where}.")
            batch = _GPU_BATCH if card else _CPU_BATCH
            return Compiled(build_network(self.backbone, "mixed_float16" if card else "float32"), batch), batch
        if self.choice == "auto" and not few and has_driver():
            log.warning("There is an NVIDIA GPU, but Keras cannot use it. Install twostage with its `gpu` extra.")
        threads = min(self.threads, self.images)
        engine = LiteRT(self.backbone)
        log.info(f"Engine: LiteRT, {self.backbone.precision} on {threads} CPU core{'s' * (threads > 1)}.")
        return engine, 1


def embed_files(engine: Engine, paths: Sequence[str]) -> dict[str, Embedded | str]:
    """Return each file's features, or the reason why it cannot be read."""
    found: dict[str, Embedded | str] = {}
    pictures, count = {}, engine.embedder.views
    for path in paths:
        try:
            pictures[path] = read_image(path, engine.backbone.preprocessing.size)
        except UnreadableImage as cause:
            found[path] = str(cause)
    if pictures:
        pixels = [view for picture in pictures.values() for view in views(picture.pixels, count)]
        features = engine.start()[0](pixels).reshape(len(pictures), count, -1)
        if not np.isfinite(features).all():
            raise TwostageError(
                f"{engine.embedder} gave NaN features for {paths[0]} or its batch. Try --engine litert."
            )
        for (path, picture), own in zip(pictures.items(), features, strict=True):
            found[path] = Embedded(picture.hash, picture.thumbnail, own, picture.signature)
    return found
