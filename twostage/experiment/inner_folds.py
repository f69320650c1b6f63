"""Splitting a fit's training rows again, for a head that picks its own settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twostage._runtime.arrays import Ints
from twostage.evaluation.splits import assign
from twostage.heads.protocol import InnerFold
from twostage.sampling.samplers import LabelledRows

_FOLDS = 4


@dataclass(frozen=True, eq=False)
class InnerSplit:
    """Whole groups of the rows before sampling, dealt into parts."""

    data: LabelledRows
    groups: Ints | None
    """The group of each row of the basis. If None, every row stands alone."""
    seed: int

    @cached_property
    def _parts(self) -> Ints:
        """The part of each row of the basis."""
        rows = self.data.rows.left
        groups = rows if self.groups is None else self.groups[rows]
        parts = np.full(len(self.data.rows.basis), -1)
        parts[rows] = assign(self.data.labels, groups, [1.0] * _FOLDS, np.random.default_rng(self.seed))
        return parts

    def folds(self, sample: LabelledRows, redraw: Callable[[LabelledRows], LabelledRows]) -> Iterator[InnerFold]:
        """Yield the folds for a head that is trained on `sample`, except any that would have no row of some class.

        A sampled row is trained on only if none of the rows that it is made of is held out, and only real rows are
        scored. Where the sampler does not say what its rows are made of, it is run again, as `redraw`.
        """
        data, basis, parts = self.data, sample.rows.basis, self._parts
        is_of_views = basis is not data.rows.basis and np.may_share_memory(basis, data.view_features)
        is_traced = basis is data.rows.basis or is_of_views
        scored = sample.keep(sample.rows.real) if is_traced else data
        if is_of_views:
            parts = parts.repeat(data.view_features.shape[1])
        for part in range(_FOLDS):
            is_held = parts == part
            held = scored.keep(is_held[scored.rows.left])
            if is_traced:
                kept = sample.keep(~(is_held[sample.rows.left] | is_held[sample.rows.right]))
            else:
                kept = _redrawn(data.keep(~is_held[data.rows.left]), redraw)
            if len(held.labels) and kept.counts.all():
                yield InnerFold(
                    kept.rows, kept.labels, held.rows, held.labels, 1 - len(held.labels) / len(scored.labels)
                )


def _redrawn(rows: LabelledRows, redraw: Callable[[LabelledRows], LabelledRows]) -> LabelledRows:
    """Return a sample of the rows or, if they are too few for the sampler, the rows themselves."""
    try:
        return redraw(rows)
    except ValueError, RuntimeError:
        return rows
