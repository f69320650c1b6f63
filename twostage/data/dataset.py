"""Image folders and label tables in, one Dataset out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from twostage._runtime.arrays import Strings, strings
from twostage._runtime.files import StrPath
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.folders import find_images, folder_classes, folder_splits
from twostage.data.labels import Labels, column_labels, encode, find_labels, tidy
from twostage.data.matching import ImageLookup, Match
from twostage.data.names import group_key
from twostage.data.records import SPLIT_COLUMN, Dataset, LeftOut
from twostage.data.tables import read_table
from twostage.errors import TwostageError, blaming

NO_IMAGE = "a label without an image"
TWO_LABELS = "the labels of an id that has several"
NOT_ONE_HOT = "a table row that marks several classes or none"


def load_dataset(
    images: Sequence[StrPath],
    *,
    labels: StrPath | None = None,
    metadata: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    parameter: str = "images",
) -> Dataset:
    """Return a row for each image file, in the order of their paths, labelled by the table or by class folders.

    `parameter` is what an error calls `images`.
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
    )


def relabel(
    dataset: Dataset,
    *,
    labels: StrPath | None,
    metadata: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Dataset:
    """Return the same rows joined to the tables. A label table replaces all labels; other columns add to the old."""
    matches = _read_tables(dataset, {"labels": labels, "metadata": metadata}, id_column, [label_column, group_column])
    link_table, link = _locate(matches, group_column, "--group-column")
    label_table, label = _locate(matches, label_column, "--label-column")
    if labels and not label_column:
        label_table = matches[0]
    known = {field: getattr(dataset, field) for field in ("patients", "lesions", "links")}
    extra = dict(dataset.metadata)
    # The label table goes last, so that its values win.
    for match in reversed(matches):
        table = match.table
        groups = {"links": link} if match is link_table else {}
        label_names = []
        if match is label_table:
            found = column_labels(table, label) if label else find_labels(table, [match.column, *groups.values()])
            label_names = found.columns
            dataset = _with_labels(dataset, match, found)
        groups |= columns.group_columns(table, besides=label_names)
        _log_columns(match, label_names, list(dict.fromkeys(groups.values())))
        for field, name in groups.items():
            known[field] = _over(_group_ids(match, name, len(dataset)), known[field])
        used = {match.column, *columns.index_columns(table), *label_names, *groups.values()}
        for name in [name for name in table.columns if name not in used]:
            extra[name] = _over(_spread(match, table.columns.pop(name), len(dataset))[0], extra.get(name))
    dataset = replace(dataset, **known, metadata=extra)
    _log_gaps(dataset)
    return dataset


def _locate(matches: list[Match], wanted: str | None, option: str) -> tuple[Match | None, str]:
    if not wanted:
        return None, ""
    table, name = columns.locate([match.table for match in matches], wanted, option)
    return next(match for match in matches if match.table is table), name


def _over(new: Strings, old: Strings | None) -> Strings:
    return new if old is None else np.where(new == "", old, new)


def _read_tables(
    dataset: Dataset, paths: dict[str, StrPath | None], id_column: str | None, given: list[str | None]
) -> list[Match]:
    if not any(paths.values()):
        return []
    lookup = ImageLookup(np.where(dataset.paths == "", dataset.ids, dataset.paths).tolist())
    is_heading = partial(columns.is_heading, given=[id_column, *given])
    tables = []
    for parameter, path in paths.items():
        if path:
            with blaming(parameter):
                tables.append(read_table(path, is_heading=is_heading, is_id=lookup.__contains__))
    if id_column:
        columns.locate(tables, id_column, "--id-column")
    return [lookup.match(table, table.find(id_column) if id_column else None) for table in tables]


def _spread(match: Match, values: Strings, count: int) -> tuple[Strings, dict[int, list[str]]]:
    """Return a column's value for each image, and the values of each image whose rows disagree."""
    rows = np.flatnonzero((match.images >= 0) & (values != ""))
    images, values = match.images[rows], values[rows]
    spread = np.full(count, "", dtype=object)
    spread[images] = values
    rivals: dict[int, set[str]] = {}
    for row in np.flatnonzero(spread[images] != values):
        rivals.setdefault(images[row], {spread[images[row]]}).add(values[row])
    disputes = {image: sorted(rivals[image]) for image in sorted(rivals)}
    for image, choices in disputes.items():
        spread[image] = choices[0]
    return spread, disputes


def _with_labels(dataset: Dataset, match: Match, labels: Labels) -> Dataset:
    names, disputes = _spread(match, labels.values, len(dataset))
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


def _group_ids(match: Match, name: str, count: int) -> Strings:
    values = match.table.columns[name]
    known = {value: value if group_key(value) else "" for value in set(values)}
    spread, disputes = _spread(match, strings(map(known.__getitem__, values)), count)
    for image, choices in disputes.items():
        if len(set(map(group_key, choices))) > 1:
            image_id = match.table.columns[match.column][match.images == image][0]
            raise TwostageError(
                f'{match.table.name} gives {image_id} several values of "{name}": {columns.listing(choices)}. '
                "Keep the row that is right."
            )
    return spread


def _log_columns(match: Match, labels: list[str], groups: list[str]) -> None:
    chosen = [f'ids from "{match.column}"']
    if labels:
        chosen.append(f"labels from {'the one-hot columns ' * (len(labels) > 1)}{columns.listing(labels)}")
    chosen.append(f"groups from {columns.listing(groups)}" if groups else "no patient, lesion or group column")
    log.info(f"{match.table.name}: {'; '.join(chosen)}.")


def _log_gaps(dataset: Dataset) -> None:
    if dataset.classes and len(unlabelled := dataset.ids[dataset.labels < 0]):
        log.warning(f"No label for {len(unlabelled):,} of {len(dataset):,} images (such as {unlabelled[0]}).")
    if any(dataset.patients):
        owners = Counter(
            lesion for lesion, patient in set(zip(dataset.lesions, dataset.patients, strict=True)) if patient
        )
        if shared := sorted(lesion for lesion, count in owners.items() if lesion and count > 1):
            log.warning(
                f"Patients who share a lesion id ({columns.listing(shared, 3)}) are put in one group. "
                "If lesions are numbered within each patient, rename the lesion column."
            )
