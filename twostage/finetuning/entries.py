"""Training and scoring one run, or the frozen head that the runs are compared with. Each leaves a model."""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from twostage._runtime.arrays import Array, Floats, Ints
from twostage._runtime.checkpoints import Checkpoints
from twostage._runtime.files import locked
from twostage._runtime.messages import log
from twostage.backbones.backbone import Backbone
from twostage.backbones.faults import FLOAT16, Settings
from twostage.data.duplicates.sets import first_of_each
from twostage.data.views import VIEWS
from twostage.evaluation.calibration import calibration_of, with_calibration
from twostage.evaluation.cards import model_card
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.comparison import Evaluated
from twostage.evaluation.familiarity import fit_familiarity
from twostage.evaluation.splits import Fold, assign, shares_of
from twostage.experiment.candidates import Candidate
from twostage.experiment.fitting import Fit, fit
from twostage.experiment.preparation import Design
from twostage.experiment.training_data import TrainingData
from twostage.finetuning.features import Extractor, quickest
from twostage.finetuning.loop import LabelledViews, RunPlan, train_run
from twostage.finetuning.pixels import PixelFile
from twostage.finetuning.recipes import BackboneRecipe
from twostage.finetuning.runs import drawn_counts, for_classes
from twostage.finetuning.trainer import Trainer, frozen_extractor
from twostage.formats.embedder import Embedder
from twostage.formats.model import Calibration, History, Model, write_model
from twostage.formats.predictions import Predictions
from twostage.formats.schema import FROZEN, Entry, Part
from twostage.heads.losses import cross_entropy
from twostage.heads.recipes import RECIPES, Recipe
from twostage.sampling.specs import technique_from
from twostage.sampling.techniques import Family, Technique

SPLIT = "80/20"
_BALANCED_HEAD = Candidate(FROZEN, technique_from("logit-adjust"), RECIPES["tuned"])
_MOST_WATCHED = 256

ByPart = dict[Part, Floats]
"""The (rows, views, width) features of the rows that are scored."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Runs:
    """What the runs of one command have in common."""

    design: Design
    pixels: PixelFile
    test_pixels: PixelFile | None
    backbone: Backbone
    recipe: BackboneRecipe
    source: str
    digest: str
    settings: Settings
    checkpoints: Checkpoints

    @property
    def cohort(self) -> Cohort:
        return self.design.plan.cohort

    @property
    def fold(self) -> Fold:
        return self.design.plan.folds[0]

    def by_class(self, values: Array) -> dict[str, Any]:
        return dict(zip(self.cohort.dataset.classes, values.tolist(), strict=True))

    @cached_property
    def counts(self) -> Ints:
        """The training images of each class."""
        return np.bincount(self.cohort.dataset.labels[self.fold.training])

    @cached_property
    def frozen(self) -> tuple[Embedder, Floats, Floats]:
        """The record of the frozen features, those of every row, and those of a separate test set."""
        files = self.pixels, self.test_pixels or self.pixels.take(np.arange(0))
        total, embedder = sum(len(file.places) for file in files), self.backbone.embedder(1)
        extractor, embedder = quickest(embedder, total, lambda: frozen_extractor(self.backbone, self.settings))
        own, tested = (
            extractor(file, np.arange(len(file.places)), title="Frozen features") if len(file.places) else np.empty(0)
            for file in files
        )
        return embedder, own, tested

    def examples(self, rows: Ints, copies: Ints | None = None) -> LabelledViews:
        """Return the images at `rows`, each in as many views as its class has copies."""
        labels = self.cohort.dataset.labels[rows]
        repeats = np.ones_like(labels) if copies is None else copies[labels]
        views = np.arange(repeats.sum()) - np.repeat(repeats.cumsum() - repeats, repeats)
        return LabelledViews(np.repeat(rows, repeats), views, np.repeat(labels, repeats))

    def train(
        self, run: Technique, name: str, training: LabelledViews, validation: LabelledViews
    ) -> tuple[Trainer, History]:
        counts = drawn_counts(run, np.bincount(training.labels))
        watched = validation[np.random.default_rng(0).permutation(len(validation.rows))[:_MOST_WATCHED]]
        data = self.pixels, training, watched, self.frozen[1][:, 0], counts
        how = (run.loss or cross_entropy)(counts), run.random_views, self.recipe, self.design.protocol.seed
        return train_run(RunPlan(name, self.backbone, *data, *how, self.settings), self.checkpoints)

    def divergence(self, error: FloatingPointError) -> str:
        """Return a run's note. In float16 the error is raised again, since float32 may well succeed."""
        if self.settings.policy == FLOAT16:
            raise error
        return f"{error} at a learning rate of {self.recipe.lr:g}; lower --lr"


