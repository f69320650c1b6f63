"""Learning what training features look like, and judging whether a new set as a whole looks like them."""

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage._runtime.messages import log
from twostage._runtime.threads import one_thread
from twostage.data.duplicates.sets import first_of_each
from twostage.evaluation.cohorts import Cohort
from twostage.formats.familiarity import Familiarity, contrast, directions, distances

_FEWEST_GROUPS = 8
_MOST_ROWS = 3000
_MOST_PROTOTYPES = 64
_GROUPS_A_PROTOTYPE = 15
_FEWEST_IN_A_PROTOTYPE = 5
_ROUNDS = 3
_FOLDS = 5
_DEVIATIONS = 4
_BLANK = 8.0
_SHIFT = 0.05
"""A set's mean has moved if its squared shift is more than this share of the training variance."""


def _sample(cohort: Cohort, rows: Ints) -> Ints:
    """Return the positions in `rows` of distinct pictures. Of too many, the common classes are thinned first."""
    positions = np.random.default_rng(0).permutation(np.arange(len(rows))[first_of_each(cohort.pictures[rows])])
    labels = cohort.dataset.labels[rows[positions]]
    place_in_class = np.empty(len(positions), np.int64)
    for label in np.unique(labels):
        place_in_class[labels == label] = np.arange((labels == label).sum())
    return positions[np.sort(np.argsort(place_in_class, kind="stable")[:_MOST_ROWS])]


def _prototypes(unit_rows: Floats, groups: Ints) -> Floats:
    """Return the centres of a spherical k-means of shuffled rows, without those of too few groups."""
    starts = np.sort(np.unique(groups, return_index=True)[1])
    centres = unit_rows[starts[: np.clip(len(starts) // _GROUPS_A_PROTOTYPE, 1, _MOST_PROTOTYPES)]]
    for _ in range(_ROUNDS):
        nearest = (unit_rows @ centres.T).argmax(axis=1)
        clusters = [nearest == number for number in range(len(centres))]
        sums = [unit_rows[own].sum(axis=0) for own in clusters if len(np.unique(groups[own])) >= _FEWEST_IN_A_PROTOTYPE]
        centres = np.array(sums or [unit_rows.sum(axis=0)])
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-30
    return centres


def _out_of_fold_distances(unit_rows: Floats, groups: Ints) -> Floats:
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    sides = (folds == fold for fold in range(_FOLDS))
    return np.concatenate([distances(unit_rows[own], _prototypes(unit_rows[~own], groups[~own])) for own in sides])


def _cut(held_out: Floats, groups: int) -> float:
    """Return a distance that well under 1% of new images exceed.

    A small set has too few images for so high a quantile, so the cut also lies several deviations above the mean, and
    further where few groups stand behind those.
    """
    from_spread = held_out.mean() + _DEVIATIONS * (1 + 2 / groups) * held_out.std(ddof=1)
    return float(max(from_spread, np.quantile(held_out, 0.994, method="lower"))) + 1e-3


def _least_contrast(cohort: Cohort, rows: Ints) -> float:
    """Return the contrast below which an image is blank. It is zero if the training set has blanks, or no pixels."""
    if not (thumbnails := cohort.fingerprints.thumbnails).size:
        return 0.0
    return min(float(np.quantile(contrast(thumbnails[rows, 0]), 0.006, method="lower")) / 3, _BLANK)


def fit_familiarity(
    cohort: Cohort, view_features: Floats, rows: Ints | None = None, held_out: tuple[Ints, Floats] | None = None
) -> Familiarity | None:
    """Return the record of a cohort's features, or of those of its `rows`. It is None for too few groups.

    The cut comes from groups that the prototypes did not see: out of fold or, where the backbone itself was trained on
    the rows, from the `held_out` rows and their features.
    """
    rows = np.arange(len(view_features)) if rows is None else rows
    kept = _sample(cohort, rows)
    features = view_features[kept].mean(axis=1)
    labels, groups = cohort.dataset.labels[rows[kept]], cohort.groups[rows[kept]]
    count = len(np.unique(groups))
    held_groups = len(np.unique(cohort.groups[held_out[0]])) if held_out else count
    if count < _FEWEST_GROUPS or held_groups < _FOLDS:
        log.warning("There are too few images to learn what is unfamiliar, so this model will flag nothing.")
        return None
    unit_rows = directions(features)
    with one_thread():
        prototypes = _prototypes(unit_rows, groups)
        if held_out:
            held = distances(directions(held_out[1][_sample(cohort, held_out[0])].mean(axis=1)), prototypes)
        else:
            held = _out_of_fold_distances(unit_rows, groups)
    return Familiarity(
        prototypes=prototypes,
        class_means=np.array([unit_rows[labels == label].mean(axis=0) for label in np.unique(labels)]),
        variance=float(unit_rows.var(axis=0).sum()),
        groups=count,
        usual_distance=float(max(np.quantile(held, 0.9), held.mean() + 1.5 * held.std())) + 1e-3,
        cut=_cut(held, held_groups),
        largest_size=3 * float(np.abs(features).mean(axis=1).max()),
        least_contrast=_least_contrast(cohort, rows[kept]),
    )


def is_shifted(familiarity: Familiarity, view_features: Floats, groups: int) -> bool:
    """Return whether a set of images, in so many groups, is unlike the training set as a whole.

    It is if most lie unusually far from the prototypes, or if their mean is no mix of the classes' means: other shares
    of the same classes are no shift.
    """
    if groups < _FEWEST_GROUPS:
        return False
    kept = np.random.default_rng(0).permutation(len(view_features))[:_MOST_ROWS]
    unit_rows = directions(view_features[kept].mean(axis=1, dtype=np.float64))
    if (distances(unit_rows, familiarity.prototypes) > familiarity.usual_distance).mean() > 0.6:
        return True
    first, others = familiarity.class_means[0], familiarity.class_means[1:]
    offset, between = unit_rows.mean(axis=0) - first, (others - first).T
    shift = offset - between @ np.linalg.lstsq(between, offset, rcond=None)[0]
    # Chance alone gives a squared shift of about variance × (1/n + 1/m).
    by_chance = 4 * (1 / groups + 1 / familiarity.groups)
    return bool(shift @ shift > (_SHIFT + by_chance) * familiarity.variance + 1e-6)
