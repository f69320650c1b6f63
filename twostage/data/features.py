"""Features computed elsewhere, from an .npz archive, a table or arrays in memory."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Array, Floats, Strings, strings
from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.id_columns import field_of, preferred_first, read_heading
from twostage.data.labels import encode, tidy
from twostage.data.names import group_key, number, shape
from twostage.data.records import Dataset
from twostage.data.table_files import read_chunks
from twostage.data.tables import Table, unnamed
from twostage.errors import TwostageError, blaming

_NPZ_FIELDS = {"ids": "ids", "labels": "labels", "groups": "links"}
_BLOCK = 8192

Columns = dict[str, Strings]


class NamedColumns(NamedTuple):
    """What the user gave as --id-column, --label-column and --group-column. They may be in another table."""

    ids: str | None = None
    labels: str | None = None
    groups: str | None = None


class Imported(NamedTuple):
    features: Floats
    dataset: Dataset
    columns: tuple[str, ...]
    """The features' headings, if they have any."""
    has_named_ids: bool
    """Whether the ids are from the column that the user named."""


class _Read(NamedTuple):
    features: Floats
    fields: Columns
    metadata: Columns
    columns: tuple[str, ...] = ()
    has_named_ids: bool = False


_NONE_NAMED = NamedColumns()


def read_features(source: StrPath | Mapping[str, Any], named: NamedColumns = _NONE_NAMED, **given: Any) -> Imported:
    """Return float32 features, a row per image, and what their source says of those images.

    `source` is a file, or arrays under the keys of an .npz archive. `given` holds arrays that replace its own.
    """
    path = "the array" if isinstance(source, Mapping) else Path(source)
    # A value too large for float32 becomes infinite, and is refused below with its row.
    with np.errstate(over="ignore"):
        if isinstance(source, Mapping):
            read = _from_arrays(path, source)
        elif Path(source).suffix.lower() in (".npz", ".npy"):
            read = _read_npz(Path(source))
        else:
            read = _read_table(Path(source), named)
    features, fields = read.features, read.fields
    for key, values in given.items():
        with blaming(key):
            fields |= _fields(path, len(features), {key: values})
    ids = fields["ids"] if "ids" in fields else _made_up_ids(features)
    _check(path, features, ids)
    blank = np.full(len(ids), "", dtype=object)
    labels, classes = encode(tidy(fields.get("labels", blank)), str(path))
    patients, lesions, links = (
        strings(value if group_key(value) else "" for value in fields.get(field, blank))
        for field in ("patients", "lesions", "links")
    )
    dataset = Dataset(
        ids=ids,
        paths=blank,
        labels=labels,
        classes=classes,
        patients=patients,
        lesions=lesions,
        links=links,
        metadata=read.metadata,
    )
    return Imported(features, dataset, read.columns, read.has_named_ids)


def _made_up_ids(features: Floats) -> Strings:
    """Return ids that another file's rows cannot share by accident, as bare row numbers would."""
    digest = hashlib.sha256(features.data).hexdigest()[:8]
    return strings(f"{digest}-{row}" for row in range(len(features)))


def _check(path: object, features: Floats, ids: Strings) -> None:
    if not all(ids):
        raise TwostageError(f"{path}: row {list(ids).index('') + 1} of the features has no id. Give it one.")
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise TwostageError(f"{path} repeats the ids {columns.listing(repeated, 3)}. Keep one row per image.")
    blocks = (features[start : start + _BLOCK] for start in range(0, len(ids), _BLOCK))
    if len(bad := ids[~np.concatenate([np.isfinite(block).all(axis=1) for block in blocks])]):
        raise TwostageError(
            f"{path} has NaN or infinite features for {columns.listing(bad, 3)}. Remove or recompute those rows."
        )


def _read_npz(path: Path) -> _Read:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            keys = archive.files
            arrays = {key: np.asarray(archive[key]) for key in ("features", *_NPZ_FIELDS) if key in keys}
            for key in filter(_names_ids, keys):
                arrays[key] = np.asarray(archive[key])
    except Exception as error:  # NumPy passes on whatever its zip and header readers raise.
        raise TwostageError(
            f"cannot read {path} as an .npz archive: {error}. "
            "Write it with numpy.savez(path, features=...), and text as values.astype(str): pickles are never loaded."
        ) from error
    return _from_arrays(path, dict.fromkeys(keys) | arrays)


