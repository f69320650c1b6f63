"""Images in the named arrays of an .npz or HDF5 file: one to an array, or stacked with their labels beside them."""

import io
import math
import re
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from twostage._runtime.arrays import Array, Strings, strings
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.archives.archive import MEMBER, Stream, TooLarge, numbered
from twostage.data.depth import in_eight_bits
from twostage.data.labels import MAX_CLASSES
from twostage.data.names import column_key
from twostage.data.records import PART_NAMES
from twostage.data.table_files import MAX_BYTES
from twostage.data.typed_tables import as_text
from twostage.errors import TwostageError

_LEAST_SIDE, _LEAST_FILE = 8, 60
_FILE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"GIF8", b"RIFF")
_WORDS = re.compile(r"[^\W_]+")


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def row(self) -> _Layout:
        return _Layout(self.shape[1:], self.dtype)

    @property
    def is_pixels(self) -> bool:
        """Whether this is one image: grey, or with its channels first or last."""
        sides = sorted(self.shape)
        has_channels = len(sides) == 3 and sides[0] in (1, 3, 4) and sides[0] in (self.shape[0], self.shape[2])
        return self.dtype.kind in "uif" and (len(sides) == 2 or has_channels) and sides[-2] >= _LEAST_SIDE


def _as_file(values: Any) -> bytes:
    """Return an image file's bytes, given those bytes or the image's pixels."""
    if isinstance(values, bytes | np.void) or values.ndim < 2:
        return bytes(values) if isinstance(values, bytes) else values.tobytes()
    if values.ndim == 3 and values.shape[0] < _LEAST_SIDE:
        values = np.moveaxis(values, 0, 2)
    if values.dtype != np.uint8:
        if values.min() < -0.25:
            raise OSError("its values are negative, as after normalising; store them from 0 up")
        values = in_eight_bits(values)
    Image.fromarray(values[..., 0] if values.shape[2:] == (1,) else values).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def _is_file(values: Any) -> bool:
    start = _as_file(values) if isinstance(values, bytes | np.void | np.ndarray) else b""
    return start.startswith(_FILE_STARTS) or (start[:2] == b"BM" and start[6:10] == bytes(4))


def _part_and_rest(name: str) -> tuple[str, str]:
    """Return "train" and "labels" for `train_labels` or `train/labels`. Other groups stand for the part."""
    group, _, last = name.rpartition("/")
    words = _WORDS.findall(last)
    parts = [word for word in words if word.lower() in PART_NAMES]
    return "/".join(filter(None, (group, *parts))), "_".join(word for word in words if word not in parts)


class _Arrays:
    """Finds the images among arrays. A subclass says how to read those."""

    def __init__(self, path: str, layouts: Mapping[str, _Layout], singles: list[str]) -> None:
        self._path, self._layouts = path, layouts
        self._places = [(name, -1) for name in singles]
        self.tables: list[dict[str, Strings]] = []
        names = list(singles)
        for name in filter(self._is_stack, layouts):
            table = self._table(name)
            self._places += [(name, row) for row in range(len(table[MEMBER]))]
            names += table[MEMBER].tolist()
            if len(table) > 1:
                self.tables.append(table)
        self.members = dict(zip(names, range(len(names)), strict=True))

    def _whole(self, name: str) -> Array:
        raise NotImplementedError

    def _row(self, name: str, row: int) -> Any:
        raise NotImplementedError

    def read(self, member: str, limit: int) -> bytes:
        name, row = self._places[self.members[member]]
        if row < 0:
            return _as_file(self._single(name, limit))
        TooLarge.check(self._layouts[name].row.size, limit)
        return _as_file(self._row(name, row))

    def _single(self, name: str, limit: int) -> Any:
        raise NotImplementedError

    def _is_stack(self, name: str) -> bool:
        layout = self._layouts[name]
        if not layout.shape or not layout.shape[0] or columns.MASK.fullmatch(column_key(_part_and_rest(name)[1])):
            return False
        may_be_files = len(layout.shape) == 1 and (layout.dtype.kind == "O" or layout.dtype.itemsize > _LEAST_FILE)
        return layout.row.is_pixels or (may_be_files and _is_file(self._row(name, 0)))

    def _table(self, stack: str) -> dict[str, Strings]:
        """Return the stack's members, and the arrays of its part that have a value for each."""
        count, (part, rest) = self._layouts[stack].shape[0], _part_and_rest(stack)
        table = {}
        for name, layout in self._layouts.items():
            own_part, heading = _part_and_rest(name)
            fits = layout.shape[:1] == (count,) and len(layout.shape) < 3 and own_part == part
            if not fits or layout.size > MAX_BYTES or math.prod(layout.shape[1:]) > MAX_CLASSES:
                continue
            if self._is_stack(name):
                continue
            values = self._whole(name).reshape(count, -1)
            if values.shape[1] == 1:
                table[heading or name] = strings(map(as_text, values[:, 0].tolist()))
            elif columns.LABEL.fullmatch(column_key(heading)):
                table |= {str(at): strings(map(as_text, flags)) for at, flags in enumerate(values.T.tolist())}
        alone = sum(_part_and_rest(name)[0] == part and self._is_stack(name) for name in self._layouts) == 1
        names = columns.file_names_in(table) if alone else None
        names = names or numbered(self._path, part if alone else stack, count)
        if not alone:
            table["row_id"] = strings(numbered(self._path, part, count))
        folder = "/".join(filter(None, (part, "" if alone else rest)))
        return {MEMBER: strings(f"{folder}/{name}" if folder else name for name in names)} | table