def _scored(runs: Runs, record: Entry, model: Model, features: ByPart, recipe: Recipe) -> Evaluated:
    """Score a model, and save it with its calibration and its card."""
    design, cohort, fold = runs.design, runs.cohort, runs.fold
    parts = {}
    for part, own in features.items():
        outputs, of_part = model.outputs(own), (design.tested or cohort) if part == "test" else cohort
        parts[part] = of_part.predictions(fold.scored[part], outputs.decision, outputs.mean)
    calibration, parts = calibration_of(parts["validation"]), with_calibration(parts)
    ranked: dict[Part, Predictions] = {"validation": design.ranked(parts["validation"])}
    validated = fold.scored["validation"], features["validation"]
    card = model_card(
        design.plan,
        parts["validation"],
        technique=f"fine-tuned {record['name']}" if model.embedder.tuned else _BALANCED_HEAD.technique.name,
        recipe=recipe,
        seed=design.protocol.seed,
        positive=design.positive,
        rule="the largest score",
        training_data={"source": runs.source, "training_digest": runs.digest, "counts": runs.by_class(runs.counts)},
    )
    familiarity = fit_familiarity(cohort, features["training"], fold.training, validated)
    with locked(path := runs.checkpoints.folder / f"{record['name']}.model"):
        write_model(replace(model, calibration=calibration, familiarity=familiarity, card=card), path)
    return Evaluated(record | {"status": "ok", "note": "", "model": path.name}, parts | ranked)


def _balanced_head(runs: Runs, embedder: Embedder, features: Floats, rows: Ints) -> Fit:
    """Fit the sweep's head on the features of some rows."""
    cohort = runs.cohort
    data = TrainingData(embedder, cohort.dataset.classes, features, cohort.dataset.labels[rows], 1, cohort.groups[rows])
    return fit(data, np.arange(len(rows)), _BALANCED_HEAD, runs.design.protocol.seed)


def _refits_head(runs: Runs, run: Technique) -> bool:
    """Tell whether a run ends with a new head. Its softmax layer has learnt the rare images by heart."""
    return run.random_views and runs.recipe.fitted_head


def frozen_entry(runs: Runs) -> Evaluated:
    """Score the sweep's head on the frozen features of the same training images."""
    (embedder, features, tested), cohort, fold = runs.frozen, runs.cohort, runs.fold
    fitted = _balanced_head(runs, embedder, features[fold.training], fold.training)
    record: Entry = {
        **_BALANCED_HEAD.entry(),
        "family": str(Family.RUN),
        "options": {},
        "strength": "No fine-tuning: the sweep's head with logit-adjust, on one view's frozen features.",
        "weakness": "Its features were not learnt from skin.",
        "counts_before": runs.by_class(runs.counts),
        "counts_after": runs.by_class(runs.counts),
        "weights": runs.by_class(np.ones(len(runs.counts))),
        "added_views": {name: [] for name in cohort.dataset.classes},
        "seconds": fitted.seconds,
        "history": None,
    }
    by_part = {
        part: (tested if part == "test" and len(tested) else features)[rows] for part, rows in fold.scored.items()
    }
    model = replace(fitted.model, trained_on=cohort.fingerprints.take(fold.training))
    return _scored(runs, record, model, by_part, _BALANCED_HEAD.recipe)


def _tuned_model(runs: Runs, run: Technique, trainer: Trainer) -> Model:
    cohort, tuned = runs.cohort, trainer.tuned()
    digest = hashlib.sha256(b"".join(values.tobytes() for values in tuned.values())).hexdigest()
    seen = cohort.fingerprints.take(runs.fold.training)
    count = len(cohort.dataset.classes)
    return Model(
        embedder=replace(runs.backbone.embedder(8 if run.random_views else 1), weights=digest, seen=seen, tuned=tuned),
        classes=cohort.dataset.classes,
        centre=trainer.scaler.centre,
        scale=trainer.scaler.scale,
        heads=((trainer.head,),),
        decision_weights=np.ones(count),
        calibration=Calibration(1.0, np.zeros(count)),
    )


