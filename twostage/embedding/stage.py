"""Writing a cache, and embedding only the images that it does not hold yet."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Floats, Strings, strings
from twostage._runtime.files import locked
from twostage._runtime.messages import log
from twostage._runtime.outputs import require_replaceable
from twostage.data.groups import link
from twostage.data.images import THUMBNAIL
from twostage.data.records import Dataset, Fingerprints, announce
from twostage.embedding.checkpoint import EmbeddingCheckpoint
from twostage.embedding.images import embed_dataset, file_hashes, file_stamp
from twostage.embedding.overwriting import cache_of_embedder, require_nothing_lost
from twostage.errors import TwostageError
from twostage.formats.cache import Cache, Embedded, row_hashes, table_arrays, write_cache
from twostage.formats.embedder import Embedder


def _stored(cache: Cache) -> Iterator[Embedded]:
    stored = cache.fingerprints
    signatures = repeat(None) if stored.signatures is None else stored.signatures
    return map(Embedded, stored.hashes, stored.thumbnails, cache.view_features, signatures, strict=False)


def _absent(old: Cache, dataset: Dataset, fingerprints: Fingerprints) -> tuple[Embedded, ...]:
    """Return the images of the old cache that are missing now. A file that was changed in place is not missing."""
    hashes, paths, stored = set(fingerprints.hashes), set(dataset.paths), old.fingerprints
    rows = [row for row, path in enumerate(old.dataset.paths) if path not in paths]
    gone = map(Embedded, stored.hashes[rows], stored.thumbnails[rows], old.view_features[rows], strict=True)
    return tuple({image.hash: image for image in chain(old.absent, gone) if image.hash not in hashes}.values())


def _is_unchanged(old: Cache, dataset: Dataset, fingerprints: Fingerprints, stamps: Strings) -> bool:
    if not (np.array_equal(old.fingerprints.hashes, fingerprints.hashes) and np.array_equal(old.stamps, stamps)):
        return False
    if (old.fingerprints.signatures is None) != (fingerprints.signatures is None):
        return False
    before, now = table_arrays(old.dataset), table_arrays(dataset)
    return before.keys() == now.keys() and all(np.array_equal(before[name], now[name]) for name in now)


def _store(
    output: Path,
    embedder: Embedder,
    dataset: Dataset,
    fingerprints: Fingerprints,
    features: Floats,
    stamps: Strings,
    old: Cache | None,
    absent: tuple[Embedded, ...] = (),
) -> Cache:
    """Link the rows into groups and write the cache, unless nothing has changed."""
    is_same = old and len(absent) == len(old.absent) and old.embedder.attribute() == embedder.attribute()
    if (
        old
        and is_same
        and old.embedder.columns == embedder.columns
        and _is_unchanged(old, dataset, fingerprints, stamps)
    ):
        return old
    # A cache from before release 0.2 was never searched by keypoints.
    earlier = old.searched if old and not old.fingerprints.lacks_keypoints else None
    cache = Cache(
        path=output,
        embedder=embedder,
        dataset=dataset,
        fingerprints=fingerprints,
        view_features=features,
        links=link(fingerprints, earlier),
        stamps=stamps,
        absent=absent,
    )
    write_cache(cache)
    return cache


def update_cache(
    dataset: Dataset,
    embedder: Embedder,
    output: Path,
    *,
    from_table: bool,
    engine: str,
    scheduler: str | None,
    overwrite: bool,
) -> Cache:
    """Bring the cache at `output` up to date with the dataset, whose labels come `from_table` or from folders."""
    with locked(output):
        old = require_replaceable(output, partial(cache_of_embedder, embedder), overwrite=overwrite)
        checkpoint, now = EmbeddingCheckpoint(output, embedder), time.time_ns()
        stamps = strings(file_stamp(path, now) for path in dataset.paths)
        hashes = file_hashes(dataset.paths, stamps, old) if old or any(checkpoint) else None
        if old and hashes is not None:
            check = partial(require_nothing_lost, old, dataset, hashes, from_table=from_table)
            require_replaceable(output, lambda _: check(), overwrite=overwrite)
        known = chain(_stored(old), old.absent, checkpoint) if old else checkpoint
        try:
            dataset, fingerprints, features, kept = embed_dataset(
                dataset, embedder, engine, scheduler, hashes=hashes, known=known, keep=checkpoint.add
            )
            absent = _absent(old, dataset, fingerprints) if old and not overwrite else ()
            if absent:
                log.warning(
                    f"{len(absent):,} images of the cache are missing. Their features are kept for their return."
                )
            cache = _store(output, embedder, dataset, fingerprints, features, stamps[kept], old, absent)
        except BaseException:
            with suppress(TwostageError):
                checkpoint.save()
            raise
        checkpoint.clear()
        return cache


def import_cache(dataset: Dataset, features: Floats, embedder: Embedder, output: Path, *, overwrite: bool) -> Cache:
    """Write a cache of features that another program made. Identical rows count as copies."""
    features = np.ascontiguousarray(features)
    hashes = row_hashes(features)
    fingerprints = Fingerprints.of(dataset, hashes, np.empty((len(dataset), 0, *THUMBNAIL), np.uint8))
    announce(dataset.left_out)

    def check(path: Path) -> Cache:
        return require_nothing_lost(cache_of_embedder(embedder, path), dataset, hashes, from_table=True)

    with locked(output):
        old, stamps = require_replaceable(output, check, overwrite=overwrite), np.full(len(dataset), "", object)
        return _store(output, embedder, dataset, fingerprints, features[:, None], stamps, old)
