"""Which rows of a cache take part in an evaluation, and why the others do not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints, Mask, Strings, strings
from twostage._runtime.messages import log
from twostage.data.groups import link, overlap
from twostage.data.identifiers import described_ids
from twostage.data.records import Dataset, EarlierSearch, Fingerprints, LeftOut, Links
from twostage.errors import TwostageError
from twostage.evaluation.classes import Merges, merged, renumbered
from twostage.formats.cache import Cache
from twostage.formats.predictions import Images, Predictions

CONTRADICTED = "copies of one picture have different labels"
SHARED_WITH_TEST = " with the test set"
ONE_GROUP = "the class lies in one group, so it cannot be both learnt and scored"
THIN = "the class has too few groups to score"
_NOT_SEARCHED = "flipped, turned or cropped copies and repeat photographs were not searched for"


def rows_of(array: Array, rows: Ints) -> Array:
    """Return some rows of an array, without a copy where that is the array itself."""
    return array if np.array_equal(rows, np.arange(len(array))) else array[rows]


@dataclass(frozen=True, eq=False)
class Cohort:
    """The rows that an evaluation uses. Those that were set aside are listed in `dataset.left_out`."""

    dataset: Dataset
    fingerprints: Fingerprints
    links: Links
    rows: Ints
    """Positions in the cache that the cohort came from."""

    @classmethod
    def of(cls, dataset: Dataset, fingerprints: Fingerprints, earlier: EarlierSearch | None = None) -> Self:
        return cls(dataset, fingerprints, link(fingerprints, earlier), np.arange(len(dataset)))

    @classmethod
    def of_cache(cls, cache: Cache) -> Self:
        return cls(cache.dataset, cache.fingerprints, cache.links, np.arange(len(cache.dataset)))

    @property
    def pictures(self) -> Ints:
        return self.links.pictures

    @property
    def groups(self) -> Ints:
        return self.links.groups

    def without(self, gone: Mask, reason: str | Strings) -> Self:
        """Return the cohort less some rows, which are listed with one reason or with one each."""
        if not gone.any():
            return self
        names = strings([*self.dataset.classes, ""])[self.dataset.labels[gone]]
        reasons = [reason] * len(names) if isinstance(reason, str) else reason[gone]
        listed = tuple(map(LeftOut, self.dataset.ids[gone], reasons, names, strict=True))
        kept = np.flatnonzero(~gone)
        dataset = replace(self.dataset.take(kept), left_out=self.dataset.left_out + listed)
        return type(self)(dataset, self.fingerprints.take(kept), self.links.take(kept), self.rows[kept])

    def without_classes(self, gone: Mask, reason: str) -> Self:
        """Return a labelled cohort less some classes, with the others numbered anew."""
        cohort = self.without(gone[self.dataset.labels], reason)
        names = [None if lost else name for name, lost in zip(self.dataset.classes, gone, strict=True)]
        return replace(cohort, dataset=renumbered(cohort.dataset, names))

    def predictions(
        self, rows: Ints, scores: Floats, probabilities: Floats, repeat: int = 0, fold: int = 0
    ) -> Predictions:
        """Return one fit's decision scores and probabilities for some of the rows."""
        repeats, folds = (np.full(len(rows), number, np.int16) for number in (repeat, fold))
        ids, labels = self.dataset.ids[rows], self.dataset.labels[rows]
        return Predictions(
            ids, rows, self.groups[rows], self.pictures[rows], repeats, folds, labels, scores, probabilities
        )

    def images(self) -> Images:
        """Return what results keep of the rows."""
        dataset, hashes = self.dataset, self.fingerprints.hashes
        return Images(dataset.ids, dataset.paths, hashes, self.groups, strings(dataset.classes), self.pictures)

    def select(self, array: Array) -> Array:
        """Return the cohort's rows of an array over the cache."""
        return rows_of(array, self.rows)

    def whole_groups(self, rows: Array) -> Mask:
        """Return which rows share a group with any of the given ones."""
        return np.isin(self.groups, self.groups[rows])

    def group_counts(self) -> Ints:
        """Return the number of groups in which each class occurs."""
        classes = range(len(self.dataset.classes))
        return np.array([len(np.unique(self.groups[self.dataset.labels == label])) for label in classes], int)

    def contradicted(self) -> Mask:
        """Return which rows have a copy under another label."""
        labels, labelled = self.dataset.labels, self.dataset.labels >= 0
        one_label = np.full(self.pictures.max(initial=0) + 1, -1)
        one_label[self.pictures[labelled]] = labels[labelled]
        return labelled & np.isin(self.pictures, self.pictures[labelled & (labels != one_label[self.pictures])])

    def shared_with(self, other: Fingerprints) -> Strings:
        """Return what each row shares with another set, directly or through its group; blank if nothing."""
        if other.lacks_keypoints and self.fingerprints.signatures is not None:
            log.warning(f"The images to compare with were stored before release 0.2, so {_NOT_SEARCHED} among them.")
        shared = overlap(self.fingerprints, other)
        shared[np.isin(self.pictures, self.pictures[shared == "picture"])] = "picture"
        shared[self.whole_groups(shared != "") & (shared == "")] = "group"
        return shared

    def grouping(self) -> str:
        """Return in words how the rows are grouped."""
        links = described_ids(self.fingerprints)
        copies = "matching pixels"
        if self.fingerprints.signatures is None:
            copies = "resized copies of a picture" if self.fingerprints.lacks_keypoints else "identical features"
        by = f"{', '.join(links)} and {copies}" if links else f"{copies} only (no patient or lesion ids were given)"
        gap = f"; {_NOT_SEARCHED}" if self.fingerprints.lacks_keypoints else ""
        return f"{len(self.rows):,} images in {len(np.unique(self.groups)):,} groups, linked by {by}{gap}"


