"""The feature cache: its record and its HDF5 layout."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Pixels, Strings, strings
from twostage.data import archives
from twostage.data.records import Dataset, EarlierSearch, Fingerprints, LeftOut, Links
from twostage.errors import TwostageError
from twostage.formats import hdf5
from twostage.formats.embedder import Embedder
from twostage.formats.fingerprints import fingerprint_arrays, read_fingerprints

FOLDER = Path("cache")
_QUICK_TO_CHECK = 50_000_000


class Embedded(NamedTuple):
    """The result of embedding one image file."""

    hash: str
    thumbnail: Pixels
    features: Floats
    """(views, width)."""
    signature: Array | None = None


_ABSENT = "hash", "thumbnail", "features"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Cache:
    """The features of a set of images, as `embed` and `import_features` return them. It can be passed as a path.

    Attributes
    ----------
    path : Path
        The HDF5 file.
    features : ndarray of shape (images, width)
        The mean over views.
    view_features : ndarray of shape (images, views, width)
    dataset : Dataset
        Each row's `ids`, `labels` (positions in `classes`, or -1) and `metadata`.
    groups : ndarray of int
        Rows with the same number must stay on one side of a split.
    embedder : Embedder
        How the features were made.

    Examples
    --------
    >>> folder = "cache/demo-images"
    >>> cache = twostage.embed(f"{folder}/images", labels=f"{folder}/labels.csv", output="cache/demo.h5")
    >>> cache.features.shape, cache.dataset.classes
    ((960, 2088), ('even', 'ragged', 'veiled'))
    """

    path: Path
    embedder: Embedder
    dataset: Dataset
    fingerprints: Fingerprints
    view_features: Floats
    """(N, views, width)."""
    links: Links
    stamps: Strings
    """Each file's size and times when it was read. A file with the same stamp is not read again."""
    digest: str = ""
    """A hash of the rows, whatever their paths. It is blank until the cache has been read back."""
    absent: tuple[Embedded, ...] = ()
    """Images that were embedded once and are missing now. They are no rows, and are kept in case they return."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Cache({str(self.path)!r}: {len(self.dataset):,} images, {self.embedder})"

    @property
    def searched(self) -> EarlierSearch:
        return EarlierSearch(self.fingerprints.hashes, self.links)

    @property
    def groups(self) -> Ints:
        return self.links.groups

    @property
    def features(self) -> Floats:
        """(N, width), the mean over views."""
        return mean_over_views(self.view_features)

    def in_order_of(self, embedders: Iterable[Embedder]) -> Cache:
        """Return imported features with their columns in the order of the first embedder that has the same ones."""
        for embedder in embedders:
            if embedder.weights == self.embedder.weights and (order := embedder.order_in(self.embedder)):
                features = np.ascontiguousarray(self.view_features[:, :, order])
                return replace(
                    self,
                    embedder=replace(self.embedder, columns=embedder.columns),
                    view_features=features,
                    fingerprints=replace(self.fingerprints, hashes=row_hashes(features[:, 0])),
                )
        return self

    def require_source_of(self, output: Path, folder: Path, name: str, record: Mapping[str, Any]) -> None:
        """Refuse a report or model in `folder` unless it came from this cache, as it is now or as it once was.

        `record` holds `cache_digest` and, from release 0.2, `cache_location`. `name` is its cache as it was typed.
        """
        location = folder / record["cache_location"] if "cache_location" in record else Path(name)
        if record.get("cache_digest") != self.digest and location.resolve() != self.path.resolve():
            raise TwostageError(f"{output} was made from {os.path.normpath(location)}, and not from {self.path}.")


def row_hashes(features: Floats) -> Strings:
    """Return what imported rows are known by, in place of their files' hashes."""
    return strings(hashlib.sha256(row.data).hexdigest()[:32] for row in features)


def mean_over_views(view_features: Floats) -> Floats:
    """Return (N, width) features, without a copy where there is one view."""
    return view_features[:, 0] if view_features.shape[1] == 1 else view_features.mean(axis=1)


def table_arrays(dataset: Dataset) -> dict[str, Array]:
    """Return a dataset's columns under their names in the file."""
    arrays = {name: getattr(dataset, name) for name in ("ids", "paths", "labels", "patients", "lesions", "links")}
    arrays |= {"classes": strings(dataset.classes), "metadata_columns": strings(dataset.metadata)}
    arrays |= {f"metadata/{number}": values for number, values in enumerate(dataset.metadata.values())}
    return arrays | {
        f"left_out/{name}": strings(getattr(x, name) for x in dataset.left_out) for name in LeftOut._fields
    }


