"""Running image files through a backbone, on this machine or on a cluster."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from twostage._runtime.arrays import Floats, Strings
from twostage._runtime.machine import cores
from twostage._runtime.messages import log, progress
from twostage._runtime.threads import reuse_freed_memory
from twostage._runtime.workers import Pool, workers
from twostage.backbones.engines import Engine, embed_files
from twostage.backbones.presets import backbone_of
from twostage.data.archives import on_disk, reading_order
from twostage.data.images import THUMBNAIL, Picture, UnreadableImage, file_hash, read_images
from twostage.data.records import Dataset, Fingerprints, LeftOut, announce
from twostage.data.signatures import SIGNATURE
from twostage.errors import TwostageError
from twostage.evaluation.classes import renumbered
from twostage.formats.cache import Cache, Embedded
from twostage.formats.embedder import Embedder

UNREADABLE = "the file cannot be read"
_REMOTE_BATCH = 64
_DECODED_AT_ONCE = 512
_SETTLED_NANOSECONDS = 2 * 10**9


def file_stamp(path: str, now: int) -> str:
    """Return a file's size, times and inode, or its archive's, which change whenever it does.

    A file written just now gets none, since it could change again within one tick of the clock.
    """
    try:
        status = os.stat(on_disk(path))  # noqa: PTH116 (a Path for each file would double the time of a rerun)
    except OSError:
        return ""
    # On Windows, st_ctime is when the file was made.
    changed = max(status.st_ctime_ns, status.st_mtime_ns) if os.name == "nt" else status.st_ctime_ns
    settled = now - changed > _SETTLED_NANOSECONDS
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

    hashes = np.full(len(paths), "", object)
    for row in reading_order(paths.tolist()):
        hashes[row] = hash_of(paths[row], "" if stamps is None else stamps[row])
    return hashes


def _stream(
    paths: list[str], embedder: Embedder, engine: str, scheduler: str | None
) -> Iterator[tuple[str, Embedded | str]]:
    """Yield each file's features, or the reason why it cannot be read, in any order."""
    if not paths:
        return
    reuse_freed_memory()
    paths = [paths[row] for row in reading_order(paths)]
    runner = Engine(embedder, engine, len(paths), cores())
    remote = (paths[start : start + _REMOTE_BATCH] for start in range(0, len(paths), _REMOTE_BATCH))
    tasks = [(runner, share) for share in (remote if scheduler else runner.shares(paths))]
    with workers(runner.threads, scheduler) as pool, progress("Embedding", len(paths), "image") as bar:
        pool.share(runner)
        for found in pool.run(embed_files, tasks):
            yield from found.items()
            bar.update(len(found))


def _decoded(rows: list[int], paths: list[str], size: int) -> list[tuple[int, Picture | str]]:
    return list(zip(rows, read_images([paths[row] for row in rows], size), strict=True))


def decoded(paths: list[str], size: int) -> Iterator[tuple[int, Picture | str]]:
    """Yield each file's position and its picture, or the reason why it cannot be read, in any order."""
    if not paths:
        return
    reuse_freed_memory()
    order = reading_order(paths)
    with progress("Decoding", len(paths), "image") as bar:
        # A bounded run at a time, or decoded images would pile up in front of a slow reader.
        for start in range(0, len(paths), _DECODED_AT_ONCE):
            firsts = range(start, min(start + _DECODED_AT_ONCE, len(paths)), 8)
            for found in Pool(cores()).run(_decoded, [(order[first : first + 8], paths, size) for first in firsts]):
                yield from found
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
    """Return the readable rows with their fingerprints, features and positions. `known` images are not embedded."""
    features = np.empty((len(dataset), embedder.views, embedder.width), np.float32)
    thumbnails = np.empty((len(dataset), 2, *THUMBNAIL), np.uint8)
    signatures, unsigned = np.zeros(len(dataset), SIGNATURE), list[int]()
    found, causes = np.full(len(dataset), "", object), {}

    def fill(rows: list[int], image: Embedded) -> None:
        for row in rows:
            found[row], thumbnails[row], features[row], signature = image
            if signature is None:
                unsigned.append(row)
            else:
                signatures[row] = signature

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
    # Images that an earlier release embedded, or that were absent, have features and lack only their signatures.
    for at, picture in decoded(dataset.paths[unsigned].tolist(), backbone_of(embedder).preprocessing.size):
        if isinstance(picture, str):
            causes[unsigned[at]] = picture
        else:
            signatures[unsigned[at]] = picture.signature
    log.info(f"Embedded {len(waiting) - len(causes):,} images; reused {len(dataset) - len(waiting):,}.")
    dataset, kept = readable(dataset, causes)
    if causes:
        found, thumbnails, features, signatures = found[kept], thumbnails[kept], features[kept], signatures[kept]
    announce(dataset.left_out)
    return dataset, Fingerprints.of(dataset, found, thumbnails, signatures), features, kept
