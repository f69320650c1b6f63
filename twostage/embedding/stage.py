"""Stage one: images to a cache, embedding only what is new."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Floats, Strings, strings
from twostage._runtime.files import locked
from twostage._runtime.machine import cores
from twostage._runtime.messages import log, progress
from twostage._runtime.workers import workers
from twostage.backbones.engines import Embedded, Engine, embed_files
from twostage.data.groups import link
from twostage.data.images import THUMBNAIL, UnreadableImage, file_hash
from twostage.data.records import Dataset, Fingerprints, LeftOut, announce
from twostage.embedding.checkpoint import EmbeddingCheckpoint
from twostage.errors import TwostageError
from twostage.evaluation.classes import renumbered
from twostage.formats.cache import Cache, read_cache, table_arrays, write_cache
from twostage.formats.embedder import Embedder

UNREADABLE = "the file cannot be read"
_REMOTE_BATCH = 64
_SETTLED_NANOSECONDS = 2 * 10**9


def _stamp(path: str, now: int) -> str:
    """Return what changes whenever the file does. One written just now could change again within a clock tick."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each file would double the time of a rerun)
    except OSError:
        return ""
    settled = now - status.st_ctime_ns > _SETTLED_NANOSECONDS
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}" if settled else ""


def file_hashes(paths: Strings, stamps: Strings | None = None, old: Cache | None = None) -> Strings:
    """Return each file's hash, or blank where it cannot be read. Files that the old cache stamped are not read."""
    known = (
        dict(zip(zip(old.dataset.paths, old.stamps, strict=True), old.fingerprints.hashes, strict=True)) if old else {}
    )

    def hash_of(path: str, stamp: str) -> str:
        with suppress(UnreadableImage):
            return (stamp and known.get((path, stamp))) or file_hash(path)
        return ""

    return strings(map(hash_of, paths, [""] * len(paths) if stamps is None else stamps))


def _stream(
    paths: list[str], embedder: Embedder, engine: str, scheduler: str | None
) -> Iterator[tuple[str, Embedded | str]]:
    """Yield what each file gives, in any order."""
    if not paths:
        return
    runner = Engine(embedder, engine, len(paths), cores())
    remote = (paths[start : start + _REMOTE_BATCH] for start in range(0, len(paths), _REMOTE_BATCH))
    tasks = [(runner, share) for share in (remote if scheduler else runner.shares(paths))]
    with workers(runner.threads, scheduler) as pool, progress("Embedding", len(paths), "image") as bar:
        pool.share(runner)
        for found in pool.run(embed_files, tasks):
            yield from found.items()
            bar.update(len(found))


def readable(dataset: Dataset, causes: dict[int, str]) -> tuple[Dataset, list[int]]:
    """Return the dataset without the rows whose files cannot be read, and the positions of those that stay."""
    kept = [row for row in range(len(dataset)) if row not in causes]
    if not kept:
        raise TwostageError(f"none of the {len(dataset):,} images can be read. {dataset.paths[0]}: {causes[0]}.")
    if not causes:
        return dataset, kept
    listed = tuple(LeftOut(dataset.paths[row], UNREADABLE, causes[row]) for row in sorted(causes))
    dataset = replace(dataset.take(np.array(kept)), left_out=dataset.left_out + listed)
    return renumbered(
        dataset, [name if n else None for name, n in zip(dataset.classes, dataset.counts, strict=True)]
    ), kept


def embed_dataset(
    dataset: Dataset,
    embedder: Embedder,
    engine: str,
    scheduler: str | None = None,
    *,
    hashes: Strings | None = None,
    known: Iterable[Embedded] = (),
    keep: Callable[[Embedded], None] = lambda image: None,
) -> tuple[Dataset, Fingerprints, Floats, list[int]]:
    """Return the readable rows, their roster, their features and their positions. `known` images are not embedded."""
    features = np.empty((len(dataset), embedder.views, embedder.width), np.float32)
    thumbnails = np.empty((len(dataset), 2, *THUMBNAIL), np.uint8)
    found, causes = np.full(len(dataset), "", object), {}

    def fill(rows: list[int], image: Embedded) -> None:
        for row in rows:
            found[row], thumbnails[row], features[row] = image

    rows_of: dict[str, list[int]] = {}
    for row, digest in enumerate(() if hashes is None else hashes):
        rows_of.setdefault(digest, []).append(row)
    for image in known:
        fill(rows_of.pop(image.hash, []), image)
    waiting = {dataset.paths[row]: row for row in np.flatnonzero(found == "").tolist()}
    for path, outcome in _stream(list(waiting), embedder, engine, scheduler):
        if isinstance(outcome, str):
            causes[waiting[path]] = outcome
        else:
            fill([waiting[path]], outcome)
            keep(outcome)
    log.info(f"Embedded {len(waiting) - len(causes):,} images; reused {len(dataset) - len(waiting):,}.")
    dataset, kept = readable(dataset, causes)
    if causes:
        found, thumbnails, features = found[kept], thumbnails[kept], features[kept]
    announce(dataset.left_out)
    return dataset, Fingerprints.of(dataset, found, thumbnails), features, kept


