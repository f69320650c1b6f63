"""Finding image files in folders and archives."""

# ruff: noqa: PTH100, PTH110, PTH112, PTH113, PTH116, PTH119, PTH120 (pathlib costs more per file than the whole walk)

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Strings
from twostage._runtime.files import StrPath
from twostage.data import archives
from twostage.data.archives.archive import MEMBER
from twostage.data.masks import masks_among
from twostage.data.names import IMAGE_SUFFIXES, TABLE_SUFFIXES, UNSUPPORTED_SUFFIXES, stem
from twostage.data.records import PART_NAMES, LeftOut, part_named_in
from twostage.data.tables import Table
from twostage.errors import TwostageError

_SYSTEM = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
_HIDDEN = "a hidden or system file or folder"
_UNOPENED = "an archive beside images, which is read only if it is named"

Folders = tuple[str, ...]


class Found(NamedTuple):
    """Image files in the order of their paths."""

    ids: list[str]
    paths: list[str]
    folders: list[Folders]
    """Each file's folders, from the one that was named down. That one comes first, as a blank if it is the only one."""
    left_out: list[LeftOut]
    tables: list[str]
    """The tables that lie in the same folders."""
    packed_tables: list[Table]
    """What archives say of their own images. The column `MEMBER` has their paths."""


def find_images(sources: Sequence[StrPath]) -> Found:
    """Return the image files in and under the sources, without decoding any."""
    roots = sorted({os.path.abspath(source) for source in sources})
    holders = [root for root in roots if os.path.isdir(root) or archives.is_archive(root) or _is_packed_folder(root)]
    search = _Search()
    for root in roots:
        top = _top(root, holders) if root in holders else ("",)
        if os.path.isdir(root):
            search.folder(root, top)
        elif root in holders:
            search.archive(*archives.locate(root) or (root, ""), top)
        elif os.path.exists(archives.on_disk(root)):
            search.files.setdefault(root, top)
        else:
            raise TwostageError(f"there is no folder or file {root}. Check the path.")
    files, left_out, masks = search.files, search.left_out, masks_among(search.files)
    left_out += (LeftOut(path, "a mask, not an image to classify") for path in sorted(masks))
    if not (paths := sorted(files.keys() - masks)):
        why = f" ({left_out[0].name} is left out: {left_out[0].reason})" if left_out else ""
        raise TwostageError(
            f"there are no images in {', '.join(roots)}{why}. Name a folder of JPEG, PNG, TIFF, BMP or WebP files, "
            "or a zip, HDF5, .npz or Parquet file of images."
        )
    folders = [files[path] for path in paths]
    return Found(_ids(paths), paths, folders, left_out, sorted(search.tables), _stacked(search.packed_tables))


def _is_packed_folder(path: str) -> bool:
    place = archives.locate(path)
    return bool(place and place[1] not in archives.opened(place[0]).members)


def _top(root: str, holders: list[str]) -> Folders:
    """Return the start of a chain of folders. train/mel and test/mel, named together, keep their parts."""
    if len(holders) < 2:
        return ("",)
    parent = os.path.basename(os.path.dirname(root))
    has_part = parent.lower() in PART_NAMES and len(set(map(os.path.dirname, holders))) > 1
    name = _folder_name(root) if os.path.isfile(root) else os.path.basename(root)
    return (name, parent) if has_part else (name,)


def _folder_name(archive: str) -> str:
    """Return what an archive is called as a folder. One of several numbered shards says only which part it is of."""
    name, _, suffix = os.path.basename(archive).rpartition(".")
    is_shard = suffix.lower() != "zip" and any(map(str.isdigit, name))
    return (part_named_in(name) or "data") if is_shard else name


def _stacked(tables: list[tuple[str, dict[str, Strings]]]) -> list[Table]:
    """Return the archives' tables, with those of the same columns as one."""
    alike: dict[tuple[str, ...], list[tuple[str, dict[str, Strings]]]] = {}
    for path, columns in tables:
        alike.setdefault(tuple(columns), []).append((path, columns))
    stacked = []
    for headings, shards in alike.items():
        others = len({path for path, _ in shards}) - 1
        name = shards[0][0] + (f" and {others:,} more" if others else "")
        stacked.append(Table(name, {one: np.concatenate([shard[one] for _, shard in shards]) for one in headings}))
    return stacked


