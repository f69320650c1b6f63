"""Scoring lesions in place of images."""

from dataclasses import replace

import numpy as np

from twostage._runtime.arrays import Floats, Ints
from twostage.data.duplicates.sets import first_rows, join
from twostage.data.identifiers import lesion_firsts
from twostage.errors import ArgumentError
from twostage.evaluation.cohorts import Cohort
from twostage.formats.predictions import Predictions

UNITS = ("image", "lesion")


def unit_named(name: str) -> str:
    """Return the unit that --unit names."""
    if (unit := name.strip().lower().removesuffix("s")) not in UNITS:
        raise ArgumentError(f'--unit is image or lesion, not "{name}".', "unit")
    return unit


def lesions_of(cohort: Cohort) -> Ints:
    """Return a number for each row's lesion, from its id and its pixels. A lesion with two labels counts as two."""
    lesions, everyone = lesion_firsts(cohort.fingerprints), np.arange(len(cohort.rows))
    join(lesions, everyone, first_rows(cohort.links.lookalikes))
    keys = np.column_stack([lesions, cohort.groups, cohort.dataset.labels])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def counting_lesions(cohort: Cohort) -> Cohort:
    """Return the cohort with each lesion as one picture, so that it counts once."""
    return replace(cohort, links=cohort.links._replace(pictures=lesions_of(cohort)))


def pooled_by_lesion(rows: Predictions, lesions: Ints) -> Predictions:
    """Return one fit's rows, each with the mean scores of its lesion's pictures. `lesions` runs over the cohort."""
    own, weights = lesions[rows.rows], rows.weights

    def mean(scores: Floats) -> Floats:
        sums = np.column_stack([np.bincount(own, weights * column) for column in scores.T])
        return (sums[own] / np.bincount(own, weights)[own, None]).astype(np.float32)

    return replace(rows, pictures=own, scores=mean(rows.scores), probabilities=mean(rows.probabilities))
