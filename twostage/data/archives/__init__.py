"""Files that are packed in a zip, an HDF5 file, an .npz or Parquet, and are read without being unpacked.

A packed file has the path that it would have if the archive were a folder: `data/skin.zip/mel/1.jpg`.
"""

# ruff: noqa: PTH113, PTH116 (a Path for each file would double the time of a rerun)

import io
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from twostage._runtime.open_files import kept_open
from twostage.data.archives.archive import Archive, TooLarge
from twostage.errors import TwostageError

__all__ = ["SUFFIXES", "Archive", "TooLarge", "is_archive", "locate", "on_disk", "opened", "read_file", "reading_order"]

_HDF5 = ("h5", "hdf5", "hdf")
SUFFIXES = frozenset({"zip", "npz", "parquet", *_HDF5})
_INSIDE = re.compile(rf"\.(?:{'|'.join(SUFFIXES)})(?={re.escape(os.sep)})", re.IGNORECASE)


def _suffix(path: str) -> str:
    return path.rpartition(".")[2].lower()


def is_archive(path: str) -> bool:
    """Tell whether a file is of a kind that may hold images. Our own HDF5 files, and damaged ones, are not."""
    if _suffix(path) not in SUFFIXES or not os.path.isfile(path):
        return False
    if _suffix(path) not in _HDF5:
        return True
    import h5py

    with suppress(OSError, RuntimeError), io.FileIO(path) as source, h5py.File(source, "r") as file:
        return "format_version" not in file.attrs
    return False


def _open(path: str) -> Archive:
    from twostage.data.archives import arrays, parquet, zips

    kinds: dict[str, Callable[[str], Archive]] = {"zip": zips.Zip, "npz": arrays.Npz, "parquet": parquet.Parquet}
    try:
        return kinds.get(_suffix(path), arrays.Hdf5)(path)
    except TwostageError:
        raise
    except Exception as error:  # Each format's library has errors of its own for a damaged file.
        raise TwostageError(f"cannot read {path}: {error}. If it was downloaded, check that it is whole.") from error


def opened(path: str) -> Archive:
    """Return the archive, which stays open until the command ends."""
    status = os.stat(path)
    return kept_open(path, (status.st_size, status.st_mtime_ns, status.st_ino), _open)


def locate(path: str) -> tuple[str, str] | None:
    """Return the archive that a path leads into, and the name within it. A loose file has neither."""
    for found in _INSIDE.finditer(path):
        if os.path.isfile(archive := path[: found.end()]):
            return archive, path[found.end() + 1 :].replace(os.sep, "/")
    return None


def on_disk(path: str) -> str:
    """Return the file that holds a path's bytes: its archive, or itself."""
    return (locate(path) or (path,))[0]


def read_file(path: str, limit: int) -> bytes:
    """Return the bytes of a loose or packed file. Raise TooLarge if there are more than `limit`, or an OSError."""
    if not (place := locate(path)):
        with io.FileIO(path) as file:
            TooLarge.check(file.seek(0, io.SEEK_END), limit)
            file.seek(0)
            return file.readall()
    try:
        archive = opened(place[0])
        if place[1] not in archive.members:
            raise FileNotFoundError("no such file in the archive")
        TooLarge.check(len(content := archive.read(place[1], limit)), limit)
    except OSError, TooLarge:
        raise
    except Exception as error:  # As in `_open`.
        raise OSError(str(error) or type(error).__name__) from error
    return content


def reading_order(paths: Sequence[str]) -> list[int]:
    """Return the paths' positions in the order in which they are quickest to read. Loose files keep theirs."""

    def place(row: int) -> tuple[str, int]:
        if found := locate(paths[row]):
            with suppress(TwostageError):
                return found[0], opened(found[0]).members.get(found[1], 0)
        return "", row

    return sorted(range(len(paths)), key=place)