def _ids(paths: list[str]) -> list[str]:
    """Return each file's stem or, where stems repeat, its path below the folder that holds all the files."""
    stems = [stem(path.rpartition(os.sep)[2]) for path in paths]
    counts = Counter(stems)
    start = os.path.commonprefix([paths[0], paths[-1]]).rfind(os.sep) + 1  # noqa: RUF071 (it copes with two drives)
    return [
        name if counts[name] == 1 else path[start:].replace(os.sep, "/")
        for name, path in zip(stems, paths, strict=True)
    ]


@dataclass
class _Search:
    """What has been found so far."""

    files: dict[str, Folders] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    packed_tables: list[tuple[str, dict[str, Strings]]] = field(default_factory=list)
    visited: set[tuple[int, int]] = field(default_factory=set)

    def folder(self, root: str, top: Folders) -> None:
        """Add the images under a folder or, if it has none, those in the archives under it."""
        before, packed = len(self.files), self._walk(root, top)
        if len(self.files) > before:
            unopened = (path for path in packed if not path.lower().endswith((".parquet", ".npz", ".h5")))
            self.left_out += (LeftOut(path, _UNOPENED) for path in unopened)
            return
        for path, chain in packed.items():
            if archives.is_archive(path) and archives.opened(path).members:
                self.tables = [table for table in self.tables if table != path]
                self.archive(path, "", (*chain, _folder_name(path)))

    def archive(self, path: str, folder: str, top: Folders) -> None:
        """Add the images of an archive that lie under one of its folders, or all if that is blank."""
        archive, start = archives.opened(path), folder + "/" if folder else ""
        is_zip, chains = path.lower().endswith(".zip"), dict[str, Folders]()
        for member in (member for member in archive.members if member.startswith(start)):
            inner, _, name = member[len(start) :].rpartition("/")
            chain = chains.setdefault(inner, (*top, *filter(None, inner.split("/"))))
            full = path + os.sep + member.replace("/", os.sep)
            if not is_zip:
                self.files[full] = chain
            elif not any(level.startswith(_SYSTEM) for level in chain[len(top) :]):
                if self._add(full, name, chain):
                    self.left_out.append(LeftOut(full, "an archive inside a zip file, which must be unpacked first"))
            elif stem(name) != name:
                self.left_out.append(LeftOut(full, _HIDDEN))
        for table in archive.tables:
            paths = np.array([path + os.sep + member.replace("/", os.sep) for member in table[MEMBER]], object)
            self.packed_tables.append((path, table | {MEMBER: paths}))

    def _add(self, path: str, name: str, chain: Folders) -> bool:
        """Add a file as what its name says that it is. Return whether it may be an archive."""
        suffix = name.rpartition(".")[2].lower()
        if suffix in IMAGE_SUFFIXES and name.startswith(_SYSTEM):
            self.left_out.append(LeftOut(path, _HIDDEN))
        elif suffix in IMAGE_SUFFIXES:
            self.files[path] = chain
        elif suffix in UNSUPPORTED_SUFFIXES:
            self.left_out.append(LeftOut(path, "a format that must first be converted to JPEG or PNG"))
        elif not name.startswith((".", "~$")):
            if suffix in TABLE_SUFFIXES:
                self.tables.append(path)
            return suffix in archives.SUFFIXES
        return False

    def _walk(self, root: str, top: Folders) -> dict[str, Folders]:
        """Add the files under a folder, and return the archives. Links come last, so a folder keeps its real name."""
        pending, packed = [(root, top)], {}
        while pending:
            folder, chain = pending.pop()
            for entry in self._entries(folder, is_root=folder == root):
                linked = entry.is_symlink()
                if not (os.path.isdir(entry) if linked else entry.is_dir()):
                    # A broken link to an image is kept, so that it is counted as unreadable.
                    is_file = (os.path.isfile(entry) or stem(entry.name) != entry.name) if linked else entry.is_file()
                    if is_file and self._add(entry.path, entry.name, chain):
                        packed[entry.path] = chain
                elif entry.name.startswith(_SYSTEM):
                    self.left_out.append(LeftOut(entry.path, _HIDDEN))
                else:
                    pending.insert(0 if linked else len(pending), (entry.path, (*chain, entry.name)))
        return packed

    def _entries(self, folder: str, *, is_root: bool) -> list[os.DirEntry[str]]:
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in self.visited and status.st_ino:
                if not is_root:
                    self.left_out.append(LeftOut(folder, "a link to a folder that is read already"))
                return []
            self.visited.add((status.st_dev, status.st_ino))
            return sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self.left_out.append(LeftOut(folder, "a folder that cannot be read", error.strerror or ""))
            return []
