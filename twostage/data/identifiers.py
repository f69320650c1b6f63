"""Which images belong together by their ids and names, without a look at their pixels."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from twostage._runtime.arrays import Ints, Mask, Strings, strings
from twostage.data.file_names import families, is_common_name
from twostage.data.id_columns import PEOPLE
from twostage.data.names import group_keys, image_key
from twostage.data.packed_ids import GROUP_COLUMN, PAIR, PAIR_SEPARATOR, unpack
from twostage.data.records import Fingerprints

_ARCHIVE_ID = re.compile(r"\D.*\d{5}")
_MATCHES_BY_CHANCE = 0.1


def firsts(keys: Iterable[str]) -> Ints:
    """Return for each row the first row with its key, or itself where the key is blank."""
    first: dict[str, int] = {}
    return np.fromiter((first.setdefault(key, row) if key else row for row, key in enumerate(keys)), np.int64)


def name_links(fingerprints: Fingerprints) -> tuple[Ints, tuple[Ints, Ints]]:
    """Return for each row the first row that its name says was made from the same picture, or itself.

    Return also the pairs of rows that are copies of a name that different pictures may have had, such as `1.jpg`.
    """
    first, doubtful = np.arange(len(fingerprints.ids)), []
    for family in families(fingerprints.ids.tolist()):
        if family.certain:
            first[family.rows] = family.rows[0]
        else:
            doubtful += [(row, family.rows[0]) for row in family.rows]
    left, right = np.array(doubtful, np.int64).reshape(-1, 2).T
    return first, (left, right)


def lesion_firsts(fingerprints: Fingerprints) -> Ints:
    """Return for each row the first row with its lesion id, or itself."""
    return firsts(_lesion_keys(fingerprints.lesions, fingerprints.patients))


def id_links(fingerprints: Fingerprints) -> Iterator[tuple[Ints, Ints]]:
    """Yield arrays of pairs of rows that share a patient, a lesion or another id."""
    everyone = np.arange(len(fingerprints.ids))
    yield everyone, lesion_firsts(fingerprints)
    for values in (fingerprints.patients, *unpack(fingerprints.links).values()):
        yield everyone, firsts(group_keys(values))


def shared_ids(ours: Fingerprints, other: Fingerprints, is_seen: Mask | None = None) -> Strings:
    """Return for each row "", or the first of "id", "lesion", "patient" and "group" that `other` shares.

    `is_seen` says which rows' pixels were found there, if both sets have pixels.
    """
    count = len(ours.ids)
    own, theirs = _by_kind(ours), _by_kind(other)
    lesions = _lesion_keys(np.append(ours.lesions, other.lesions), np.append(ours.patients, other.patients))
    found = {
        "id": _shared_names(ours.ids, other.ids, is_seen),
        "lesion": _among(lesions[:count], lesions[count:]),
        "patient": np.zeros(count, bool),
        "group": _paired(ours, other),
    }
    for left, right in product(own, theirs):
        if _comparable(left, right, left not in theirs, right not in own):
            found["patient" if _is_person(left) else "group"] |= _among(
                group_keys(own[left]), group_keys(theirs[right])
            )
    shared = np.full(count, "", dtype=object)
    for name, rows in reversed(found.items()):
        shared[rows] = name
    return shared


def described_ids(fingerprints: Fingerprints) -> list[str]:
    """Return in words each kind of id that links the rows, and how many images have one."""
    titles = {GROUP_COLUMN: "the group column", PAIR: "listed duplicates"}
    counts = {"patient": np.count_nonzero(fingerprints.patients), "lesion": np.count_nonzero(fingerprints.lesions)}
    for kind, values in unpack(fingerprints.links).items():
        counts[titles.get(kind, f"{kind.removesuffix(' id')} id")] = np.count_nonzero(values)
    named = sum(len(family.rows) for family in families(fingerprints.ids.tolist()) if len(family.rows) > 1)
    total = len(fingerprints.ids)
    return [
        f"{title} ({count:,} of {total:,} images)" for title, count in (*counts.items(), ("file name", named)) if count
    ]


def _lesion_keys(lesions: Strings, patients: Strings) -> list[str]:
    """Return what lesions are compared by. A number that several patients have is read within its patient."""
    keys = group_keys(lesions)
    if not (patients.any() and lesions.any()):
        return keys
    owners = group_keys(patients)
    counts = Counter(key for key, owner in set(zip(keys, owners, strict=True)) if key and owner)
    repeated = {key for key, count in counts.items() if count > 1}
    if 2 * len(repeated) < len(counts):
        # An id such as IL_0012345 under two patients is more likely one lesion, whose patient has two ids.
        repeated = {key for key in repeated if counts[key] > 2 or not _ARCHIVE_ID.match(key)}
    return [f"{owner}\n{key}" if key in repeated else key for key, owner in zip(keys, owners, strict=True)]


def _by_kind(fingerprints: Fingerprints) -> dict[str, Strings]:
    """Return the ids that are compared value by value, of the kinds that occur."""
    kinds = {"patient": fingerprints.patients} | unpack(fingerprints.links)
    return {kind: values for kind, values in kinds.items() if kind != PAIR and values.any()}


def _is_person(kind: str) -> bool:
    return kind.rpartition(" ")[2] in PEOPLE


def _comparable(left: str, right: str, only_left: bool, only_right: bool) -> bool:
    """Tell whether two sets' kinds of id may be one. `only_left` says that the other set lacks the kind `left`."""
    if _is_person(left) and _is_person(right):
        return left == right or only_left or only_right
    # The user's group column does not say what it identifies.
    return left == right or (GROUP_COLUMN in (left, right) and only_left and only_right)


def _among(keys: list[str], others: Iterable[str]) -> Mask:
    return np.fromiter(map((set(others) - {""}).__contains__, keys), bool, len(keys))


def _shared_names(ours: Strings, theirs: Strings, is_seen: Mask | None) -> Mask:
    """Return which of our ids the other set holds, or holds the source or another copy of."""
    shared = _among(list(map(image_key, ours)), map(image_key, theirs))
    common = [row for row in np.flatnonzero(shared) if is_common_name(ours[row])]
    # Two sets that each count from 1.jpg share names by chance. If the names meant anything, many pictures would match.
    if is_seen is not None and common and is_seen[common].mean() < _MATCHES_BY_CHANCE:
        shared[common] = False
    for family in families([*ours, *theirs]):
        if not family.stock and family.rows[-1] >= len(ours):
            shared[[row for row in family.rows if row < len(ours)]] = True
    return shared


def _paired(ours: Fingerprints, other: Fingerprints) -> Mask:
    """Return which rows a list of duplicates, given with either set, pairs with a row of the other."""
    own, theirs = (unpack(side.links).get(PAIR, strings([])) for side in (ours, other))
    paired = np.zeros(len(ours.ids), bool)
    if not len(own) and not len(theirs):
        return paired
    listed = {image_key(name) for value in set(theirs) for name in value.split(PAIR_SEPARATOR)}
    known = (listed | set(map(image_key, other.ids))) - {""}
    for row in np.flatnonzero(own != ""):
        paired[row] = not known.isdisjoint(map(image_key, own[row].split(PAIR_SEPARATOR)))
    return paired | _among(list(map(image_key, ours.ids)), listed)
