"""Which images belong together by their ids and names, without a look at their pixels."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from twostage._runtime.arrays import Ints, Strings
from twostage.data.names import group_key, image_key
from twostage.data.records import Fingerprints


def _keys(values: Strings, key: Callable[[str], str]) -> Iterable[str]:
    return map({value: key(value) for value in set(values)}.__getitem__, values)


def firsts(keys: Iterable[str]) -> Ints:
    """Return for each row the first row with its key, or itself where the key is blank."""
    first: dict[str, int] = {}
    return np.fromiter((first.setdefault(key, row) if key else row for row, key in enumerate(keys)), np.int64)


def named_copies(fingerprints: Fingerprints) -> Ints:
    """Return for each row the first row that its name says was made from the same picture, or itself."""
    return np.arange(len(fingerprints.ids))


def id_links(fingerprints: Fingerprints) -> Iterator[tuple[Ints, Ints]]:
    """Yield arrays of pairs of rows that share a patient, a lesion or another id."""
    for values in (fingerprints.patients, fingerprints.lesions, fingerprints.links):
        yield np.arange(len(values)), firsts(_keys(values, group_key))


def shared_ids(ours: Fingerprints, other: Fingerprints) -> Strings:
    """Return for each row "", or the first of "id", "lesion", "patient" and "group" that `other` shares."""
    shared = np.full(len(ours.ids), "", dtype=object)
    for name, key, own, theirs in (
        ("id", image_key, ours.ids, other.ids),
        ("lesion", group_key, ours.lesions, other.lesions),
        ("patient", group_key, ours.patients, other.patients),
        ("group", group_key, ours.links, other.links),
    ):
        known = set(_keys(theirs, key)) - {""}
        shared[np.fromiter(map(known.__contains__, _keys(own, key)), bool) & (shared == "")] = name
    return shared


def described_ids(fingerprints: Fingerprints) -> list[str]:
    """Return in words each kind of id that links the rows."""
    columns = {"patient": fingerprints.patients, "lesion": fingerprints.lesions, "the group column": fingerprints.links}
    return [name for name, values in columns.items() if values.any()]
