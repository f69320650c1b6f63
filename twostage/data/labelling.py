"""Giving the images the labels of one table or several."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import strings
from twostage._runtime.messages import log
from twostage.data import columns
from twostage.data.labels import Labels, encode, find_labels, named_labels, tidy
from twostage.data.linking import Answers
from twostage.data.matching import Match, Role, part_of_table
from twostage.data.names import column_key
from twostage.data.records import SPLIT_COLUMN, Dataset, LeftOut, split_columns
from twostage.data.tables import Table
from twostage.errors import TwostageError

NO_IMAGE = "a label without an image"
TWO_LABELS = "the labels of an id that has several"
NOT_ONE_HOT = "a table row that marks several classes or none"

_NOT_KNOWN = {"unknown", "notknown", "unlabeled", "unlabelled", "notlabeled", "notlabelled", "nolabel"}


class Source(NamedTuple):
    """A table that gives labels."""

    match: Match
    labels: Labels


def label_sources(dataset: Dataset, matches: list[Match], label_column: str | None, answers: Answers) -> list[Source]:
    """Return the tables that label the images: the named ones, those with the named column, or those offered."""

    def source(match: Match) -> Source:
        if names := match.table.find_several(label_column):
            return Source(match, named_labels(match.table, names))
        answered = [name for name in match.table.columns if column_key(name) in answers.wanted + answers.declined]
        return Source(match, find_labels(match.table, [match.column, *answered]))

    named = [match for match in matches if match.role is Role.LABELS]
    if label_column:
        having = [match for match in matches if match.table.find_several(label_column)]
        if not having:
            columns.locate([match.table for match in matches], label_column, "--label-column")
        alike = [match for match in having if match.found == having[0].found]
        return list(map(source, named if having[0].role is Role.LABELS else alike))
    if named:
        return list(map(source, named))
    try:
        offered = [source(match) for match in matches if match.role is Role.OFFERED]
    except TwostageError as error:
        if len(dataset.classes) < 2:
            log.warning(f"No labels are taken from the table that came with the images: {error}")
        return []
    offered = [one for one in offered if any(one.labels.values) and not _are_captions(one.labels)]
    return [] if offered and _folders_agree(dataset, offered) else offered


def _are_captions(labels: Labels) -> bool:
    is_named = len(labels.columns) > 1 or columns.LABEL.fullmatch(column_key(labels.columns[0]))
    return not is_named and 2 * len(set(labels.values)) > len(labels.values)


def _folders_agree(dataset: Dataset, sources: list[Source]) -> bool:
    """Tell whether the class folders are the tables' classes, merged or divided. Folders of patients are not."""
    if len(dataset.classes) < 2:
        return False
    pairs = {
        (dataset.labels[image], label)
        for match, labels in sources
        for image, label in zip(match.images.tolist(), labels.values, strict=True)
        if image >= 0 and label
    }
    folders, labels = (len({pair[side] for pair in pairs}) for side in (0, 1))
    are_numbered = all(any(map(str.isdigit, name)) for name in dataset.classes)
    return len(pairs) == labels or (len(pairs) == folders and not are_numbered)


def _together(sources: list[Source]) -> Source:
    """Return the rows of all the tables as one."""
    if len(sources) == 1:
        return sources[0]
    matches, labels = zip(*sources, strict=True)
    ids = np.concatenate([match.table.columns[match.column] for match in matches])
    table = Table(" and ".join(match.table.name for match in matches), {"id": ids})
    starts = np.cumsum([0, *(len(one.values) for one in labels)])
    return Source(
        Match(table, "id", np.concatenate([match.images for match in matches])),
        Labels(
            tidy(np.concatenate([one.values for one in labels])),
            list(dict.fromkeys(name for one in labels for name in one.columns)),
            labels[0].order if all(one.order == labels[0].order for one in labels) else (),
            tuple(
                (start + row, marked) for start, one in zip(starts, labels, strict=False) for row, marked in one.faults
            ),
        ),
    )


def with_labels(dataset: Dataset, sources: list[Source]) -> Dataset:
    """Return the dataset with the tables' labels in place of its own."""
    match, labels = _together(sources)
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


def with_split_of_tables(dataset: Dataset, sources: list[Source]) -> Dataset:
    """Return the dataset with the split that tables such as train.csv and test.csv give, unless it has one."""
    parts = [part_of_table(match.table.name) for match, _ in sources]
    if "train" not in parts or len(set(parts) - {""}) < 2 or split_columns(dataset):
        return dataset
    split = np.full(len(dataset), "", object)
    # An image that several tables list is held out.
    for part in ("train", "validation", "test"):
        for match in (match for (match, _), own in zip(sources, parts, strict=True) if own == part):
            split[match.images[match.images >= 0]] = part
    log.info(f'The tables\' names give a split, which is kept as the column "{SPLIT_COLUMN}".')
    return replace(dataset, metadata=dataset.metadata | {SPLIT_COLUMN: split})


def without_unknown(dataset: Dataset, kept: Collection[str]) -> Dataset:
    """Return the dataset with the images of a class such as "unknown" unlabelled, unless that class is to be `kept`."""
    unknown = _NOT_KNOWN - set(map(column_key, kept))
    if not (dropped := [name for name in dataset.classes if column_key(name) in unknown]):
        return dataset
    names = strings([*("" if name in dropped else name for name in dataset.classes), ""])[dataset.labels]
    count = np.count_nonzero(dataset.labels >= 0) - np.count_nonzero(names)
    log.warning(
        f"{columns.listing(dropped)} is taken for no label, on {count:,} images. "
        f'If it is a class, give --keep-class "{dropped[0]}".'
    )
    labels, classes = encode(names, "the labels", dataset.classes)
    return replace(dataset, labels=labels, classes=classes)
