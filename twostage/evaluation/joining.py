"""Several caches of the same images as one cohort, with everything that any of them knows of those images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from twostage._runtime.arrays import Array, Ints, Mask, Strings, strings
from twostage._runtime.messages import listed
from twostage.data.duplicates.sets import first_rows, join
from twostage.data.records import Dataset, LeftOut, Links, parts_of
from twostage.errors import ArgumentError, TwostageError
from twostage.evaluation.classes import Merges, merged
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.pairing import is_imported, number_images
from twostage.formats.cache import Cache

MISSING = "not every cache holds it"
DISPUTED = "the caches give it different labels"
_MOST_DISPUTED = 0.1
_FEW_IMAGES = 5


@dataclass(frozen=True, eq=False)
class Union:
    """The images that are in any of some caches. Arrays run over those images, the first cache's rows first."""

    caches: Sequence[Cache]
    images: Sequence[Ints]
    """For each cache, the image of each row."""

    @classmethod
    def of(cls, caches: Sequence[Cache]) -> Union:
        """Return the union of caches that hold mostly the same images."""
        union, smallest = cls(caches, number_images(caches)), min(len(cache.dataset) for cache in caches)
        if 2 * len(union.common) <= smallest:
            sizes = listed([f"{cache.path} ({len(cache.dataset):,})" for cache in caches])
            by_id = " Imported features are matched by their ids." * any(map(is_imported, caches))
            raise TwostageError(
                f"{sizes} have {len(union.common):,} images in common, so their scores cannot be compared. "
                f"Embed the same images for each, or sweep each alone.{by_id}"
            )
        return union

    def __len__(self) -> int:
        return int(max(images.max() for images in self.images)) + 1

    @cached_property
    def rows(self) -> Ints:
        """(caches, images): each image's row in each cache, or -1."""
        rows = np.full((len(self.caches), len(self)), -1)
        for own, images in zip(rows, self.images, strict=True):
            own[images] = np.arange(len(images))
        return rows

    @cached_property
    def common(self) -> Ints:
        return np.flatnonzero((self.rows >= 0).all(axis=0))

    @cached_property
    def links(self) -> Links:
        """What any cache links is linked."""

        def joined(numbers: Sequence[Ints]) -> Ints:
            roots = np.arange(len(self))
            for images, own in zip(self.images, numbers, strict=True):
                join(roots, images, images[first_rows(own)])
            return np.unique(roots, return_inverse=True)[1]

        return Links(*map(joined, zip(*(cache.links for cache in self.caches), strict=True)))

    def in_any(self, marks: Iterable[Mask]) -> Mask:
        """Return which images are marked in any cache, given a mark for each row of each."""
        found = np.zeros(len(self), bool)
        for images, own in zip(self.images, marks, strict=True):
            found[images[own]] = True
        return found

    def first_known(self, columns: Iterable[Strings | None]) -> Strings:
        """Return each image's first value that is not blank, given a column or None for each cache."""
        found = np.full(len(self), "", object)
        for images, own in zip(self.images, columns, strict=True):
            if own is not None:
                found[images] = np.where(found[images] == "", own, found[images])
        return found

    def whole_groups(self, images: Array) -> Mask:
        """Return which images share a group with any of the given ones."""
        return np.isin(self.links.groups, self.links.groups[images])

    def column(self, name: str) -> list[Strings | None]:
        """Return each cache's metadata column of this name, in any letter case."""
        keyed = ({key.casefold(): values for key, values in cache.dataset.metadata.items()} for cache in self.caches)
        return [columns.get(name.strip().casefold()) for columns in keyed]

    def require_one_split(self, name: str) -> None:
        """Refuse a split column on which the caches disagree."""
        columns = [
            None if own is None else np.where((parts := parts_of(own)) == "", own, parts) for own in self.column(name)
        ]
        first = self.first_known(columns)
        for cache, images, own in zip(self.caches, self.images, columns, strict=True):
            if own is not None and (differing := (own != "") & (own != first[images])).any():
                raise ArgumentError(
                    f'the column "{name}" of {cache.path} splits {differing.sum():,} images otherwise than the caches '
                    "before it. Give them one split, or pool the rows with --folds.",
                    "split_column",
                )

    def _disputed(self, merge: Merges) -> Mask:
        """Return which of the common images have two labels, even after the merges. Many of them are refused."""
        first, *others = labels = [
            _label_names(merged(cache.dataset, merge), folded=True)[rows[self.common]]
            for cache, rows in zip(self.caches, self.rows, strict=True)
        ]
        for cache, own in zip(self.caches, labels, strict=True):
            if not own.any():
                raise TwostageError(f"{cache.path} has no labels. Make it again with the --labels of the others.")
        disputed, sizes = np.zeros(len(first), bool), Counter(first)
        for cache, own in zip(self.caches[1:], others, strict=True):
            differing = (own != first) & (own != "") & (first != "")
            lost = Counter(first[differing])
            if differing.mean() > _MOST_DISPUTED or any(n >= max(_FEW_IMAGES, sizes[c] / 2) for c, n in lost.items()):
                at = differing.argmax()
                raise TwostageError(
                    f"{self.caches[0].path} and {cache.path} disagree on the labels of {differing.sum():,} of "
                    f"{len(first):,} images: {self.caches[0].dataset.ids[self.common[at]]} is {first[at]} in one and "
                    f"{own[at]} in the other. Make both with the same --labels, or match their classes with --merge."
                )
            disputed |= differing
        return disputed

    def _dataset(self, shown: int) -> Dataset:
        """Return the common images under the ids and paths of one cache, with the labels of the first."""
        datasets = [cache.dataset for cache in self.caches]
        rows = self.rows[:, self.common]
        fullest = {
            name: max((getattr(own, name)[at] for own, at in zip(datasets, rows, strict=True)), key=np.count_nonzero)
            for name in ("patients", "lesions", "links")
        }
        titles = {name.casefold(): name for own in datasets for name in own.metadata}.values()
        has_label = np.all([own.labels[at] >= 0 for own, at in zip(datasets, rows, strict=True)], axis=0)
        return Dataset(
            ids=datasets[shown].ids[rows[shown]],
            paths=datasets[shown].paths[rows[shown]],
            labels=np.where(has_label, datasets[0].labels[self.common], -1),
            classes=datasets[0].classes,
            metadata={name: self.first_known(self.column(name))[self.common] for name in titles},
            **fullest,
        )

    def cohort(self, merge: Merges) -> tuple[Cohort, int]:
        """Return the images that all hold and label alike, and how many of its `left_out` never got into a cache."""
        shown = next((at for at, cache in enumerate(self.caches) if not is_imported(cache)), 0)
        cache, dataset = self.caches[shown], self._dataset(shown)
        lacked = np.setdiff1d(np.arange(len(self)), self.common)
        names = self.first_known(own.dataset.ids for own in self.caches)[lacked]
        labels = self.first_known(_label_names(merged(own.dataset, merge)) for own in self.caches)[lacked]
        counted = set(names)
        earlier = tuple(item for item in cache.dataset.left_out if item.name not in counted)
        dataset = replace(
            dataset, left_out=earlier + tuple(map(LeftOut, names, [MISSING] * len(names), labels, strict=True))
        )
        fingerprints = replace(
            cache.fingerprints.take(self.rows[shown, self.common]),
            patients=dataset.patients,
            lesions=dataset.lesions,
            links=dataset.links,
        )
        cohort = Cohort(dataset, fingerprints, self.links.take(self.common), self.common)
        return cohort.without(self._disputed(merge), DISPUTED), len(earlier)


def _label_names(dataset: Dataset, *, folded: bool = False) -> Strings:
    """Return each row's class by name, or a blank."""
    return strings([*(name.casefold() if folded else name for name in dataset.classes), ""])[dataset.labels]
