"""The runs on one split, compared, each leaving a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.arrays import Array, Ints
from twostage._runtime.checkpoints import Checkpoints, digest_of
from twostage._runtime.files import locked
from twostage._runtime.messages import log
from twostage.auditing.shortcuts import with_shortcuts
from twostage.backbones.backbone import Backbone
from twostage.backbones.faults import FLOAT16, Settings
from twostage.backbones.runtime import gpu
from twostage.data.duplicates.sets import first_of_each
from twostage.data.records import Dataset, announce
from twostage.data.views import VIEWS
from twostage.embedding.images import file_hashes
from twostage.evaluation.calibration import calibration_of, with_calibration
from twostage.evaluation.cards import model_card
from twostage.evaluation.classes import positive_of
from twostage.evaluation.cohorts import Cohort, trainable
from twostage.evaluation.comparison import Evaluated, compare, protocol_record
from twostage.evaluation.copies import picture_counts
from twostage.evaluation.familiarity import fit_familiarity
from twostage.evaluation.splits import SplitPlan, SplitProtocol, assign, column_of, plan, shares_of
from twostage.finetuning.device import check_device, default_batch, describe_device, with_fallbacks
from twostage.finetuning.loop import LabelledViews, RunPlan, train_run
from twostage.finetuning.pixels import PixelFile, decode_once
from twostage.finetuning.recipes import describe
from twostage.finetuning.resuming import open_checkpoints
from twostage.finetuning.runs import for_classes
from twostage.finetuning.trainer import Trainer
from twostage.formats.model import Calibration, History, Model, head_scores, write_model
from twostage.formats.predictions import Predictions
from twostage.formats.results import Results
from twostage.formats.schema import Entry, ResultsRecord
from twostage.heads.losses import cross_entropy
from twostage.heads.recipes import Recipe
from twostage.sampling.techniques import Technique
from twostage.version import VERSION

_SPLIT = "80/20"


@dataclass(frozen=True, eq=False)
class _SharedInputs:
    """What the runs of one command have in common."""

    plan: SplitPlan
    protocol: SplitProtocol
    pixels: PixelFile
    backbone: Backbone
    recipe: Recipe
    positive: int | None
    source: str
    digest: str
    settings: Settings
    checkpoints: Checkpoints

    def examples(self, rows: Ints, copies: Ints | None = None) -> LabelledViews:
        """Return the images at `rows`, each in as many views as its class has copies."""
        labels = self.plan.cohort.dataset.labels[rows]
        repeats = np.ones_like(labels) if copies is None else copies[labels]
        views = np.arange(repeats.sum()) - np.repeat(repeats.cumsum() - repeats, repeats)
        return LabelledViews(np.repeat(rows, repeats), views, np.repeat(labels, repeats))

    def train(
        self, run: Technique, name: str, training: LabelledViews, validation: LabelledViews
    ) -> tuple[Trainer, History]:
        loss = (run.loss or cross_entropy)(np.bincount(training.labels))
        inputs = name, self.backbone, self.pixels, training, validation, loss, run.random_views
        return train_run(RunPlan(*inputs, self.recipe, self.protocol.seed, self.settings), self.checkpoints)

    def divergence(self, error: FloatingPointError) -> str:
        """Return a run's note. In float16 the error is raised again, since float32 may well succeed."""
        if self.settings.policy == FLOAT16:
            raise error
        return f"{error} at a learning rate of {self.recipe.lr:g}; lower --lr"


def _model(shared: _SharedInputs, run: Technique, trainer: Trainer) -> Model:
    cohort, tuned = shared.plan.cohort, trainer.tuned()
    digest = hashlib.sha256(b"".join(values.tobytes() for values in tuned.values())).hexdigest()
    seen = cohort.fingerprints.take(shared.plan.folds[0].training)
    embedder = replace(shared.backbone.embedder(8 if run.random_views else 1), weights=digest, seen=seen, tuned=tuned)
    count = len(cohort.dataset.classes)
    return Model(
        embedder=embedder,
        classes=cohort.dataset.classes,
        centre=np.zeros(embedder.width, np.float32),
        scale=np.ones(embedder.width, np.float32),
        heads=((trainer.head,),),
        decision_weights=np.ones(count),
        calibration=Calibration(1.0, np.zeros(count)),
    )


