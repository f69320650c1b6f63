"""One candidate trained on a whole cache, with its decision rule and calibration fitted out of fold."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twostage._runtime.files import relative_location
from twostage._runtime.messages import log
from twostage._runtime.threads import one_thread
from twostage._runtime.workers import Pool
from twostage.errors import ArgumentError, TwostageError
from twostage.evaluation.absurd_values import find_absurd
from twostage.evaluation.calibration import calibration_of, fit_sensitivity, with_calibration, with_sensitivity
from twostage.evaluation.cards import model_card, sensitivity_support
from twostage.evaluation.classes import position_of
from twostage.evaluation.familiarity import fit_familiarity
from twostage.experiment.candidates import Candidate
from twostage.experiment.fitting import Fit, fit
from twostage.experiment.preparation import Experiment
from twostage.experiment.training_data import Skipped
from twostage.formats.cache import Cache
from twostage.formats.model import Model, read_model
from twostage.formats.predictions import Predictions


class OutOfFold(NamedTuple):
    """Every row's scores from the fit that did not see it."""

    predictions: Predictions
    """Their `probabilities` are the heads' mean scores, which are not calibrated yet."""
    whole: Fit | None


def out_of_fold(experiment: Experiment, candidate: Candidate, *, whole: bool) -> OutOfFold:
    """Fit each fold and, if `whole`, all rows too."""
    training_data, folds, technique = experiment.training_data, experiment.plan.folds, candidate.technique
    fitting = [(fold.training, candidate) for fold in folds]
    if whole:
        # Train for as many steps as each fold did, so that the folds' decision rule and calibration fit.
        recipe = candidate.recipe.with_steps_of(math.ceil(len(folds[0].training) / technique.members))
        fitting.append((np.arange(len(training_data.labels)), replace(candidate, recipe=recipe)))

    def fitted(at: int) -> tuple[int, Fit]:
        return at, fit(training_data, *fitting[at], experiment.protocol.seed_of(at))

    with one_thread(samplers=bool(technique.sampler)):
        try:
            fits = dict(Pool(training_data.threads).run(fitted, [(at,) for at in reversed(range(len(fitting)))]))
        except (Skipped, ValueError, FloatingPointError) as error:
            raise TwostageError(f"{technique.name} cannot be trained here: {error}.") from error
        outputs = [
            fits[at].model.outputs(training_data.view_features, f.scored["validation"]) for at, f in enumerate(folds)
        ]
    pieces = [
        experiment.plan.cohort.predictions(fold.scored["validation"], own.decision, own.mean, fold.repeat, fold.number)
        for fold, own in zip(folds, outputs, strict=True)
    ]
    return OutOfFold(Predictions.pooled(pieces), fits.get(len(folds)))


def require_model_of(cache: Cache, path: Path) -> None:
    """Refuse to replace a file unless it is a model that `train` made from the same cache."""
    made_from = read_model(path, with_training_images=False).card["training_data"]
    if "cache_digest" not in made_from:
        raise TwostageError(f"{path} is a fine-tuned model.")
    cache.require_source_of(path, path.parent, made_from["source"], made_from)


def train_model(experiment: Experiment, candidate: Candidate, sensitivity: Mapping[str, float], path: Path) -> Model:
    """Return the model of all rows, to be saved at `path`, with out-of-fold metrics on its card."""
    technique, cache = candidate.technique, experiment.cache
    classes, cohort = experiment.training_data.classes, experiment.plan.cohort
    wanted = {position_of(name, classes, "--sensitivity"): rate for name, rate in sensitivity.items()}
    if not all(0 < rate <= 1 for rate in wanted.values()):
        raise ArgumentError("--sensitivity takes a rate above 0 and at most 1, as in MEL=0.95.")
    rows, whole = out_of_fold(experiment, candidate, whole=True)
    assert whole
    for note in whole.notes:
        log.warning(f"{technique.name}: {note}.")
    with one_thread():
        held_out = with_calibration({"validation": with_sensitivity(rows, wanted)})["validation"]
        calibration = calibration_of(rows)
    rule = "the majority vote" if technique.members > 1 else "the largest score"
    if technique.decision:
        rule += ", divided by the class priors"
    rule += "".join(f", weighted for a sensitivity of {rate:g} in {classes[label]}" for label, rate in wanted.items())
    card = model_card(
        experiment.plan,
        held_out,
        technique=technique.name,
        recipe=candidate.recipe,
        seed=experiment.protocol.seed,
        positive=experiment.positive,
        rule=rule,
        training_data={
            "source": str(cache.path),
            "cache_digest": cache.digest,
            "cache_location": relative_location(cache, path.parent),
            "counts": dict(zip(classes, cohort.dataset.counts.tolist(), strict=True)),
            "left_out": len(cohort.dataset.left_out),
        },
    )
    card["sensitivity"] = {
        classes[label]: sensitivity_support(rows, label, classes[label], rate) for label, rate in wanted.items()
    }
    for support in card["sensitivity"].values():
        if support["warning"]:
            log.warning(support["warning"])
    features = experiment.training_data.view_features
    return replace(
        whole.model,
        decision_weights=whole.model.decision_weights * fit_sensitivity(rows.scores, rows.labels, rows.weights, wanted),
        calibration=calibration,
        limits=find_absurd(features, cohort.dataset.labels)[1],
        familiarity=fit_familiarity(cohort, features),
        trained_on=cohort.fingerprints,
        card=card
        | {"head": candidate.head.name, "merge": dict(experiment.classes.merge), "drop": list(experiment.classes.drop)},
        path=path,
    )
