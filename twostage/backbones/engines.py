"""Choosing the engine for this machine, and running image files through it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec

import numpy as np

from twostage._runtime.arrays import Floats, Images
from twostage._runtime.memo import Memo
from twostage._runtime.messages import log
from twostage.backbones.backbone import Backbone
from twostage.backbones.fallback import FallingBack, Network
from twostage.backbones.faults import FLOAT16, Fault, Kind, Settings, cause_of
from twostage.backbones.gpu_advice import why_keras_has_no_gpu, why_torch_has_no_gpu
from twostage.backbones.litert import ConversionError, LiteRT, converted
from twostage.backbones.presets import backbone_of
from twostage.backbones.runtime import gpu, is_quick_in_eight_bits, load_keras
from twostage.backbones.weights import weights_file
from twostage.data.images import read_images
from twostage.data.views import views
from twostage.errors import ArgumentError, TwostageError
from twostage.formats.cache import Embedded
from twostage.formats.embedder import FLOAT32, INT8, Embedder

ENGINES = ("auto", "litert", "compiled")
_GPU_BATCH, _CPU_BATCH = 32, 8
_AUTOCAST = "autocast"
"""In place of a policy, as PyTorch picks the precision itself."""
_VIEWS_A_TASK = 32
"""A task decodes this many views and then embeds them. Alternating more often would thrash the CPU's caches."""
_WORTH_A_GPU = 256
"""A CPU embeds fewer images than this in the time that a GPU takes to compile."""


def fastest_precision(lowest: str, engine: str) -> str:
    """Return the precision that this machine runs fastest, of float32 and the lowest that is allowed."""
    if lowest == FLOAT32 or engine == "compiled" or not (is_quick_in_eight_bits() and find_spec("ai_edge_litert")):
        return FLOAT32
    return FLOAT32 if engine == "auto" and gpu() else lowest


def _are_few(embedder: Embedder, images: int) -> bool:
    return images * embedder.views < _WORTH_A_GPU and bool(find_spec("ai_edge_litert"))


