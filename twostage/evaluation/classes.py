"""Naming classes: merging, dropping, finding the positive one and aligning two sets."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from twostage._runtime.arrays import Ints
from twostage._runtime.messages import log
from twostage.data.records import Dataset
from twostage.errors import ArgumentError, TwostageError
from twostage.evaluation.copies import picture_counts

Merges = Mapping[str, list[str] | str]
_FLAGS = ({"0", "1"}, {"false", "true"})
_POSITIVE_NAMES = ("1", "true")
_DISEASE = re.compile(r"malignant|melanoma|cancer|carcinoma|^(mel|bcc|scc|pos|positive|yes|abnormal|\+)$")
_NEGATED = re.compile(r"^non|^(no|not)[\W_]|^not(?=[mc])|benign|free$")


def _key(name: str) -> str:
    return str(name).strip().casefold()


def position_of(name: str, classes: Sequence[str], option: str) -> int:
    """Return the position of the class that an option names, in any letter case."""
    keys = [_key(known) for known in classes]
    if _key(name) not in keys:
        raise ArgumentError(f'{option} names "{name}", which is not a class. The classes are {", ".join(classes)}.')
    return keys.index(_key(name))


def members_of(merge: Merges) -> Iterable[tuple[str, str]]:
    """Yield each class that is merged, with the class that it becomes."""
    for target, members in merge.items():
        for member in members.split(",") if isinstance(members, str) else members:
            yield member, target.strip()


def check_names(datasets: Sequence[Dataset], merge: Merges, drop: Sequence[str], also: Sequence[str] = ()) -> None:
    """Refuse a merge or a drop that names no class of any of the datasets, or a class merged into two.

    `also` holds further classes that may be dropped.
    """
    known = list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    targets: dict[int, str] = {}
    for member, target in members_of(merge):
        if targets.setdefault(position_of(member, known, "--merge"), target) != target:
            raise ArgumentError(f'--merge puts "{member}" in two classes. Name it once.')
    for name in drop:
        position_of(name, list(dict.fromkeys([*known, *merge, *also])), "--drop-class")


def renumbered(dataset: Dataset, names: Sequence[str | None], classes: Sequence[str] | None = None) -> Dataset:
    """Return the dataset with a new name for each class. The rows of a class without one become unlabelled."""
    classes = list(dict.fromkeys(name for name in names if name is not None)) if classes is None else classes
    new = np.array([classes.index(name) if name in classes else -1 for name in [*names, None]])
    return replace(dataset, labels=new[dataset.labels], classes=tuple(classes))


def merged(dataset: Dataset, merge: Merges, drop: Sequence[str] = ()) -> Dataset:
    """Return the dataset with classes merged, and with the rows of dropped classes unlabelled."""
    targets = {_key(target): target.strip() for target in merge}
    targets |= {_key(member): target for member, target in members_of(merge)}
    dropped = {_key(name) for name in drop}
    names = [(name, targets.get(_key(name), name)) for name in dataset.classes]
    return renumbered(dataset, [None if {_key(old), _key(new)} & dropped else new for old, new in names])


def positive_of(classes: Sequence[str], counts: Ints, positive: str | None) -> int | None:
    """Return the positive one of two classes: the one named, else a 1, else the malignant one, else the rarer."""
    if len(classes) != 2:
        if positive is not None:
            raise ArgumentError(f"--positive needs two classes, and there are {len(classes)}. Use --merge first.")
        return None
    if positive is not None:
        return position_of(positive, classes, "--positive")
    if set(map(_key, classes)) in _FLAGS:
        return int(_key(classes[1]) in _POSITIVE_NAMES)
    is_disease = [bool(_DISEASE.search(key)) and not _NEGATED.search(key) for key in map(_key, classes)]
    return is_disease.index(True) if sum(is_disease) == 1 else int(counts[1] <= counts[0])


def aligned(test: Dataset, pictures: Callable[[], Ints], classes: Sequence[str], positive: int | None) -> Dataset:
    """Return a test set numbered by `classes`, with the classes that they lack after them.

    `pictures` numbers the copies. It is called only where needed, so other classes are refused without a search.
    """
    known = {_key(name): name for name in classes}
    theirs = set(map(_key, test.classes))
    if positive is not None and not theirs & known.keys():
        sides = classes[1 - positive], classes[positive]
        if any(theirs <= flags for flags in _FLAGS):
            known = {key: sides[key in _POSITIVE_NAMES] for key in theirs}
        elif len(theirs) == 2 and set(known) in _FLAGS:
            own = positive_of(test.classes, picture_counts(test, pictures()), None)
            known = {_key(name): sides[number == own] for number, name in enumerate(test.classes)}
        if theirs == known.keys():
            log.info("Matched the test classes: " + ", ".join(f"{c} = {known[_key(c)]}" for c in test.classes) + ".")
    if not theirs & known.keys():
        raise TwostageError(
            f"the test classes ({', '.join(test.classes) or 'none'}) match none of the training classes "
            f"({', '.join(classes)}). Give the test set labels, or match them with --merge NAME=A,B."
        )
    names = [known.get(_key(name), name) for name in test.classes]
    return renumbered(test, names, list(dict.fromkeys([*classes, *names])))