def _leaky(shared: _SharedInputs, run: Technique, copies: Ints) -> Predictions:
    """Multiply the rare classes, split the views with no regard for their images, train anew and score."""
    everything = shared.examples(np.arange(len(shared.plan.cohort.rows)), copies)
    shares, random = shares_of(shared.protocol.split or _SPLIT), np.random.default_rng(shared.protocol.seed)
    parts = assign(everything.labels, np.arange(len(everything.labels)), shares, random)
    held = everything[parts == parts.max()]
    trainer, _ = shared.train(run, f"{run.name}-leaky", everything[parts == 0], held)
    features = trainer.features(shared.pixels, held.rows, *((8,) if run.random_views else (1, held.views)))
    return Predictions.ungrouped(held.labels, head_scores((trainer.head,), features.mean(axis=1)))


def _entry(shared: _SharedInputs, run: Technique, leaky: bool) -> Evaluated:
    """Train a run, score it and save its model."""
    cohort, fold, recipe = shared.plan.cohort, shared.plan.folds[0], shared.recipe
    classes = cohort.dataset.classes
    counts = np.bincount(cohort.dataset.labels[fold.training])
    run = for_classes(run, classes)
    copies = run.view_counts(counts) if run.view_counts else np.ones(len(classes), np.int64)
    weights = (run.loss or cross_entropy)(counts * copies).weights

    def by_class(values: Array) -> dict[str, Any]:
        return dict(zip(classes, values.tolist(), strict=True))

    record: Entry = {
        **run.entry(),
        "spec": run.name,
        "head": "softmax",
        "recipe": asdict(recipe),
        "counts_before": by_class(counts),
        "counts_after": by_class(counts * copies),
        "weights": by_class(weights),
        "added_views": {name: [view.name for view in VIEWS[1:n]] for name, n in by_class(copies).items()},
    }
    listed = (f"{name} {counts[i]:,}×{copies[i]} (weight {weights[i]:g})" for i, name in enumerate(classes))
    log.info(f"{run.name}: images × views: {', '.join(listed)}.")
    path = shared.checkpoints.folder / f"{run.name}.model"
    validation = fold.scored["validation"]
    watched = shared.examples(validation[first_of_each(cohort.pictures[validation])])
    try:
        trainer, history = shared.train(run, run.name, shared.examples(fold.training, copies), watched)
        model = _model(shared, run, trainer)
        # Training recall serves only to show overfitting, and prototypes are averages, so one view of each is enough.
        views = {part: 1 if part == "training" else model.embedder.views for part in fold.scored}
        features = {part: trainer.features(shared.pixels, rows, views[part]) for part, rows in fold.scored.items()}
    except FloatingPointError as error:
        note = shared.divergence(error)
        return Evaluated(record | {"status": "failed", "note": note, "seconds": 0.0, "history": None})
    outputs = {part: model.outputs(own) for part, own in features.items()}
    familiarity = fit_familiarity(cohort, features["training"], fold.training, (validation, features["validation"]))
    parts = {part: cohort.predictions(fold.scored[part], own.decision, own.mean) for part, own in outputs.items()}
    calibration, parts = calibration_of(parts["validation"]), with_calibration(parts)
    card = model_card(
        shared.plan,
        parts["validation"],
        technique=f"fine-tuned {run.name}",
        recipe=recipe,
        seed=shared.protocol.seed,
        positive=shared.positive,
        rule="the largest score",
        training_data={"source": shared.source, "training_digest": shared.digest, "counts": by_class(counts)},
    )
    with locked(path):
        write_model(replace(model, calibration=calibration, familiarity=familiarity, card=card), path)
    record |= {"status": "ok", "note": "", "seconds": sum(history["seconds"]), "history": history, "model": path.name}
    if leaky:
        try:
            parts["leaky"] = _leaky(shared, run, copies)
        except FloatingPointError as error:
            record["note"] = f"no leaky score: {shared.divergence(error)}"
    return Evaluated(record, parts)