def at_fastest_precision(embedder: Embedder, engine: str, images: int) -> Embedder:
    """Return the embedder with which to apply a model here. Eight bits give way to float32 where that is faster."""
    engine = "litert" if engine == "auto" and _are_few(embedder, images) else engine
    return replace(embedder, precision=fastest_precision(embedder.precision, engine))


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

    def start(self) -> tuple[Network, int]:
        """Return the function from pixels to features, and the size of its batches."""
        return self._started.get(None, self._start)

    def embed(self, pixels: Images, source: str) -> Floats:
        """Return the features of some pixels. `source` names them if the features are not finite."""
        features = self.start()[0](pixels)
        if not np.isfinite(features).all():
            raise self._not_finite(source)
        return features

    def _not_finite(self, source: str) -> TwostageError:
        fix = "Check its weights." if self.embedder.origin or self.embedder.tuned else "Try --engine litert."
        return TwostageError(f"{self.embedder} gave NaN features for {source}. {fix}")

    def shares(self, paths: Sequence[str]) -> Iterator[Sequence[str]]:
        """Cut the files into tasks, which shrink towards the end so that the threads finish together."""
        start, least = 0, self.start()[1]
        while start < len(paths):
            size = max(least, min(_VIEWS_A_TASK // self.embedder.views, (len(paths) - start) // self.threads // 2))
            yield paths[start : start + size]
            start += size

    def _start(self) -> tuple[Network, int]:
        if self.backbone.architecture == "timm":
            return self._in_pytorch()
        needs_litert = self.backbone.architecture == "tflite" or self.backbone.precision == INT8
        if needs_litert and self.choice == "compiled":
            raise ArgumentError(f"--engine must be auto or litert for {self.embedder}, which only LiteRT runs.")
        wants_gpu = self.choice == "compiled" or (self.choice == "auto" and not _are_few(self.embedder, self.images))
        card = gpu() if wants_gpu else None
        if wants_gpu and not card and (advice := why_keras_has_no_gpu()):
            log.warning(advice)
        if not needs_litert and (card or self.choice == "compiled"):
            return self._compiled(card[0] if card else None)
        if card and self.backbone.precision == INT8:
            log.warning("Eight-bit rows are made on the CPU. For the GPU, add --precision float32 --overwrite.")
        return self._in_litert()

    def _on_cpu(self, network: Network, how: str) -> tuple[Network, int]:
        threads = min(self.threads, self.images)
        log.info(f"Engine: {how} on {threads} CPU core{'s' * (threads > 1)}.")
        return network, 1

    def _in_litert(self) -> tuple[Network, int]:
        if self.backbone.architecture == "tflite":
            return self._on_cpu(LiteRT(weights_file(self.backbone)), "LiteRT")
        try:
            network = LiteRT(converted(self.backbone))
        except ConversionError:
            if not self.backbone.origin or self.choice == "litert":
                raise
            log.info(f"LiteRT cannot run {self.backbone.name}.")
            return self._compiled(None)
        return self._on_cpu(network, f"LiteRT, {'eight bits' if self.backbone.precision == INT8 else FLOAT32}")

    def _compiled(self, card: str | None) -> tuple[Network, int]:
        from twostage.backbones.compiled import Compiled, placed
        from twostage.backbones.networks import build_network

        backend = load_keras().backend.backend()

        def build(settings: Settings) -> Network:
            how = f"compiled (XLA under {backend})" if settings.xla else f"{backend} without XLA"
            precision = "half precision" if settings.policy == FLOAT16 else FLOAT32
            log.info(f"Engine: {how}, {precision} on {card or 'the CPU'}.")
            with placed(on_cpu=not card):
                network = build_network(self.backbone, settings.policy)
                return Compiled(network, settings.batch, xla=settings.xla, on_cpu=not card)

        def give_up(fault: Fault) -> Network:
            if card:
                _announce_the_cpu(card, fault)
                return self._in_litert()[0]  # At the embedder's own precision, so never in eight bits.
            if fault.kind is Kind.OVERFLOW:
                raise self._not_finite("some of these images")
            fix = "Try --engine litert." if self.choice == "compiled" else "Try another --backbone."
            raise TwostageError(f"the CPU {fault}. {fix}")

        # A user's layers keep the precision that they were saved with. Fine-tuning can take activations past float16,
        # and ReLU6 would hide that.
        is_half = card and not self.backbone.origin and not self.backbone.weights.tuned
        first = Settings(_GPU_BATCH if card else _CPU_BATCH, FLOAT16 if is_half else FLOAT32, xla=True)
        return FallingBack(card or "CPU", first, build, give_up, needs_xla=backend == "jax"), first.batch

    def _in_pytorch(self) -> tuple[Network, int]:
        from twostage.backbones.own.timm_models import TimmNetwork, torch_gpu

        if self.choice != "auto":
            raise ArgumentError(f"--engine must be auto for {self.backbone.name}, which only PyTorch runs.")

        def on_cpu() -> tuple[Network, int]:
            return self._on_cpu(TimmNetwork(self.backbone), f"PyTorch, {FLOAT32}")

        def give_up(fault: Fault) -> Network:
            _announce_the_cpu(card or "GPU", fault)
            return on_cpu()[0]

        try:
            card = torch_gpu()
        except RuntimeError as error:  # Asking for a card's name starts it.
            _announce_the_cpu("GPU", Fault(Kind.OTHER, cause_of(error)))
            return on_cpu()
        if not card:
            if advice := why_torch_has_no_gpu():
                log.warning(advice)
            return on_cpu()
        log.info(f"Engine: PyTorch, half precision on {card}.")
        first = Settings(_GPU_BATCH, _AUTOCAST, xla=False)
        return FallingBack(card, first, lambda lesser: TimmNetwork(self.backbone, lesser.batch), give_up), first.batch


def _announce_the_cpu(card: str, fault: Fault) -> None:
    log.warning(f"The {card} {fault}. Going on with the CPU.")


def embed_files(engine: Engine, paths: Sequence[str]) -> dict[str, Embedded | str]:
    """Return each file's features, or the reason why it cannot be read."""
    found: dict[str, Embedded | str] = {}
    pictures, count = {}, engine.embedder.views
    for path, picture in zip(paths, read_images(paths, engine.backbone.preprocessing.size), strict=True):
        if isinstance(picture, str):
            found[path] = picture
        else:
            pictures[path] = picture
    if pictures:
        pixels = [view for picture in pictures.values() for view in views(picture.pixels, count)]
        features = engine.embed(pixels, f"{paths[0]} or its batch").reshape(len(pictures), count, -1)
        for (path, picture), own in zip(pictures.items(), features, strict=True):
            found[path] = Embedded(picture.hash, picture.thumbnail, own, picture.signature)
    return found