def _features(runs: Runs, name: str, extractor: Extractor, views: dict[Part, int]) -> ByPart:
    files = {part: (runs.test_pixels or runs.pixels) if part == "test" else runs.pixels for part in views}
    return {
        part: extractor(files[part], rows, views[part], title=f"{name}: {part} images")
        for part, rows in runs.fold.scored.items()
    }


def _leaky(runs: Runs, run: Technique, copies: Ints) -> Predictions:
    """Multiply the rare classes, split the views with no regard for their images, train anew and score."""
    everything, protocol = runs.examples(np.arange(len(runs.cohort.rows)), copies), runs.design.protocol
    shares, random = shares_of(protocol.split or SPLIT), np.random.default_rng(protocol.seed)
    parts = assign(everything.labels, np.arange(len(everything.labels)), shares, random)
    held = everything[parts == parts.max()]
    trainer, _ = runs.train(run, f"{run.name}-leaky", trained := everything[parts == 0], held)
    features = trainer.features(runs.pixels, held.rows, *((8,) if run.random_views else (1, held.views)))
    if _refits_head(runs, run):
        head = _balanced_head(
            runs, runs.backbone.embedder(1), trainer.features(runs.pixels, trained.rows), trained.rows
        )
        return Predictions.ungrouped(held.labels, head.model.outputs(features).mean)
    return Predictions.ungrouped(held.labels, trainer.scores(features.mean(axis=1)))


def run_entry(runs: Runs, run: Technique, leaky: bool) -> Evaluated:
    """Train a run, score it and save its model."""
    cohort, fold, counts = runs.cohort, runs.fold, runs.counts
    classes = cohort.dataset.classes
    run = for_classes(run, classes)
    copies = run.view_counts(counts) if run.view_counts else np.ones(len(classes), np.int64)
    drawn = drawn_counts(run, counts * copies)
    weights = (run.loss or cross_entropy)(drawn).weights
    record: Entry = {
        **run.entry(),
        "spec": run.name,
        "head": "softmax",
        "recipe": asdict(runs.recipe),
        "counts_before": runs.by_class(counts),
        "counts_after": runs.by_class(drawn),
        "weights": runs.by_class(weights),
        "added_views": {name: [view.name for view in VIEWS[1:n]] for name, n in runs.by_class(copies).items()},
    }
    listed = (f"{name} {counts[i]:,} to {drawn[i]:,} (weight {weights[i]:g})" for i, name in enumerate(classes))
    log.info(f"{run.name}: images to views an epoch: {', '.join(listed)}.")
    validation = fold.scored["validation"]
    watched = runs.examples(validation[first_of_each(cohort.pictures[validation])])
    try:
        trainer, history = runs.train(run, run.name, runs.examples(fold.training, copies), watched)
        model = _tuned_model(runs, run, trainer)
        # Training recall serves only to show overfitting, and prototypes are averages, so one view of each is enough.
        views = {part: 1 if part == "training" else model.embedder.views for part in fold.scored}
        total = sum(len(rows) * views[part] for part, rows in fold.scored.items())
        extractor, embedder = quickest(model.embedder, total, lambda: trainer.features)
        features = _features(runs, run.name, extractor, views)
    except FloatingPointError as error:
        return Evaluated(record | {"status": "failed", "note": runs.divergence(error), "seconds": 0.0, "history": None})
    record |= {"seconds": sum(history["seconds"]), "history": history}
    if _refits_head(runs, run):
        model = _balanced_head(runs, embedder, features["training"], fold.training).model
        record["head"] = _BALANCED_HEAD.head.name
    entry = _scored(runs, record, replace(model, embedder=embedder), features, runs.recipe)
    if leaky:
        try:
            entry.parts["leaky"] = _leaky(runs, run, copies)
        except FloatingPointError as error:
            entry.record["note"] = f"no leaky score: {runs.divergence(error)}"
    return entry