def labelled(cohort: Cohort, merge: Merges, drop: Sequence[str]) -> Cohort:
    """Return the labelled rows, with classes merged and dropped, and without pictures that have two labels."""
    cohort = cohort.without(cohort.dataset.labels < 0, "no label")
    cohort = cohort.without(merged(cohort.dataset, merge, drop).labels < 0, "the class was dropped")
    cohort = replace(cohort, dataset=merged(cohort.dataset, merge, drop))
    return cohort.without(cohort.contradicted(), CONTRADICTED)


def without_shared(cohort: Cohort, overlap: Strings) -> Cohort:
    """Return the cohort less the rows that share anything with a test set. `overlap` runs over its whole cache."""
    shared = cohort.select(overlap)
    return cohort.without(shared != "", strings(f"shares its {what}{SHARED_WITH_TEST}" for what in shared))


def trainable(
    cohort: Cohort, source: object, merge: Merges, drop: Sequence[str], tests: Sequence[Fingerprints] = ()
) -> Cohort:
    """Return the rows that can be split: labelled, apart from the test set, in classes of two groups or more."""
    if any(images.lacks_keypoints for images in (cohort.fingerprints, *tests)):
        log.warning("Run `embed` again on a cache from before release 0.2, to find turned copies.")
    # Overlap is found before unlabelled rows go, since one of them may be what links a group to the test set.
    overlaps = [cohort.shared_with(test) for test in tests]
    cohort = labelled(cohort, merge, drop)
    for overlap_with_one in overlaps:
        cohort = without_shared(cohort, overlap_with_one)
    cohort = cohort.without_classes(cohort.group_counts() < 2, ONE_GROUP)
    dataset = cohort.dataset
    if len(dataset.classes) < 2:
        have = f"only one class, {dataset.classes[0]}," if dataset.classes else "no class"
        reasons = Counter(item.reason for item in dataset.left_out)
        why = "".join(f" Left out {count:,}: {reason}." for reason, count in reasons.items())
        raise TwostageError(f"{source} has {have} to train on, and two are needed.{why} Check --labels and --test.")
    return cohort