def _single_fit(planned: SplitPlan) -> SplitPlan:
    """Reduce a plan to one fit. Where it has folds and a refit for the test rows, the first fold scores both."""
    first, last = planned.folds[0], planned.folds[-1]
    if first is not last:
        planned = planned._replace(
            description=f"the first fold of {planned.description}".replace(" by a refit", " by the same fit")
        )
    scored = {**last.scored, **first.scored, "training": first.training}
    return planned._replace(folds=[first._replace(scored=scored)])


def compare_runs(
    dataset: Dataset,
    backbone: Backbone,
    runs: Sequence[Technique],
    recipe: Recipe,
    protocol: SplitProtocol,
    folder: Path,
    *,
    gamma: float,
    leaky: bool,
    source: str,
    overwrite: bool,
) -> Results:
    """Split the images, then train and score each run on that one split. Hold the folder's lock first."""
    protocol = protocol.following(dataset)
    if protocol.column is None:
        protocol = replace(protocol, split=protocol.split or _SPLIT)
    check_device()
    hashes, may_lower_batch = file_hashes(dataset.paths), bool(gpu()) and not recipe.batch_size
    recipe = replace(recipe, batch_size=recipe.batch_size or default_batch())
    given_split = column_of(dataset, protocol.column, "--split-column") if protocol.column else None
    rows = hashes, dataset.labels, dataset.classes, dataset.patients, dataset.lesions, dataset.links, given_split
    digest = digest_of(VERSION, backbone, recipe, gamma, protocol, bool(gpu()), may_lower_batch, *rows)
    checkpoints = open_checkpoints(folder, digest, [run.name for run in runs], overwrite=overwrite)

    dataset, fingerprints, pixels = decode_once(dataset, hashes, backbone.preprocessing.size, folder)
    planned = _single_fit(plan(trainable(Cohort.of(dataset, fingerprints), source, {}, ()), protocol))
    cohort = planned.cohort
    announce(cohort.dataset.left_out)
    recipe = replace(recipe, batch_size=min(recipe.batch_size, len(planned.folds[0].training)))
    positive = positive_of(cohort.dataset.classes, picture_counts(cohort.dataset, cohort.pictures), None)
    pixels = replace(pixels, places=pixels.places[cohort.rows])

    def train_all(settings: Settings, work: Checkpoints) -> list[Evaluated]:
        used = replace(recipe, batch_size=settings.batch)
        shared = _SharedInputs(planned, protocol, pixels, backbone, used, positive, source, digest, settings, work)
        return [_entry(shared, run, leaky) for run in runs]

    entries, settings = with_fallbacks(train_all, recipe, checkpoints, may_lower_batch=may_lower_batch)
    recipe = replace(recipe, batch_size=settings.batch)
    record = protocol_record(planned, protocol, "balanced_accuracy")
    record["recipe"], record["training"] = asdict(recipe) | {"gamma": gamma}, describe(recipe, backbone.name)
    record["device"] = describe_device(settings)
    record["leaky_split"] = (protocol.split or _SPLIT) if leaky else None
    header: ResultsRecord = {
        "stage": "finetune",
        "source": source,
        "training_digest": digest,
        "embedder": backbone.embedder(1).attribute(),
        "protocol": record,
    }
    results = compare(
        entries, cohort, None, header=header, positive=positive, baselines=["original"], unbalanced="original"
    )
    return with_shortcuts(results, planned, positive)
