"""The record of how features were made. Caches and models both store it."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from twostage._runtime.arrays import Array, Floats
from twostage.data.records import Fingerprints
from twostage.errors import TwostageError
from twostage.formats.fingerprints import fingerprint_arrays, read_fingerprints
from twostage.formats.hdf5 import Reader

IMPORTED = "imported"


@dataclass(frozen=True, kw_only=True)
class Embedder:
    """Features can be mixed only where their embedders are equal."""

    backbone: str
    weights: str
    """A digest of the weights, or the name that the user gave to imported features."""
    preprocessing: str
    views: int
    width: int
    seen: Fingerprints | None = field(default=None, compare=False, repr=False)
    """The images that the backbone was fine-tuned on."""
    tuned: dict[str, Floats] = field(default_factory=dict, compare=False, repr=False)
    """The weights of a fine-tuned backbone, which no hub could supply."""

    @classmethod
    def imported(cls, name: str, width: int) -> Self:
        """Return the record of features that another program made."""
        return cls(backbone=IMPORTED, weights=name, preprocessing="not known", views=1, width=width)

    def __str__(self) -> str:
        if self.backbone == IMPORTED:
            return f"imported features ({self.weights}, width {self.width})"
        name = f"fine-tuned {self.backbone}" if self.seen else self.backbone
        return f"{name} ({self.views} view{'s' * (self.views > 1)}, weights {self.weights[:8]})"

    def require_same(self, other: "Embedder", mine: object, theirs: object) -> None:
        """Refuse `theirs` unless its features come from the same embedder as those of `mine`."""
        if self != other:
            raise TwostageError(
                f"{theirs} holds features from {other}, but {mine} uses {self}. "
                "Embed both with the same --backbone and --views."
            )

    def attribute(self) -> dict[str, Any]:
        """Return the part of the record that is stored as JSON."""
        described = {column.name: getattr(self, column.name) for column in fields(self) if column.compare}
        return {**described, "fine_tuned_on": len(self.seen.ids) if self.seen else 0}

    def arrays(self) -> dict[str, Array]:
        """Return the part of the record that is stored as arrays."""
        tuned = {f"backbone/{name}": values for name, values in self.tuned.items()}
        return tuned | (fingerprint_arrays(self.seen, "seen/") if self.seen else {})

    @classmethod
    def read(cls, file: Reader) -> Self:
        """Return the record of an open cache or model."""
        described = file.attribute("embedder")
        seen = read_fingerprints(file, "seen/") if described.pop("fine_tuned_on") else None
        tuned = {name: file.array(f"backbone/{name}") for name in file.names("backbone")}
        return cls(**described, seen=seen, tuned=tuned)