def write_cache(cache: Cache) -> None:
    """Replace the file at the cache's path."""
    arrays = {"features": cache.features, "stamps": cache.stamps, **cache.links._asdict()}
    if cache.embedder.views > 1:
        arrays["view_features"] = cache.view_features
    arrays |= table_arrays(cache.dataset) | fingerprint_arrays(cache.fingerprints) | cache.embedder.arrays()
    if cache.absent:
        hashes, *columns, _ = zip(*cache.absent, strict=True)
        stacked = strings(hashes), *map(np.stack, columns)
        arrays |= {f"absent/{name}": values for name, values in zip(_ABSENT, stacked, strict=True)}
    hdf5.write(cache.path, "cache", arrays, {"embedder": cache.embedder.attribute()})


def _left_out(file: hdf5.Reader) -> tuple[LeftOut, ...]:
    return tuple(map(LeftOut, *(file.array(f"left_out/{name}") for name in LeftOut._fields), strict=True))


def read_cache(path: Path, *, with_absent: bool = False) -> Cache:
    """Return the cache, checked. Only a command that rewrites it needs the absent images."""
    with hdf5.reading(path, "cache") as file:
        embedder, fingerprints = Embedder.read(file), read_fingerprints(file)
        view_features = file.array("features")[:, None]
        if embedder.views > 1:
            view_features = file.array("view_features")
        dataset = Dataset(
            ids=fingerprints.ids,
            paths=file.array("paths"),
            labels=file.array("labels"),
            classes=tuple(file.array("classes")),
            patients=fingerprints.patients,
            lesions=fingerprints.lesions,
            links=fingerprints.links,
            metadata={name: file.array(f"metadata/{n}") for n, name in enumerate(file.array("metadata_columns"))},
            left_out=_left_out(file),
        )
        links = Links(*map(file.array, ("pictures", "groups", "lookalikes" if "lookalikes" in file else "pictures")))
        stamps = file.array("stamps")
        columns = [dataset.paths, dataset.labels, stamps, *links, *fingerprint_arrays(fingerprints).values()]
        if view_features.shape != (len(dataset), embedder.views, embedder.width) or any(
            len(column) != len(dataset) for column in (*columns, *dataset.metadata.values())
        ):
            raise ValueError("its arrays differ in size")
        if not np.isin(dataset.labels, np.arange(-1, len(dataset.classes))).all():
            raise ValueError("a label names no class")
        content = sorted(item for item in file.checksums.items() if item[0] not in ("paths", "stamps"))
        absent: tuple[Embedded, ...] = ()
        if with_absent and "absent" in file:
            absent = tuple(map(Embedded, *(file.array(f"absent/{name}") for name in _ABSENT), strict=True))
    return Cache(
        absent=absent,
        path=path,
        embedder=embedder,
        dataset=dataset,
        fingerprints=fingerprints,
        view_features=view_features.astype(np.float32, copy=False),
        digest=hashlib.sha256(repr((embedder, content)).encode()).hexdigest()[:32],
        links=links,
        stamps=stamps,
    )


def describe_cache(path: Path, *, check: bool = True) -> dict[str, Any]:
    """Return a summary of a cache. The features of a large one are never read, and so not checked."""
    with hdf5.reading(path, "cache") as file:
        labels, classes = file.array("labels"), file.array("classes")
        if check and path.stat().st_size <= _QUICK_TO_CHECK:
            for name in filter(file.__contains__, ("features", "view_features", "thumbnails")):
                file.array(name)
        left_out = _left_out(file)
        return {
            "kind": "cache",
            "path": str(path),
            "format_version": hdf5.FORMAT_VERSION,
            "embedder": file.attribute("embedder"),
            "images": len(labels),
            "classes": dict(
                zip(classes, np.bincount(labels + 1, minlength=len(classes) + 1)[1:].tolist(), strict=True)
            ),
            "absent": len(file.dataset("absent/hash")) if "absent" in file else 0,
            "unlabelled": int((labels < 0).sum()),
            "groups": int(np.count_nonzero(np.bincount(file.array("groups")))),
            "copies": len(labels) - int(np.count_nonzero(np.bincount(file.array("pictures")))),
            "metadata_columns": file.array("metadata_columns").tolist(),
            "left_out_counts": dict(Counter(item.reason for item in left_out)),
            "left_out": [item._asdict() for item in left_out],
        }


def names_a_cache(path: Path) -> bool:
    """Tell whether a path is meant as a cache, and not as images. An HDF5 file may be either."""
    return hdf5.looks_like(path) and not path.is_dir() and not archives.is_archive(str(path))


def stored_classes(path: Path) -> tuple[str, ...]:
    """Return the classes of the cache at `path`, or none if there is no cache."""
    with suppress(TwostageError), hdf5.reading(path, "cache") as file:
        return tuple(file.array("classes"))
    return ()


def only_cache() -> Path:
    """Return the one cache in the default folder."""
    found = sorted(path for path in FOLDER.glob("*.h5") if not path.name.startswith("."))
    if not found:
        raise TwostageError(f"there is no cache in {FOLDER}/. Make one with `twostage embed`, or name one.")
    if len(found) > 1:
        raise TwostageError(f"{FOLDER}/ holds several caches; name one of them: {', '.join(map(str, found))}.")
    return found[0]
