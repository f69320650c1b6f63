"""imbalanced-learn's samplers, set up as the study defines them.

A sampler takes the training rows and a seed; its keyword-only arguments are its options in a SPEC. Most hand
imbalanced-learn the rows' sparse mixing matrix in place of their features, with a neighbours estimator that knows
the features. The library makes every choice as it would on the features, and nothing large is copied.
Imports wait until a sampler runs, so that listing the techniques is instant.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints
from twostage.sampling.rows import VirtualRows

if TYPE_CHECKING:
    from twostage.sampling.neighbors.index import NeighborIndex

_MOST_FOR_FULL_KMEANS = 30_000
_MOST_CONVERTED = 1 << 24


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Labelled rows, before or after sampling."""

    rows: VirtualRows
    labels: Ints
    class_count: int
    neighbor_index: NeighborIndex
    view_features: Floats
    note: str = ""

    @property
    def counts(self) -> Ints:
        return np.bincount(self.labels, minlength=self.class_count)

    def keep(self, which: Array) -> LabelledRows:
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def neighbours(self, count: int, sign: float = 1.0) -> Any:
        """Return an estimator of the nearest rows or, with a sign of -1, the farthest."""
        from twostage.sampling.neighbors.index import NeighborsEstimator

        return NeighborsEstimator(self.neighbor_index, count, sign)

    def mixed(self, sampler: Any) -> LabelledRows:
        """Apply a sampler that sees features only through `neighbours`."""
        mixing, labels = sampler.fit_resample(self.rows.mixing(), self.labels)
        return replace(self, rows=VirtualRows.from_mixing(self.rows.basis, mixing), labels=labels)

    def resampled(self, sampler: Any) -> LabelledRows:
        """Apply any object with `fit_resample` to a copy of the features."""
        features, labels = sampler.fit_resample(self.rows.dense(), self.labels.copy())
        features, labels = np.ascontiguousarray(features, np.float32), np.asarray(labels)
        if labels.ndim != 1 or features.shape != (len(labels), self.rows.basis.shape[1]):
            raise ValueError(f"the sampler returned features of shape {features.shape} and labels of {labels.shape}")
        if not (np.isfinite(features).all() and np.isin(labels, np.arange(self.class_count)).all()):
            raise ValueError("the sampler returned NaN or labels that it was not given")
        return replace(self, rows=VirtualRows.of(features), labels=labels.astype(np.int64))

    def oversampling_targets(self, ratio: float) -> dict[int, int]:
        """Return the size for each class that is below `ratio` of the largest."""
        target = int(self.counts.max() * ratio)
        return {label: target for label, count in enumerate(self.counts) if count < target}

    def undersampling_targets(self, ratio: float) -> dict[int, int]:
        """Return a size for each class but the smallest: the smallest's size divided by `ratio`, at most its own."""
        counts = self.counts
        target = int(counts.min() / ratio)
        return {label: min(target, int(count)) for label, count in enumerate(counts) if label != counts.argmin()}

    def common(self) -> list[int]:
        """Return the classes above the mean count. The library's default would clean rare classes away too."""
        return np.flatnonzero(self.counts > self.counts.mean()).tolist()


def rus(data: LabelledRows, seed: int, *, ratio: float = 1.0) -> LabelledRows:
    from imblearn.under_sampling import RandomUnderSampler

    return data.mixed(RandomUnderSampler(sampling_strategy=data.undersampling_targets(ratio), random_state=seed))


def bootstrap(data: LabelledRows, seed: int, *, ratio: float = 1.0) -> LabelledRows:
    from imblearn.under_sampling import RandomUnderSampler

    return data.mixed(
        RandomUnderSampler(sampling_strategy=data.undersampling_targets(ratio), random_state=seed, replacement=True)
    )


def _unlinked(data: LabelledRows, classes: list[int], search: int) -> LabelledRows:
    """Drop the members of Tomek links that are in `classes`. `TomekLinks` itself accepts no neighbours estimator."""
    from imblearn.under_sampling import TomekLinks

    nearest = np.empty(len(data.labels), np.int64)
    for label in range(data.class_count):
        members = data.labels == label
        nearest[members] = data.neighbor_index.nearest(data.rows[members], data.rows, search)[1][:, 1]
    return data.keep(~TomekLinks.is_tomek(data.labels, nearest, classes))


def tomek(data: LabelledRows, seed: int) -> LabelledRows:
    return _unlinked(data, data.common(), 2)


def nearmiss(version: int, data: LabelledRows, seed: int, *, k: int = 3, ratio: float = 1.0) -> LabelledRows:
    from imblearn.under_sampling import NearMiss

    # Version 2 is run as version 1 on the farthest neighbours. The library's own would hold all distances in memory.
    sampler = NearMiss(
        sampling_strategy=data.undersampling_targets(ratio),
        version=3 if version == 3 else 1,
        n_neighbors=data.neighbours(k, -1.0 if version == 2 else 1.0),
        n_neighbors_ver3=data.neighbours(k),
    )
    return data.mixed(sampler)