class Hdf5(_Arrays):
    """Only what lies in the file itself is read: links to other files are not followed."""

    def __init__(self, path: str) -> None:
        import h5py

        # Given the path, HDF5 would refuse a file that a notebook has open.
        self._file = h5py.File(source := io.FileIO(path), "r")
        weakref.finalize(self, _close, self._file, source)
        layouts, singles = {}, []

        def note(name: bytes, info: Any) -> None:
            if info.type != h5py.h5o.TYPE_DATASET:
                return
            dataset = h5py.h5d.open(self._file.id, name)
            storage, shape = dataset.get_create_plist(), dataset.shape
            if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL or shape is None:
                return
            layout, text = _Layout(shape, dataset.dtype), name.decode(errors="surrogateescape")
            if self._is_single(text, layout):
                singles.append(text)
            else:
                layouts[text] = layout

        h5py.h5o.visit(self._file.id, note, info=True)
        super().__init__(path, layouts, singles)

    def _is_single(self, name: str, layout: _Layout) -> bool:
        if not layout.shape and layout.dtype.kind in "SV":
            return layout.size > _LEAST_FILE
        if layout.is_pixels:
            # Two axes of anything but bytes are features, or one-hot labels.
            is_label = columns.LABEL.fullmatch(column_key(_part_and_rest(name)[1]))
            return not is_label and (len(layout.shape) == 3 or layout.dtype == np.uint8)
        is_bytes = len(layout.shape) == 1 and layout.dtype == np.uint8
        if is_bytes or (not layout.shape and layout.dtype.kind == "O"):
            return _is_file(self._file[name][:16] if is_bytes else self._file[name][()])
        return False

    def _whole(self, name: str) -> Array:
        return np.asarray(self._file[name][()])

    def _row(self, name: str, row: int) -> Any:
        dataset = self._file[name]
        # A slice keeps the zero bytes at the end of a string, which one item loses.
        return dataset[row : row + 1].tobytes() if dataset.dtype.kind == "S" else dataset[row]

    def _single(self, name: str, limit: int) -> Any:
        from h5py import h5d, h5s

        # h5py's own Dataset takes several times as long to open and read.
        dataset = h5d.open(self._file.id, name.encode(errors="surrogateescape"))
        layout = _Layout(dataset.shape, dataset.dtype)
        if layout.dtype.hasobject:
            return self._file[name][()]
        TooLarge.check(layout.size, limit)
        dataset.read(h5s.ALL, h5s.ALL, values := np.empty(*layout), dataset.get_type() if not layout.shape else None)
        return values


def _close(*files: Any) -> None:
    for file in files:
        file.close()


class Npz(_Arrays):
    """Arrays are read a row at a time, since a compressed one may be larger than memory."""

    def __init__(self, path: str) -> None:
        self._file = zipfile.ZipFile(path)
        layouts = {}
        for name in (name.removesuffix(".npy") for name in self._file.namelist() if name.endswith(".npy")):
            with self._file.open(f"{name}.npy") as file:
                layout, by_columns = _header(file)
            if layout.dtype.hasobject:
                log.warning(f'{path}: "{name}" is a pickle, and is not read. Save text as values.astype(str).')
            elif by_columns and layout.row.is_pixels:
                raise TwostageError(f'{path} has "{name}" in Fortran order. Save numpy.ascontiguousarray of it.')
            else:
                layouts[name] = layout
        self._streams = {name: Stream(partial(_rows, self._file, name)) for name in layouts}
        super().__init__(path, layouts, [name for name, one in layouts.items() if one.is_pixels and one.shape[2:]])

    def _whole(self, name: str) -> Array:
        with self._file.open(f"{name}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def _row(self, name: str, row: int) -> Any:
        layout = self._layouts[name].row
        return np.frombuffer(self._streams[name].get(row), layout.dtype).reshape(layout.shape)

    def _single(self, name: str, limit: int) -> Any:
        TooLarge.check(self._layouts[name].size, limit)
        return self._whole(name)


def _header(file: Any) -> tuple[_Layout, bool]:
    formats = np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    shape, by_columns, dtype = read(file)
    return _Layout(shape, dtype), by_columns


def _rows(archive: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    with archive.open(f"{name}.npy") as file:
        layout, _ = _header(file)
        for _ in range(layout.shape[0]):
            yield file.read(layout.row.size)
