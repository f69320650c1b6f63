"""The features in two dimensions, to show what a sampler added and removed."""

from typing import Any, NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.sampling.samplers import LabelledRows

_SHOWN = 1200
_ADDED = 400


class Projection(NamedTuple):
    """The first two principal components of some training rows."""

    shown: Ints
    centre: Floats
    axes: Floats

    @classmethod
    def of(cls, data: LabelledRows) -> Projection:
        """Return the projection of a fold. Rare classes are shown whole, and common ones thinned."""
        random = np.random.default_rng(0)
        each = _SHOWN // data.class_count
        rows = [random.permutation(data.rows.left[data.labels == label])[:each] for label in range(data.class_count)]
        shown = np.sort(np.concatenate(rows))
        features = data.rows.basis[shown]
        centre = features.mean(axis=0)
        features -= centre
        axes = random.normal(size=(len(centre), 8)).astype(np.float32)
        for _ in range(6):
            axes = np.linalg.qr(features.T @ (features @ axes))[0]
        axes = axes @ np.linalg.svd(features @ axes, full_matrices=False)[2].T
        return cls(shown, centre, np.pad(axes, ((0, 0), (0, 1)))[:, :2])

    def points(self, features: Floats, labels: Ints) -> list[list[float]]:
        """Return [x, y, class] for each row."""
        places = ((features - self.centre) @ self.axes).tolist()
        return [
            [float(f"{x:.4g}"), float(f"{y:.4g}"), label] for (x, y), label in zip(places, labels.tolist(), strict=True)
        ]

    def change(self, before: LabelledRows, after: LabelledRows) -> dict[str, Any]:
        """Return some of the rows that a sampler added, and which of the shown rows it removed."""
        rows = after.rows
        if rows.basis is before.rows.basis:
            source = np.where(rows.real, rows.left, -1)
        elif np.may_share_memory(rows.basis, before.view_features):
            source = rows.left // before.view_features.shape[1]
        else:
            known = {before.rows.basis[row, :64].tobytes(): row for row in before.rows.left}
            source = np.array([known.get(row[:64].tobytes(), -1) for row in rows.basis])
        is_new = np.ones(len(rows), bool)
        is_new[np.unique(source, return_index=True)[1]] = False
        added = np.random.default_rng(0).permutation(np.flatnonzero(is_new | (source < 0)))[:_ADDED]
        return {
            "added": self.points(rows[added].dense(), after.labels[added]),
            "removed": np.flatnonzero(~np.isin(self.shown, source)).tolist(),
        }
