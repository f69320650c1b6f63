"""Image folders and label tables in, one Dataset out."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.archives.archive import MEMBER
from twostage.data.class_folders import folder_classes, folder_splits
from twostage.data.folders import Found, find_images
from twostage.data.id_columns import field_of
from twostage.data.joining import Tables, is_metadata, join_tables
from twostage.data.labelling import label_sources, with_labels, with_split_of_tables, without_unknown
from twostage.data.labels import encode, tidy
from twostage.data.linking import Answers, choose_ids, find_ids, ids_in_folders, over, with_ids
from twostage.data.matching import Match, Role
from twostage.data.names import column_key
from twostage.data.records import SPLIT_COLUMN, Dataset
from twostage.data.tables import Table
from twostage.errors import blaming

_OWN_IDS = "their rows"

TablePaths = StrPath | Iterable[StrPath] | None


def load_dataset(
    images: Sequence[StrPath],
    *,
    labels: TablePaths = None,
    metadata: TablePaths = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    keep_class: Collection[str] = (),
    parameter: str = "images",
    ask: bool = True,
) -> Dataset:
    """Return a row for each image file, in the order of their paths, labelled by tables or by class folders.

    `parameter` is what an error calls `images`. `ask` is as for `relabel`.
    """
    with blaming(parameter):
        found = find_images(images)
    blank = np.full(len(found.ids), "", dtype=object)
    splits = strings(folder_splits(found.folders))
    if any(splits):
        counts = ", ".join(f"{part or 'outside them'} {count:,}" for part, count in Counter(splits).items())
        log.info(f'Split folders, kept as the column "{SPLIT_COLUMN}": {counts}.')
    by_folder, remark = (blank, None) if labels or label_column else folder_classes(found.folders)
    codes, classes = encode(tidy(strings(by_folder)), "the folders")
    dataset = Dataset(
        ids=strings(found.ids),
        paths=strings(found.paths),
        labels=codes,
        classes=classes,
        patients=blank,
        lesions=blank.copy(),
        links=blank.copy(),
        metadata={SPLIT_COLUMN: splits} if any(splits) else {},
        left_out=tuple(found.left_out),
    )
    return relabel(
        dataset,
        labels=labels,
        metadata=metadata,
        id_column=id_column,
        label_column=label_column,
        group_column=group_column,
        keep_class=[*keep_class, *{chain[0] for chain in found.folders}],
        found=found,
        if_not_relabelled=remark,
        ask=ask,
    )


def _texts(paths: TablePaths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths or ())]


def relabel(
    dataset: Dataset,
    *,
    labels: TablePaths,
    metadata: TablePaths = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    keep_class: Collection[str] = (),
    hashes: Strings | None = None,
    found: Found | None = None,
    if_not_relabelled: tuple[int, str] | None = None,
    ask: bool = True,
) -> Dataset:
    """Return the same rows joined to the tables. Label tables replace all labels; other columns add to the old.

    `found` has the tables that came with the images. `if_not_relabelled` is a level and a message to log. Where these
    images have no --group-column of their own, it cannot `ask` whether a column holds ids. The rows' own columns then
    stay as they were, and `group_column` may name columns that the tables lack.
    """
    tables = Tables(
        labels=_texts(labels),
        metadata=_texts(metadata),
        found=found.tables if found else (),
        packed=found.packed_tables if found else (),
        id_column=id_column,
        label_column=label_column,
        group_column=group_column,
    )
    joined = join_tables(dataset, tables, hashes)
    own = [_own_columns(dataset)] if ask and dataset.metadata.keys() - {SPLIT_COLUMN} else []
    answers = Answers.read(group_column, [match.table for match in joined.matches + own], strict=ask)
    if sources := label_sources(dataset, joined.matches + own, label_column, answers):
        dataset = with_labels(dataset, sources)
    elif if_not_relabelled:
        log.log(*if_not_relabelled)
    dataset = without_unknown(dataset, keep_class)
    label_names = {id(match.table): found_labels.columns for match, found_labels in sources}
    matches = [m for m in joined.matches if m.role is not Role.OFFERED or id(m.table) in label_names or is_metadata(m)]
    matches += own
    id_columns = []
    for match in matches:
        taken = [*columns.index_columns(match.table), *label_names.get(id(match.table), ())]
        free = [name for name in match.table.columns if name not in taken or column_key(name) in answers.wanted]
        id_columns += find_ids(match, free, answers, dataset.ids)
    chosen = choose_ids(dataset, id_columns, answers, ask=ask)
    chosen += ids_in_folders(dataset, found.folders) if found else []
    own_labels = [name for match in own for name in label_names.get(id(match.table), ())]
    extra = {name: values for name, values in dataset.metadata.items() if name not in own_labels}
    # The label tables go last, so that their values win.
    for match in reversed(matches):
        ids = [column.name for column in chosen if column.table is match.table]
        _add_metadata(extra, match, label_names.get(id(match.table), []), ids, answers, len(dataset))
    dataset = with_split_of_tables(replace(with_ids(dataset, chosen, answers, joined.pairs), metadata=extra), sources)
    if dataset.classes and len(unlabelled := dataset.ids[dataset.labels < 0]):
        log.warning(f"No label for {len(unlabelled):,} of {len(dataset):,} images (such as {unlabelled[0]}).")
    return dataset


def _add_metadata(
    metadata: dict[str, Strings], match: Match, labels: list[str], ids: list[str], answers: Answers, count: int
) -> None:
    """Move a table's remaining columns into `metadata`, and say what the others were used for.

    Ids that were not named and are no patients or lesions stay metadata too, so that --by can use them.
    """
    table = match.table
    moved = [name for name in ids if column_key(name) in answers.wanted]
    moved += [name for name in ids if field_of(name) != "links"]
    if match.column != _OWN_IDS or ids or labels:
        _log_columns(match, labels, list(dict.fromkeys(moved + ids)))
    used = {match.column, *columns.index_columns(table), *labels, *moved}
    for name in [name for name in table.columns if name not in used]:
        metadata[name] = over(match.spread(table.columns.pop(name), count)[0], metadata.get(name))


def _own_columns(dataset: Dataset) -> Match:
    """Return the columns that came with imported features, as one more table."""
    table = Table("the features", dataset.metadata | {_OWN_IDS: dataset.ids})
    return Match(table, _OWN_IDS, np.arange(len(dataset)))


def _log_columns(match: Match, labels: list[str], groups: list[str]) -> None:
    chosen = [] if match.column in (MEMBER, _OWN_IDS) else [f'ids from "{match.column}"']
    if match.file_rows is not None:
        chosen.append(f"{len(set(match.file_rows)):,} rows describe {np.count_nonzero(match.images >= 0):,} images")
    if labels:
        chosen.append(f"labels from {'the one-hot columns ' * (len(labels) > 1)}{columns.listing(labels)}")
    chosen.append(f"groups from {columns.listing(groups)}" if groups else "no patient, lesion or group column")
    log.info(f"{match.table.name}: {'; '.join(chosen)}.")