def replaceable(output: Path, embedder: Embedder, overwrite: bool) -> Cache | None:
    """Return the cache at `output`, if it is of this embedder. Refuse anything else there, unless told to overwrite."""
    if output.is_dir():
        raise TwostageError(f"the output {output} is a folder. Name a file, such as {output / 'features.h5'}.")
    if not output.exists():
        return None
    try:
        old = read_cache(output)
        if old.embedder != embedder:
            raise TwostageError(f"{output} holds features from {old.embedder}, not from {embedder}.")
    except TwostageError as error:
        if overwrite:
            return None
        raise TwostageError(f"{error} Choose another output with -o, or replace it with --overwrite.") from error
    return old


def require_common(old: Cache | None, hashes: Strings, overwrite: bool) -> None:
    """Refuse to replace a cache of other images, unless told to overwrite."""
    if old and not overwrite and set(hashes).isdisjoint(old.fingerprints.hashes):
        raise TwostageError(
            f"{old.path} holds {len(old.dataset):,} other images, and none of these. "
            "Choose another output with -o, or replace it with --overwrite."
        )


def store(
    output: Path,
    embedder: Embedder,
    dataset: Dataset,
    fingerprints: Fingerprints,
    features: Floats,
    stamps: Strings,
    old: Cache | None,
) -> Cache:
    """Link the rows into groups and write the cache, unless `old` is that very cache."""
    if old and np.array_equal(old.fingerprints.hashes, fingerprints.hashes) and np.array_equal(old.stamps, stamps):
        before, now = table_arrays(old.dataset), table_arrays(dataset)
        if before.keys() == now.keys() and all(np.array_equal(before[name], now[name]) for name in now):
            return old
    pictures, groups = link(fingerprints, old.searched if old else None)
    cache = Cache(
        path=output,
        embedder=embedder,
        dataset=dataset,
        fingerprints=fingerprints,
        view_features=features,
        pictures=pictures,
        groups=groups,
        stamps=stamps,
    )
    write_cache(cache)
    return cache


def update_cache(
    dataset: Dataset, embedder: Embedder, output: Path, *, engine: str, scheduler: str | None, overwrite: bool
) -> Cache:
    """Bring the cache at `output` up to date with the dataset."""
    with locked(output):
        old, pieces = replaceable(output, embedder, overwrite), EmbeddingCheckpoint(output, embedder)
        now = time.time_ns()
        stamps = strings(_stamp(path, now) for path in dataset.paths)
        hashes = file_hashes(dataset.paths, stamps, old) if old or any(pieces) else None
        if hashes is not None:
            require_common(old, hashes, overwrite)
        stored = map(Embedded, old.fingerprints.hashes, old.fingerprints.thumbnails, old.view_features) if old else ()
        try:
            dataset, fingerprints, features, kept = embed_dataset(
                dataset, embedder, engine, scheduler, hashes=hashes, known=chain(stored, pieces), keep=pieces.add
            )
            cache = store(output, embedder, dataset, fingerprints, features, stamps[kept], old)
        except BaseException:
            with suppress(TwostageError):
                pieces.save()
            raise
        pieces.clear()
        return cache


def import_cache(dataset: Dataset, features: Floats, name: str, output: Path, *, overwrite: bool) -> Cache:
    """Write a cache of features that another program made. Identical rows count as copies."""
    embedder = Embedder.imported(name, features.shape[1])
    features = np.ascontiguousarray(features)
    hashes = strings(hashlib.sha256(row.data).hexdigest()[:32] for row in features)
    fingerprints = Fingerprints.of(dataset, hashes, np.empty((len(dataset), 0, *THUMBNAIL), np.uint8))
    announce(dataset.left_out)
    with locked(output):
        old = replaceable(output, embedder, overwrite)
        require_common(old, hashes, overwrite)
        return store(output, embedder, dataset, fingerprints, features[:, None], np.full(len(dataset), "", object), old)
