"""The record of how features were made. Caches and models both store it."""

from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from twostage._runtime.arrays import Array, Floats, strings
from twostage._runtime.shell import quoted
from twostage.data.records import Fingerprints
from twostage.errors import TwostageError
from twostage.formats.fingerprints import fingerprint_arrays, read_fingerprints
from twostage.formats.hdf5 import Reader, reading

IMPORTED = "imported"
FLOAT32, INT8 = "float32", "int8"


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What it takes to load a user's own backbone again."""

    kind: str
    """`timm`, `keras` or `tflite`."""
    location: str = field(compare=False)
    """The file of weights, or `hf://REPOSITORY@REVISION/FILE`. The digest, not the place, identifies them."""
    size: int
    config: dict[str, Any] = field(default_factory=dict, hash=False)
    """For timm: the `architecture`, its `model_args`, and the `mean` and `std` of its input."""


@dataclass(frozen=True, kw_only=True)
class Embedder:
    """Rows can share a cache only where their embedders are equal."""

    backbone: str
    weights: str
    """A digest of the weights, or the name that the user gave to imported features."""
    preprocessing: str
    views: int
    width: int
    # Stored digests are taken of the repr, so it must stay as it was in format 1.
    precision: str = field(default=FLOAT32, repr=False)
    origin: Origin | None = field(default=None, repr=False)
    seen: Fingerprints | None = field(default=None, compare=False, repr=False)
    """The images that the backbone was fine-tuned on."""
    tuned: dict[str, Floats] = field(default_factory=dict, compare=False, repr=False)
    """The weights of a fine-tuned backbone, which no hub could supply."""
    columns: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """The headings of features that were imported from a table."""

    @classmethod
    def imported(cls, name: str, width: int, columns: tuple[str, ...] = ()) -> Self:
        """Return the record of features that another program made."""
        return cls(backbone=IMPORTED, weights=name, preprocessing="not known", views=1, width=width, columns=columns)

    def __str__(self) -> str:
        if self.backbone == IMPORTED:
            return f"imported features ({self.weights}, width {self.width})"
        name = f"fine-tuned {self.backbone}" if self.seen else self.backbone
        bits = ", eight bits" * (self.precision == INT8)
        return f"{name} ({self.views} view{'s' * (self.views > 1)}{bits}, weights {self.weights[:8]})"

    def matches(self, other: Embedder) -> bool:
        """Return whether a head trained on these features can score the other's.

        The precision may differ, and so may the name of a user's own backbone.
        """
        name = self.backbone if self.origin else other.backbone
        return self == replace(other, backbone=name, precision=self.precision) and not self._column_fault(other)

    def _column_fault(self, other: Embedder) -> str:
        """Return how the other's headings differ. Tables that share none can only be matched by position."""
        ours, theirs = ([name.casefold() for name in one.columns] for one in (self, other))
        if ours == theirs or set(ours).isdisjoint(theirs):
            return ""
        if lacking := sorted(set(ours) - set(theirs)):
            return f'lacks the feature "{lacking[0]}" of'
        extra = sorted(set(theirs) - set(ours))
        return f'has a feature "{extra[0]}" that is not among those of' if extra else "has another order than"

    def order_in(self, other: Embedder) -> list[int] | None:
        """Return where each of these features stands among the other's, if those are the same in another order."""
        for key in (str, str.casefold):
            places = {key(name): at for at, name in enumerate(other.columns)}
            if len(places) == len(self.columns) and places.keys() == set(map(key, self.columns)):
                order = [places[key(name)] for name in self.columns]
                return order if order != sorted(order) else None
        return None

    def require_same(self, other: Embedder, mine: object, theirs: object) -> None:
        """Refuse `theirs` unless its features match those of `mine`, and say which options would."""
        if self.matches(other):
            return
        if fault := self._column_fault(other):
            raise TwostageError(f"{theirs} {fault} {mine}. Import tables with the same columns of features.")
        fix = self.how_to_match(mine)
        raise TwostageError(f"{theirs} holds features from {other}, but {mine} uses {self}. {fix}")

    def how_to_match(self, owner: object) -> str:
        """Return a sentence with the options that give these features. `owner` is the cache or model that has them."""
        if self.backbone == IMPORTED:
            return f"Import features of that same model with --name {quoted(self.weights)} --overwrite."
        backbone = quoted(str(owner) if self.seen or self.origin else self.backbone)
        return f"Embed the images with --backbone {backbone} --views {self.views} --overwrite."

    def attribute(self) -> dict[str, Any]:
        """Return the part of the record that is stored as JSON."""
        described = {column.name: getattr(self, column.name) for column in fields(self) if column.compare}
        if origin := described.pop("origin"):
            described["origin"] = asdict(origin)
        return {**described, "fine_tuned_on": len(self.seen.ids) if self.seen else 0}

    def arrays(self) -> dict[str, Array]:
        """Return the part of the record that is stored as arrays."""
        tuned = {f"backbone/{name}": values for name, values in self.tuned.items()}
        names = {"feature_names": strings(self.columns)} if self.columns else {}
        return tuned | names | (fingerprint_arrays(self.seen, "seen/") if self.seen else {})

    @classmethod
    def read(cls, file: Reader) -> Self:
        """Return the record of an open cache or model."""
        described = file.attribute("embedder")
        seen = read_fingerprints(file, "seen/") if described.pop("fine_tuned_on") else None
        tuned = {name: file.array(f"backbone/{name}") for name in file.names("backbone")}
        if "origin" in described:
            described["origin"] = Origin(**described["origin"])
        columns = tuple(file.array("feature_names")) if "feature_names" in file else ()
        return cls(**described, seen=seen, tuned=tuned, columns=columns)


def read_embedder(path: Path) -> Embedder:
    """Return the record of a cache or a model, and read nothing else of it."""
    with reading(path, "cache", "model") as file:
        return Embedder.read(file)