def _names_ids(key: str) -> bool:
    """Tell whether a further key, such as `patient_id`, may link rows."""
    return key not in _NPZ_FIELDS and read_heading(key).is_id


def _from_arrays(path: object, source: Mapping[str, Any]) -> _Read:
    keys = list(source)
    if "features" not in keys:
        raise TwostageError(
            f'{path} holds {columns.listing(keys) or "nothing"} but no "features". Save them under that key.'
        )
    if ignored := [key for key in keys if key not in ("features", *_NPZ_FIELDS) and not _names_ids(key)]:
        log.warning(f"{path}: ignoring {columns.listing(ignored)}; the keys read are features, ids, labels and groups.")
    features = _array(path, "features", source["features"])
    if features.ndim != 2 or not features.size or features.dtype.kind not in "fiub":
        raise TwostageError(
            f'{path}: "features" is {features.dtype} of shape {features.shape}. Save real numbers, one row per image.'
        )
    fields = _fields(path, len(features), {key: source[key] for key in keys if key in _NPZ_FIELDS or _names_ids(key)})
    metadata = {key: fields.pop(key) for key in keys if _names_ids(key)}
    return _Read(np.ascontiguousarray(features, dtype=np.float32), fields, metadata)


def _array(path: object, key: str, values: Any) -> Array:
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TwostageError(f'{path}: "{key}" is not an array: {error}') from error


def _fields(path: object, rows: int, given: Mapping[str, Any]) -> Columns:
    """Return ids, labels and groups as text."""
    arrays = {key: _array(path, key, values) for key, values in given.items()}
    for key, values in arrays.items():
        if values.shape not in ((rows,), (rows, 1)):
            raise TwostageError(
                f'{path}: "{key}" has shape {values.shape}, but there are {rows:,} rows of features. '
                "Save one value per row."
            )
    fields = {_NPZ_FIELDS.get(key, key): _text(values) for key, values in arrays.items()}
    # -1 marks an unlabelled row, as in a cache, unless the labels are -1 and 1.
    if "labels" in fields and arrays["labels"].dtype.kind in "if" and (arrays["labels"] == 0).any():
        fields["labels"][arrays["labels"].ravel() == -1] = ""
    return fields


def _text(values: Array) -> Strings:
    items = ["" if item is None else item for item in values.ravel().tolist()]
    return strings(
        (item.decode(errors="surrogateescape") if isinstance(item, bytes) else str(item)).strip() for item in items
    )


def _read_table(path: Path, named: NamedColumns) -> _Read:
    groups = re.sub(r"(?i)(^|,)\s*no:", r"\1", named.groups or "")
    is_heading = partial(columns.is_heading, given=[named.ids, named.labels, groups])
    chunks = read_chunks(path, is_heading=is_heading, is_id=lambda cell: False)
    first = next(chunks)
    id_column = first.find(named.ids) if named.ids else None
    linking = [name for group in (groups, *groups.split(",")) if group and (name := first.find(group))]
    # These stay among the metadata, where the options find them.
    label_columns = first.find_several(named.labels)
    kept_back = {*linking, *label_columns} - {id_column}
    rest = Table(first.name, {name: values for name, values in first.columns.items() if name not in kept_back})
    roles, numeric = _roles(rest, id_column, has_labels=bool(label_columns))
    index = columns.index_columns(first)
    unkept = {*numeric, *index} - {*kept_back, id_column}
    text: dict[str, list[Strings]] = {name: [] for name in first.columns if name not in unkept}
    blocks: list[Floats] = []
    for chunk in chain([first], chunks):
        blocks.append(_numbers(chunk, numeric, roles.get("ids"), sum(map(len, blocks))))
        for name, pieces in text.items():
            pieces.append(chunk.columns[name])
    features = np.concatenate(blocks)
    _refuse_codes(path, features, numeric)
    whole = {name: np.concatenate(pieces) for name, pieces in text.items()}
    metadata = {name: values for name, values in whole.items() if name not in roles.values() and any(values)}
    chosen = "".join(f'; {role.replace("links", "groups")} from "{name}"' for role, name in roles.items())
    kept = f"; not features: {columns.listing(metadata)}" if metadata else ""
    log.info(f'{path}: {len(numeric):,} features, from "{numeric[0]}" to "{numeric[-1]}"{chosen}{kept}.')
    headings = () if all(map(unnamed, numeric)) else tuple(numeric)
    return _Read(features, {role: whole[name] for role, name in roles.items()}, metadata, headings, bool(id_column))