def _first_centres(features: Floats, count: int, random_state: Any) -> Floats:
    """Return k-means++'s centres. scikit-learn works in float64, and would convert all rows again for each centre."""
    from sklearn.cluster import kmeans_plusplus

    converted = features.astype(np.float64) if features.size <= _MOST_CONVERTED else features
    return features[kmeans_plusplus(converted, count, random_state=random_state)[1]]


def cluster_centroids(data: LabelledRows, seed: int, *, ratio: float = 1.0) -> LabelledRows:
    from imblearn.under_sampling import ClusterCentroids
    from sklearn.cluster import KMeans, MiniBatchKMeans

    kmeans, note = KMeans(random_state=seed, init=_first_centres, n_init=1, copy_x=False), ""
    if data.counts.max() > _MOST_FOR_FULL_KMEANS:
        kmeans = MiniBatchKMeans(random_state=seed, compute_labels=False, max_iter=1, init="random", n_init=1)
        note = f"k-means ran one pass of mini-batches, as a class has over {_MOST_FOR_FULL_KMEANS:,} rows"
    sampler = ClusterCentroids(sampling_strategy=data.undersampling_targets(ratio), estimator=kmeans)
    return replace(data.resampled(sampler), note=note)


def _edited(data: LabelledRows, classes: list[int], k: int, unanimous: bool = False) -> Any:
    from imblearn.under_sampling import EditedNearestNeighbours

    rule = "all" if unanimous else "mode"
    return EditedNearestNeighbours(sampling_strategy=classes, n_neighbors=data.neighbours(k + 1), kind_sel=rule)


def ncr(data: LabelledRows, seed: int, *, k: int = 3) -> LabelledRows:
    from imblearn.under_sampling import NeighbourhoodCleaningRule

    sampler = NeighbourhoodCleaningRule(
        sampling_strategy=data.common(),
        edited_nearest_neighbours=_edited(data, data.common(), k),
        n_neighbors=data.neighbours(k),
    )
    return data.mixed(sampler)


def ros(data: LabelledRows, seed: int, *, ratio: float = 1.0) -> LabelledRows:
    from imblearn.over_sampling import RandomOverSampler

    return data.mixed(RandomOverSampler(sampling_strategy=data.oversampling_targets(ratio), random_state=seed))


def smote(data: LabelledRows, seed: int, *, k: int = 3, ratio: float = 1.0) -> LabelledRows:
    from imblearn.over_sampling import SMOTE

    return data.mixed(
        SMOTE(sampling_strategy=data.oversampling_targets(ratio), k_neighbors=data.neighbours(k + 1), random_state=seed)
    )


def adasyn(data: LabelledRows, seed: int, *, k: int = 5, ratio: float = 1.0) -> LabelledRows:
    from imblearn.over_sampling import ADASYN

    sampler = ADASYN(
        sampling_strategy=data.oversampling_targets(ratio), n_neighbors=data.neighbours(k + 1), random_state=seed
    )
    try:
        return data.mixed(sampler)
    except RuntimeError as error:
        raise ValueError("a rare class has no neighbour in another class, so ADASYN finds no hard rows") from error


def borderline_smote(data: LabelledRows, seed: int, *, k: int = 5, m: int = 10, ratio: float = 1.0) -> LabelledRows:
    from imblearn.over_sampling import BorderlineSMOTE

    sampler = BorderlineSMOTE(
        sampling_strategy=data.oversampling_targets(ratio),
        k_neighbors=data.neighbours(k + 1),
        m_neighbors=data.neighbours(m + 1),
        random_state=seed,
    )
    return data.mixed(sampler)


def smote_tomek(data: LabelledRows, seed: int, *, k: int = 3, ratio: float = 1.0) -> LabelledRows:
    # Two neighbours would do. Asking for four makes it the same search as that of `smote_enn`, so it is done once.
    return _unlinked(smote(data, seed, k=k, ratio=ratio), list(range(data.class_count)), 4)


def smote_enn(
    data: LabelledRows, seed: int, *, k: int = 3, ratio: float = 1.0, unanimous: bool = False
) -> LabelledRows:
    filled = smote(data, seed, k=k, ratio=ratio)
    return filled.mixed(_edited(filled, list(range(data.class_count)), 3, unanimous))


def augment(data: LabelledRows, seed: int, *, ratio: float = 1.0) -> LabelledRows:
    """Take one random view of every image, then further views of the rare classes' images, each view once."""
    random = np.random.default_rng(seed)
    _, views, width = data.view_features.shape
    shuffled = data.rows.left[:, None] * views + random.random((len(data.labels), views)).argsort(axis=1)
    targets = data.oversampling_targets(ratio)
    chosen = [
        random.permutation(shuffled[data.labels == label]).T.ravel()[: targets.get(label, count)]
        for label, count in enumerate(data.counts)
    ]
    labels = np.repeat(np.arange(data.class_count), [len(rows) for rows in chosen])
    return replace(
        data, rows=VirtualRows.of(data.view_features.reshape(-1, width), np.concatenate(chosen)), labels=labels
    )


def apply_users_sampler(sampler: Any, data: LabelledRows, seed: int) -> LabelledRows:
    """Apply a fresh copy of a user's sampler, seeded if it takes a seed and has none."""
    sampler = copy.deepcopy(sampler)
    if getattr(sampler, "random_state", 0) is None:
        sampler.random_state = seed
    return data.resampled(sampler)
