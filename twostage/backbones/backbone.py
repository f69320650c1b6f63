"""The record of a backbone. Code outside this package knows a network only through it."""

from dataclasses import dataclass, field
from enum import StrEnum

from twostage._runtime.arrays import Floats
from twostage.formats.embedder import FLOAT32, Embedder, Origin

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The whole image is resized to a square, scaled to [0, 1] and standardised by channel."""

    size: int = 224
    mean: tuple[float, ...] = _IMAGENET[0]
    deviation: tuple[float, ...] = _IMAGENET[1]
    """Both are empty for a network that scales its pixels itself."""

    def __str__(self) -> str:
        """Return the description that caches store and compare, so its wording must not change."""
        scaling = f"mean {self.mean} and deviation {self.deviation}"
        if (self.mean, self.deviation) == _IMAGENET:
            scaling = "ImageNet mean and deviation"
        elif not self.mean:
            scaling = "RGB from 0 to 255"
        return f"whole image, upright, bicubic to {self.size}x{self.size}, {scaling}"


class Pooling(StrEnum):
    """Which activations become the features."""

    LAST = "the last layer"
    LAYERS = "several depths"
    LESION = "several depths, over the lesion"


@dataclass(frozen=True, kw_only=True)
class Weights:
    """Weights, known by their digest: a preset's on the Hugging Face hub, a user's own, or fine-tuned ones."""

    repository: str = ""
    revision: str = ""
    sha256: str
    local_name: str = ""
    """What a preset's file is called in a user's folder of weights."""
    tuned: dict[str, Floats] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Backbone:
    """A network from RGB pixels to one vector of features."""

    name: str
    architecture: str
    """The module of this package whose `network` function builds it. For a user's own backbone, its kind."""
    weights: Weights
    width: int
    preprocessing: Preprocessing = Preprocessing()
    pooling: Pooling = Pooling.LAST
    precision: str = FLOAT32
    eight_bit_layers: str = ""
    """A pattern for the names of the layers that lose no accuracy in eight bits."""
    origin: Origin | None = None

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.preprocessing.size, self.preprocessing.size, 3

    def embedder(self, views: int) -> Embedder:
        """Return the record that a cache keeps of these features."""
        return Embedder(
            backbone=self.name,
            weights=self.weights.sha256,
            preprocessing=str(self.preprocessing),
            views=views,
            width=self.width,
            precision=self.precision,
            origin=self.origin,
        )
