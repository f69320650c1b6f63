"""Image folders and label tables in, one Dataset out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.folders import find_images, folder_classes, folder_splits
from twostage.data.id_columns import field_of
from twostage.data.joining import join_tables
from twostage.data.labels import Labels, column_labels, encode, find_labels, tidy
from twostage.data.linking import Answers, choose_ids, find_ids, over, with_ids
from twostage.data.matching import Match
from twostage.data.names import column_key
from twostage.data.records import SPLIT_COLUMN, Dataset, LeftOut
from twostage.data.tables import Table
from twostage.errors import TwostageError, blaming

NO_IMAGE = "a label without an image"
TWO_LABELS = "the labels of an id that has several"
NOT_ONE_HOT = "a table row that marks several classes or none"

_OWN_IDS = "their rows"


def load_dataset(
    images: Sequence[StrPath],
    *,
    labels: StrPath | None = None,
    metadata: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    parameter: str = "images",
    ask: bool = True,
) -> Dataset:
    """Return a row for each image file, in the order of their paths, labelled by the table or by class folders.

    `parameter` is what an error calls `images`. `ask` is as for `relabel`.
    """
    with blaming(parameter):
        found = find_images(images)
    blank = np.full(len(found.ids), "", dtype=object)
    splits = strings(folder_splits(found.folders))
    if any(splits):
        counts = ", ".join(f"{part or 'outside them'} {count:,}" for part, count in Counter(splits).items())
        log.info(f'Split folders, kept as the column "{SPLIT_COLUMN}": {counts}.')
    names = blank if labels or label_column else tidy(strings(folder_classes(found.folders)))
    codes, classes = encode(names, "the folders")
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
        found_tables=found.tables,
        ask=ask,
    )


def relabel(
    dataset: Dataset,
    *,
    labels: StrPath | None,
    metadata: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    found_tables: Sequence[str] = (),
    ask: bool = True,
) -> Dataset:
    """Return the same rows joined to the tables. A label table replaces all labels; other columns add to the old.

    `found_tables` lie among the images. A command without --group-column cannot `ask` whether a column holds ids,
    and leaves the rows' own columns as they were judged before.
    """
    paths, headings = {"labels": labels, "metadata": metadata}, [label_column, *(group_column or "").split(",")]
    matches, pairs = join_tables(dataset, paths, found_tables, id_column, headings)
    own = [_own_columns(dataset)] if ask and dataset.metadata.keys() - {SPLIT_COLUMN} else []
    answers = Answers.read(group_column, [match.table for match in matches + own])
    dataset, label_table, label_names = _labelled(dataset, matches, label_column, answers, from_first=bool(labels))
    found = []
    for match in matches + own:
        taken = [*columns.index_columns(match.table), *(label_names if match.table is label_table else ())]
        free = [name for name in match.table.columns if name not in taken or column_key(name) in answers.wanted]
        found += find_ids(match, free, answers, len(dataset))
    chosen = choose_ids(dataset, found, answers, ask=ask)
    extra = dict(dataset.metadata)
    # The label table goes last, so that its values win.
    for match in reversed(matches + own):
        ids = [column.name for column in chosen if column.table is match.table]
        _add_metadata(extra, match, label_names if match.table is label_table else [], ids, answers, len(dataset))
    dataset = replace(with_ids(dataset, chosen, answers, pairs), metadata=extra)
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
    if match.column != _OWN_IDS or ids:
        _log_columns(match, labels, list(dict.fromkeys(moved + ids)))
    used = {match.column, *columns.index_columns(table), *labels, *moved}
    for name in [name for name in table.columns if name not in used]:
        metadata[name] = over(match.spread(table.columns.pop(name), count)[0], metadata.get(name))


def _own_columns(dataset: Dataset) -> Match:
    """Return the columns that came with imported features, as one more table."""
    table = Table("the features", dataset.metadata | {_OWN_IDS: dataset.ids})
    return Match(table, _OWN_IDS, np.arange(len(dataset)))


def _labelled(
    dataset: Dataset, matches: list[Match], label_column: str | None, answers: Answers, *, from_first: bool
) -> tuple[Dataset, Table | None, list[str]]:
    """Return the dataset with the labels of the named column or the first table, and the table and columns used."""
    if label_column:
        table, name = columns.locate([match.table for match in matches], label_column, "--label-column")
        match, labels = next(match for match in matches if match.table is table), column_labels(table, name)
    elif from_first:
        match = matches[0]
        answered = [name for name in match.table.columns if column_key(name) in answers.wanted + answers.declined]
        labels = find_labels(match.table, [match.column, *answered])
    else:
        return dataset, None, []
    return _with_labels(dataset, match, labels), match.table, labels.columns


def _with_labels(dataset: Dataset, match: Match, labels: Labels) -> Dataset:
    names, disputes = match.spread(labels.values, len(dataset))
    names[list(disputes)] = ""
    names[[image for row, marked in labels.faults if (image := match.images[row]) >= 0 and marked != "none"]] = ""
    ids = match.table.columns[match.column]
    left_out = [item for item in dataset.left_out if item.reason not in (NO_IMAGE, TWO_LABELS, NOT_ONE_HOT)]
    left_out += (LeftOut(name or "a blank id", NO_IMAGE) for name in sorted(set(ids[match.images < 0])))
    left_out += (LeftOut(dataset.ids[image], TWO_LABELS, " and ".join(both)) for image, both in disputes.items())
    left_out += sorted(
        {LeftOut(ids[row], NOT_ONE_HOT, marked) for row, marked in labels.faults if match.images[row] >= 0}
    )
    codes, classes = encode(names, f"{match.table.name} ({columns.listing(labels.columns)})", labels.order)
    if not classes:
        raise TwostageError(
            f"{match.table.name} gives none of these images a single label in {columns.listing(labels.columns)}. "
            "Choose another column with --label-column, or give the table as --metadata."
        )
    return replace(dataset, labels=codes, classes=classes, left_out=tuple(left_out))


def _log_columns(match: Match, labels: list[str], groups: list[str]) -> None:
    chosen = [f'ids from "{match.column}"']
    if labels:
        chosen.append(f"labels from {'the one-hot columns ' * (len(labels) > 1)}{columns.listing(labels)}")
    chosen.append(f"groups from {columns.listing(groups)}" if groups else "no patient, lesion or group column")
    log.info(f"{match.table.name}: {'; '.join(chosen)}.")
