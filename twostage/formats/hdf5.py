"""The HDF5 container of caches and models: plain checksummed arrays and JSON, with no links and no filters."""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from twostage._runtime.arrays import Array, strings
from twostage._runtime.files import replacing
from twostage.errors import TwostageError

FORMAT_VERSION = 1
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def _checksum(array: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:32].encode()


def _storable(array: Array) -> Array:
    """Return text as fixed-length UTF-8: HDF5 can hang on a damaged heap of variable-length strings."""
    if array.dtype != object:
        return array
    encoded = np.array([text.encode("utf-8", "surrogateescape") for text in array], dtype="S")
    return encoded.astype(h5py.string_dtype("utf-8", encoded.itemsize))


def write(path: Path, kind: str, arrays: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
    """Replace `path` with the arrays, and with the attributes as JSON."""
    with replacing(path) as draft:
        try:
            # This file format checksums its own structure, attributes included.
            with h5py.File(draft, "w", libver="v110", locking=False) as file, ThreadPoolExecutor(1) as hasher:
                file.attrs["format_version"] = FORMAT_VERSION
                file.attrs["kind"] = np.bytes_(kind)
                for name, value in attributes.items():
                    file.attrs[name] = np.bytes_(json.dumps(value))
                for name, array in arrays.items():
                    stored = _storable(array)
                    checksum = hasher.submit(_checksum, stored)
                    dataset = file.create_dataset(name, data=stored)
                    dataset.attrs["checksum"] = np.bytes_(checksum.result())
        except RuntimeError as error:
            raise OSError("the disk is full or the file is too large for it") from error


class Reader:
    """An open cache or model. It reads only bytes that lie in the file itself."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        self.checksums: dict[str, bytes] = {}

    @property
    def kind(self) -> str:
        return str(self._file.attrs["kind"].decode())

    def attribute(self, name: str) -> Any:
        return json.loads(self._file.attrs[name])

    def __contains__(self, name: str) -> bool:
        return self._file.id.links.exists(name.encode())

    def _node(self, name: str) -> Any:
        node = self._file
        for part in name.split("/"):
            if not isinstance(node.get(part, getlink=True), h5py.HardLink):
                raise ValueError(f"`{name}` is missing or is a link to other data")
            node = node[part]
        return node

    def names(self, group: str) -> list[str]:
        return list(self._node(group)) if group in self else []

    def dataset(self, name: str) -> h5py.Dataset:
        dataset = self._node(name)
        if dataset.is_virtual or dataset.external or dataset.chunks:
            raise ValueError(f"`{name}` is compressed or kept in another file")
        if dataset.nbytes > self._file.id.get_filesize():
            raise ValueError(f"`{name}` claims more data than the file holds")
        return dataset

    def array(self, name: str) -> Array:
        dataset = self.dataset(name)
        array = dataset[()]
        self.checksums[name] = _checksum(array)
        if dataset.attrs.get("checksum", self.checksums[name]) != self.checksums[name]:
            nan = " holds NaN and" if array.dtype.kind == "f" and np.isnan(array).any() else ""
            raise ValueError(f"`{name}`{nan} has changed since it was written")
        if array.dtype.kind in "SO":
            return strings([text.decode("utf-8", "surrogateescape") for text in array.tolist()])
        if array.dtype.kind == "f" and not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
            raise ValueError(f"`{name}` holds NaN or infinite values")
        return array


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """Open any HDF5 file to read, whoever else has it open.

    Given the path, HDF5 would refuse a file that is open for writing anywhere, or that this process has open with
    other settings, as a notebook may. Given an open file, it checks neither.
    """
    with path.open("rb") as source, h5py.File(source, "r") as file:
        yield file


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(12)


def _is_being_written(start: bytes) -> bool:
    """Return whether the superblock (of version 3) has the flags that a writer sets, and clears when it closes."""
    return len(start) == 12 and start[8] >= 3 and start[11] != 0


@contextmanager
def reading(path: Path, *kinds: str) -> Iterator[Reader]:
    """Open a file of one of the given kinds. Whatever is wrong with it becomes one message that names it."""
    wanted = " or ".join(kinds)
    if not path.is_file():
        raise TwostageError(f"there is no {wanted} at {path}.")
    foreign = TwostageError(
        f"{path} is not a twostage {wanted}. `twostage embed` and `import-features` make caches; `train` makes models."
    )
    start = b""
    try:
        if not (start := _start_of(path)).startswith(_SIGNATURE):
            raise foreign
        with opened(path) as file:
            version = file.attrs.get("format_version")
            if version is not None and version > FORMAT_VERSION:
                raise TwostageError(
                    f"{path} has format {version}, newer than the {FORMAT_VERSION} of this release. Upgrade twostage."
                )
            if version is None or "kind" not in file.attrs:
                raise foreign
            reader = Reader(file)
            if reader.kind not in kinds:
                raise TwostageError(f"{path} is a {reader.kind}, where a {wanted} is needed.")
            yield reader
    except PermissionError as error:
        # On Windows, a writer's lock keeps readers out.
        locked = ", or another program has it open for writing. Close it there" if sys.platform == "win32" else ""
        raise TwostageError(f"cannot read {path}: permission denied{locked}.") from error
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, IndexError, OverflowError) as error:
        if _is_being_written(start):
            raise TwostageError(
                f"another program has the {wanted} {path} open for writing, and has changed it: {error}. "
                "Close it there. If that program has ended, restore the file or make it again."
            ) from error
        raise TwostageError(f"the {wanted} {path} is damaged: {error}. Restore it or make it again.") from error


def looks_like(path: Path) -> bool:
    """Return whether a path is meant as a cache, by its name or its content."""
    if path.suffix.lower() in (".h5", ".hdf5"):
        return True
    with suppress(OSError):
        return path.is_file() and _start_of(path).startswith(_SIGNATURE)
    return False


def kind_of(path: Path) -> str:
    """Return whether the file is a `cache` or a `model`."""
    with reading(path, "cache", "model") as file:
        return file.kind
