"""What a rerun may replace in a cache without being told to."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.messages import listed
from twostage.data.records import Dataset, split_columns
from twostage.errors import TwostageError
from twostage.formats.cache import Cache, read_cache
from twostage.formats.embedder import Embedder


def cache_of_embedder(embedder: Embedder, path: Path) -> Cache:
    """Return the cache at `path`, and refuse it if it holds other features."""
    old = read_cache(path, with_absent=True)
    if not old.embedder.matches(replace(embedder, columns=())) or old.embedder.precision != embedder.precision:
        raise TwostageError(f"{path} holds features from {old.embedder}, not from {embedder}.")
    return old


def _class_names(dataset: Dataset) -> Strings:
    return strings([*dataset.classes, ""])[dataset.labels]


def require_nothing_lost(old: Cache, dataset: Dataset, hashes: Strings, *, from_table: bool) -> Cache:
    """Return the old cache, unless the new rows would lose most of its images, labels or ids, or its split.

    Labels that come `from_table` may change freely. Others are folder names, which must not replace a table's.
    """
    position = dict(zip(hashes, range(len(hashes)), strict=True))
    rows = np.array([position.get(digest, -1) for digest in old.fingerprints.hashes])
    stays = rows >= 0
    if 2 * stays.sum() < len(rows):
        among = (
            f"only {stays.sum():,} of them {'is' if stays.sum() == 1 else 'are'} among" if stays.any() else "none of"
        )
        raise TwostageError(
            f"{old.path} holds {len(rows):,} images, and {among} these. Check that every folder is named and mounted."
        )
    # Files with the same bytes can have different labels, so a file that has not moved is compared with itself.
    by_id = dict(zip(dataset.ids, range(len(hashes)), strict=True))
    same_id = np.array([by_id.get(name, -1) for name in old.dataset.ids])
    rows = np.where((same_id >= 0) & (hashes[same_id] == old.fingerprints.hashes), same_id, rows)[stays]
    before, after = _class_names(old.dataset)[stays], _class_names(dataset)[rows]
    lost = {"labels": (before != "", after == "" if from_table else after != before)}
    for title, field in (("patient ids", "patients"), ("lesion ids", "lesions"), ("groups", "links")):
        lost[title] = getattr(old.dataset, field)[stays] != "", getattr(dataset, field)[rows] == ""
    names = [title for title, (had, gone) in lost.items() if 2 * (had & gone).sum() > had.sum()]
    if split_columns(old.dataset) and not (
        split_columns(dataset) or set(split_columns(old.dataset)) & set(dataset.metadata)
    ):
        names.append("train and test split")
    if names:
        raise TwostageError(
            f"{old.path} would lose its {listed(names)}. Give --labels, --metadata and --group-column as before."
        )
    return old
