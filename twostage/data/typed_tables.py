"""JSON Lines and Parquet as columns of text. A nested field is called `outer.inner`, and a vector `name_0`, ..."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from twostage.errors import TwostageError

_LIST_SEPARATOR = ";"


def as_text(value: Any) -> str:
    """Return a value as a cell. A missing one is blank."""
    if isinstance(value, str):
        return value.rstrip("\0").strip()
    if isinstance(value, list):
        return _LIST_SEPARATOR.join(map(as_text, value))
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape").strip()
    return "" if value is None or value != value else str(value)


def _cells(record: dict[str, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
            yield start + key, value["path"]
        elif isinstance(value, dict):
            yield from _cells(value, f"{start}{key}.")
        elif isinstance(value, list) and len(value) > 1 and all(isinstance(item, int | float) for item in value):
            yield from ((f"{start}{key}_{at}", item) for at, item in enumerate(value))
        else:
            yield start + key, value


def _records(lines: Iterable[str], name: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            found = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise TwostageError(f"{name}, line {number} is not valid JSON: {error}. Write one row a line.") from error
        for record in found if isinstance(found, list) else [found]:
            if not isinstance(record, dict):
                raise TwostageError(f'{name}, line {number} is not a row such as {{"image": "1.jpg", "label": "nv"}}.')
            yield dict(_cells(record))


def json_rows(text: str, name: str) -> Iterator[list[str]]:
    """Yield the header and the rows of JSON Lines, or of one JSON list of rows."""
    lines = [text] if text.lstrip().startswith("[") else re.split("\r\n?|\n", text)
    header = list(dict.fromkeys(key for record in _records(lines, name) for key in record))
    yield header
    for record in _records(lines, name):
        yield [as_text(record.get(key)) for key in header]


def open_parquet(source: Any, name: str, metadata: Any = None) -> Any:
    """Return a `pyarrow.parquet.ParquetFile` that reads pages as they are needed."""
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise TwostageError(f"{name} is a Parquet file. Install twostage with its `parquet` extra.") from error
    return parquet.ParquetFile(source, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)


def parquet_columns(file: Any) -> dict[str, Any]:
    """Return the Arrow columns that are not binary, with the classes of Hugging Face's `datasets` under their names."""
    import pyarrow as arrow

    leaves = [
        leaf.path for leaf in file.schema if (leaf.physical_type, leaf.logical_type.type) != ("BYTE_ARRAY", "NONE")
    ]
    if not leaves:
        return {}
    table = file.read(columns=leaves)
    while any(arrow.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    images = {leaf.path.removesuffix("bytes") + "path" for leaf in file.schema if leaf.path.endswith(".bytes")}
    found = {}
    for name, values in zip(table.column_names, table.columns, strict=True):
        feature = features.get(name)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature:
            classes = dict(enumerate(feature["names"]))
            found[name] = arrow.array(map(classes.get, values.to_pylist()), arrow.string())
        else:
            found |= _vector_columns(name.removesuffix(".path") if name in images else name, values)
    return found


def _vector_columns(name: str, values: Any) -> dict[str, Any]:
    """Return a column for each place in a column of equally long lists of numbers, and any other column as it is."""
    from pyarrow import compute, types

    item = getattr(values.type, "value_type", None)
    if item is None or types.is_dictionary(values.type) or not (types.is_integer(item) or types.is_floating(item)):
        return {name: values}
    lengths = compute.unique(compute.list_value_length(values)).to_pylist()
    if len(lengths) != 1 or (lengths[0] or 0) < 2:
        return {name: values}
    return {f"{name}_{at}": compute.list_element(values, at) for at in range(lengths[0])}


def parquet_rows(file: Any) -> Iterator[list[str]]:
    """Yield the header and the rows of an open Parquet file."""
    columns = parquet_columns(file)
    yield list(columns)
    for start in range(0, file.metadata.num_rows, 1000):
        cells = (map(as_text, values[start : start + 1000].to_pylist()) for values in columns.values())
        yield from map(list, zip(*cells, strict=True))