def _roles(table: Table, id_column: str | None, *, has_labels: bool) -> tuple[dict[str, str], list[str]]:
    """Return the columns that fill a Dataset's fields, and the feature columns, judged by the first rows."""
    ids = [*filter(None, [id_column]), *columns.named(table, columns.IMAGE), *columns.named(table, columns.ID)]
    # A column "y" of fractions is a coordinate.
    labels = [name for name in columns.named(table, columns.LABEL) if not _has_fractions(table.columns[name])]
    links = columns.named(table, columns.GROUP)
    shared = [name for name, values in table.columns.items() if read_heading(name).is_id and not _has_fractions(values)]
    described = columns.named(table, columns.PATIENT_OR_LESION, columns.DESCRIPTIVE)
    excluded = {*ids, *labels, *links, *shared, *described, *columns.index_columns(table)}
    rest = {name: values for name, values in table.columns.items() if name not in excluded and any(values)}
    words = [name for name, values in rest.items() if all(number(value) is None for value in values)]
    if not (numeric := [name for name in rest if name not in words]):
        raise TwostageError(
            f"{table.name} has no columns of numbers to use as features. Check that it is the right file."
        )
    # A case may have several images.
    ids = [
        name
        for name in ids
        if name == id_column or read_heading(name).kind != "case" or _are_distinct(table.columns[name])
    ]
    ids = ids or [name for name in words if _are_distinct(rest[name])][:1]
    labels = [] if has_labels else labels
    if len(labels) > 1:
        raise TwostageError(
            f"{table.name} has several columns that could be the label: {columns.listing(labels)}. "
            "Choose one with --label-column."
        )
    if not (labels or has_labels) and len(others := [name for name in words if name not in ids]) == 1:
        labels = others
    roles = {role: names[0] for role, names in (("ids", ids), ("labels", labels), ("links", links)) if names}
    for name in preferred_first(table.columns):
        if name in excluded and field_of(name) != "links":
            roles.setdefault(field_of(name), name)
    return roles, numeric


def _are_distinct(values: Strings) -> bool:
    return len(set(values)) == len(values)


def _has_fractions(values: Strings) -> bool:
    return any(value % 1 > 0 for value in map(number, values) if value is not None)


def _numbers(chunk: Table, names: list[str], id_column: str | None, rows_before: int) -> Floats:
    cells: Array = np.column_stack([chunk.columns[name] for name in names])
    try:
        return cells.astype(np.float32)
    except ValueError:
        # Beside decimal points, a comma may as well separate thousands.
        points = any("." in cell for cell in cells.flat)
        values = [None if points and "," in cell else number(cell) for cell in cells.flat]
    if None in values:
        row, column = divmod(values.index(None), len(names))
        place = (id_column and chunk.columns[id_column][row]) or f"row {rows_before + row + 1} of the features"
        raise TwostageError(
            f'{chunk.name}: {place} has "{cells[row, column][:40]}" in column "{names[column]}". '
            "Write a number there, with the same decimal mark throughout, or remove the row."
        )
    return np.array(values, np.float32).reshape(cells.shape)


def _refuse_codes(path: Path, features: Floats, names: list[str]) -> None:
    """Refuse whole-number columns that stand out from the features: a label among them would give a perfect score."""
    whole = (features == features.round()).all(axis=0)
    series, count = Counter(map(shape, names)).most_common(1)[0]
    # Columns in a series such as f0, f1, f2 are features. Those headed by bare numbers are, if all columns are whole.
    vouched = count > 1 and (whole.all() or not (unnamed(series) or series == "0"))
    codes = [
        name
        for name, suspect in zip(names, whole & (features != features[0]).any(axis=0), strict=True)
        if suspect and not name.lower().startswith("feature") and not (vouched and shape(name) == series)
    ]
    if codes:
        raise TwostageError(
            f"{path} has only whole numbers in {columns.listing(codes)}, as an id, a label or a group would. "
            "Name such a column with --id-column, --label-column or --group-column, remove it, "
            'or begin its heading with "feature".'
        )
