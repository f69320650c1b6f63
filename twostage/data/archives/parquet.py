"""Images in the binary columns of a Parquet file, as Hugging Face's `datasets` writes them."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.machine import cores
from twostage._runtime.memo import Memo
from twostage.data import columns
from twostage.data.archives.archive import MEMBER, Stream, numbered
from twostage.data.names import column_key
from twostage.data.typed_tables import as_text, open_parquet, parquet_columns

_BATCH = 16


class Parquet:
    def __init__(self, path: str) -> None:
        file = open_parquet(path, path)
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        self._starts, count = [0, *accumulate(sizes)], sum(sizes)
        self._rows = partial(_contents, path, file.metadata)
        self._streams = Memo(2 * cores())
        binary = [column.path for column in file.schema if _is_binary(column)]
        self._columns = [name for name in binary if count and _holds_images(name, file)]
        self.tables: list[dict[str, Strings]] = []
        self.members: dict[str, int] = {}
        if not self._columns:
            return
        table = {name: strings(map(as_text, values.to_pylist())) for name, values in parquet_columns(file).items()}
        own_names = {name: table.pop(name.removesuffix(".bytes"), None) for name in self._columns}
        if len(self._columns) > 1:
            table["row_id"] = strings(numbered(path, "", count))
        for at, name in enumerate(self._columns):
            if len(self._columns) > 1:
                names = numbered(path, name.removesuffix(".bytes"), count)
            else:
                paths = {} if (own := own_names[name]) is None else {"path": own}
                names = columns.file_names_in(paths) or columns.file_names_in(table) or numbered(path, "", count)
            places = np.arange(count) * len(self._columns) + at
            self.members |= dict(zip(names, places.tolist(), strict=True))
            self.tables.append({MEMBER: strings(names)} | table)

    def read(self, member: str, limit: int) -> bytes:
        row, at = divmod(self.members[member], len(self._columns))
        group = bisect_right(self._starts, row) - 1
        stream = self._streams.get((group, at), lambda: Stream(partial(self._rows, self._columns[at], group)))
        return stream.get(row - self._starts[group])


def _is_binary(column: Any) -> bool:
    return bool(column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE")


def _holds_images(name: str, file: Any) -> bool:
    """Tell whether a binary column is of images. Where `datasets` stores only paths, its bytes are missing."""
    key = column_key(name.removesuffix(".bytes"))
    if columns.MASK.fullmatch(key) or columns.LABEL.fullmatch(key) or name.removesuffix(".bytes").count("."):
        return False
    return any(len(content) > 32 for content in _values(next(file.iter_batches(_BATCH, columns=[name]))))


def _values(batch: Any) -> list[bytes]:
    values = batch.column(0).to_pylist()
    return [(value["bytes"] if isinstance(value, dict) else value) or b"" for value in values]


def _contents(path: str, metadata: Any, column: str, group: int) -> Iterator[bytes]:
    for batch in open_parquet(path, path, metadata).iter_batches(_BATCH, [group], [column], use_threads=False):
        yield from _values(batch)
