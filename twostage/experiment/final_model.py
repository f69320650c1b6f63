"""One technique trained on a whole cache, with its decision rule and calibration fitted out of fold."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Floats
from twostage._runtime.messages import log
from twostage._runtime.threads import one_thread
from twostage._runtime.workers import Pool
from twostage.errors import TwostageError
from twostage.evaluation.calibration import cross_fitted, fit_calibration, fit_sensitivity
from twostage.evaluation.cards import model_card
from twostage.evaluation.classes import position_of
from twostage.evaluation.intervals import score
from twostage.evaluation.predictions import Predictions
from twostage.experiment.fitting import Fit, Skipped, fit
from twostage.experiment.preparation import Experiment
from twostage.formats.model import Model
from twostage.heads.recipes import Recipe
from twostage.sampling.techniques import Technique


class OutOfFold(NamedTuple):
    """Every row's scores from the fit that did not see it."""

    predictions: Predictions
    mean: Floats
    whole: Fit | None


def out_of_fold(experiment: Experiment, technique: Technique, recipe: Recipe, *, whole: bool) -> OutOfFold:
    """Fit each fold and, if `whole`, all rows too."""
    training_data, folds = experiment.training_data, experiment.plan.folds
    sets = [fold.training for fold in folds] + [np.arange(len(training_data.labels))] * whole

    def fitted(at: int) -> tuple[int, Fit]:
        # The whole is trained as long as a fold was, or its scores would be on another scale than the rule's.
        own = recipe if at < len(folds) else recipe.as_for(-(-len(sets[0]) // technique.members))
        return at, fit(training_data, sets[at], technique, own, experiment.protocol.seed_of(at))

    with one_thread(samplers=bool(technique.sampler)):
        try:
            fits = dict(Pool(training_data.threads).run(fitted, [(at,) for at in reversed(range(len(sets)))]))
        except (Skipped, ValueError, FloatingPointError) as error:
            raise TwostageError(f"{technique.name} cannot be trained here: {error}.") from error
        outputs = [
            fits[at].model.outputs(training_data.view_features, f.scored["validation"]) for at, f in enumerate(folds)
        ]
    pieces = [
        Predictions.of(experiment.plan.cohort, fold.scored["validation"], output.decision, fold.repeat, fold.number)
        for fold, output in zip(folds, outputs, strict=True)
    ]
    return OutOfFold(Predictions.pooled(pieces), np.concatenate([o.mean for o in outputs]), fits.get(len(folds)))


def train_model(
    experiment: Experiment, technique: Technique, recipe: Recipe, sensitivity: Mapping[str, float]
) -> Model:
    """Return the model of all rows, with out-of-fold metrics on its card."""
    classes, cohort = experiment.training_data.classes, experiment.plan.cohort
    wanted = {position_of(name, classes, "--sensitivity"): rate for name, rate in sensitivity.items()}
    if not all(0 < rate <= 1 for rate in wanted.values()):
        raise TwostageError("--sensitivity takes a rate above 0 and at most 1, as in MEL=0.95.")
    rows, mean, whole = out_of_fold(experiment, technique, recipe, whole=True)
    assert whole
    for note in whole.notes:
        log.warning(f"{technique.name}: {note}.")
    with one_thread():
        decision, probabilities = cross_fitted(mean, rows.scores, rows.labels, rows.fold, wanted)
        calibration = fit_calibration(mean, rows.labels)
    rule = "the majority vote" if technique.members > 1 else "the largest score"
    rule += ", divided by the class priors" * bool(technique.decision)
    rule += "".join(f", weighted for a sensitivity of {rate:g} in {classes[label]}" for label, rate in wanted.items())
    card = model_card(
        experiment.plan,
        replace(rows, scores=decision),
        technique=technique.name,
        recipe=recipe,
        seed=experiment.protocol.seed,
        positive=experiment.positive,
        rule=rule,
        training_data={
            "source": experiment.source["cache"],
            "cache_digest": experiment.source["cache_digest"],
            "counts": dict(zip(classes, cohort.dataset.counts.tolist(), strict=True)),
            "left_out": len(cohort.dataset.left_out),
        },
    )
    calibrated = score(replace(rows, scores=probabilities), classes, experiment.positive, resamples=0)
    card["metrics"]["calibrated_ece"] = calibrated["ece"]
    return replace(
        whole.model,
        decision_weights=whole.model.decision_weights * fit_sensitivity(rows.scores, rows.labels, wanted),
        calibration=calibration,
        trained_on=replace(cohort.fingerprints, thumbnails=cohort.fingerprints.thumbnails[:, :0]),
        card=card | experiment.classes.record(),
    )
