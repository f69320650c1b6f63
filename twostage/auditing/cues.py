"""What is known of each image besides its lesion: its source columns, its file's format and its border."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Array, Ints
from twostage.auditing.source_columns import is_source
from twostage.data.acquisition import CORNERS, SIDES
from twostage.data.duplicates.sets import distinct
from twostage.data.names import group_key
from twostage.evaluation.cohorts import Cohort
from twostage.formats.schema import ShortcutKind

_BANDS = 8
_BLACK, _FLAT = 50, 2
"""The most light in a black patch of the border, and the most contrast in a flat one."""


class Cue(NamedTuple):
    """Something that might give the class away."""

    kind: ShortcutKind
    title: str
    """What a sentence calls it."""
    codes: Ints
    """(rows, traits): each trait's value, numbered from zero."""
    sources: list[str]
    """The name of each value, where there is one trait and its values are sources."""
    column: str | None = None


def column_cues(cohort: Cohort, sample: Ints) -> Iterator[Cue]:
    """Yield the columns that the sampled rows show to be sources. A blank is one more source."""
    dataset = cohort.dataset
    for name, column in dataset.metadata.items():
        if is_source(name, column[sample], dataset.labels[sample], cohort.groups[sample], dataset.classes):
            key_of = {value: group_key(value) for value in dict.fromkeys(column)}
            spelling = {key: value if key else "(blank)" for value, key in key_of.items()}
            code = {key: at for at, key in enumerate(spelling)}
            codes = np.array([code[key_of[value]] for value in column])
            yield Cue("column", f'the column "{name}"', codes[:, None], list(spelling.values()), name)


def _encodings(records: Array) -> list[str]:
    """Return a name for each record's JPEG tables. Those of like quality are told apart by their checksums."""
    times = Counter(records["jpeg_quality"].tolist())
    return [
        (f"JPEG quality {quality}" + f" #{tables:08x}" * (times[quality] > 1)) if quality else "not JPEG"
        for tables, quality in records[["jpeg_tables", "jpeg_quality"]].tolist()
    ]


def file_cues(records: Array) -> Iterator[Cue]:
    """Yield ways to sort the files into sources, the coarsest first. Turning an image does not change its size."""

    def cue(title: str, codes: Ints, sources: list[str]) -> Cue:
        return Cue("files", f"the files' {title}", codes[:, None], sources)

    long, short = (end(records["width"], records["height"]).astype(np.int64) for end in (np.maximum, np.minimum))
    first, tables = distinct(records["jpeg_tables"])
    encodings = _encodings(records[first])
    yield cue("JPEG tables", tables, encodings)
    # Crops differ in their exact size, and still have a size that is usual for their source.
    steps = np.floor(2 * np.log2(np.maximum(long, 1))).astype(np.int64)
    first, bands = distinct(steps)
    ends = np.ceil(2 ** ((steps[first, None] + [0, 1]) / 2)).astype(int).tolist()
    yield cue("pixel size", bands, [f"{low} to {high - 1} pixels long" for low, high in ends])
    first, sizes = distinct(long << 16 | short)
    named_sizes = [f"{a}×{b} pixels" for a, b in zip(long[first].tolist(), short[first].tolist(), strict=True)]
    yield cue("pixel size", sizes, named_sizes)
    first, both = distinct(sizes * len(encodings) + tables)
    yield cue(
        "pixel size and JPEG tables", both, [f"{named_sizes[sizes[at]]}, {encodings[tables[at]]}" for at in first]
    )


def frame_cue(records: Array) -> Cue:
    """Return whether each image has a border that is not skin: flat or black sides, or black corners."""
    is_black, is_flat = records["border_colours"].max(axis=-1) <= _BLACK, records["border_contrasts"] <= _FLAT
    codes = np.where((is_black | is_flat)[:, SIDES].sum(axis=1) >= 2, 2, is_black[:, CORNERS].any(axis=1))
    return Cue("frame", "the images' frames and black corners", codes[:, None], ["no frame", "black corners", "framed"])


def border_cue(records: Array, sample: Ints) -> Cue:
    """Return the border's light, tint and texture, each cut into bands that hold equal shares of the sample."""
    red, green, blue = np.moveaxis(records["border_colours"].astype(np.int16), -1, 0)
    contrasts = records["border_contrasts"]
    traits = [
        green[:, SIDES].mean(axis=1),
        (red - green)[:, SIDES].mean(axis=1),
        (green - blue)[:, SIDES].mean(axis=1),
        green[:, CORNERS].min(axis=1) - green[:, SIDES].mean(axis=1),
        green[:, CORNERS].max(axis=1) - green[:, SIDES].mean(axis=1),
        contrasts[:, CORNERS].min(axis=1),
        contrasts[:, SIDES].min(axis=1),
        contrasts[:, SIDES].max(axis=1),
    ]
    cuts = np.arange(1, _BANDS) / _BANDS
    codes = [np.searchsorted(np.quantile(trait[sample], cuts), trait) for trait in traits]
    return Cue("border", "the images' borders", np.stack(codes, axis=1), [])
