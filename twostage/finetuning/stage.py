"""The runs on one split, compared, each leaving a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.arrays import Ints
from twostage._runtime.machine import cores
from twostage._runtime.messages import log
from twostage.backbones.runtime import gpu, load_keras
from twostage.data.records import Dataset, announce
from twostage.errors import TwostageError
from twostage.evaluation.calibration import fit_calibration
from twostage.evaluation.cards import model_card
from twostage.evaluation.classes import positive_of
from twostage.evaluation.cohorts import Cohort, trainable
from twostage.evaluation.comparison import Entry, compare, protocol_record
from twostage.evaluation.predictions import Predictions
from twostage.evaluation.splits import SplitPlan, SplitProtocol, assign, plan, shares_of
from twostage.finetuning.loop import Examples, RunPlan, train_run
from twostage.finetuning.pixels import PixelFile, decode_once
from twostage.finetuning.runs import VIEW_NAMES, Run
from twostage.finetuning.schedules import Schedule
from twostage.finetuning.trainer import Trainer
from twostage.formats.embedder import Embedder
from twostage.formats.model import Calibration, History, Model, head_scores, write_model
from twostage.formats.results import Results

_SPLIT = "80/20"


@dataclass(frozen=True, eq=False)
class _SharedInputs:
    """What the runs of one command have in common."""

    plan: SplitPlan
    protocol: SplitProtocol
    pixels: PixelFile
    embedder: Embedder
    schedule: Schedule
    positive: int | None
    folder: Path
    source: str

    def examples(self, rows: Ints, copies: Ints | None = None) -> Examples:
        """Return the images at `rows`, each in as many views as its class has copies."""
        labels = self.plan.cohort.dataset.labels[rows]
        repeats = np.ones_like(labels) if copies is None else copies[labels]
        views = np.arange(repeats.sum()) - np.repeat(repeats.cumsum() - repeats, repeats)
        return Examples(np.repeat(rows, repeats), views, np.repeat(labels, repeats))

    def train(self, run: Run, name: str, training: Examples, validation: Examples) -> tuple[Trainer, History]:
        loss = run.loss(self.plan.cohort.dataset.classes, np.bincount(training.labels), self.schedule.gamma)
        run_plan = RunPlan(
            name, self.embedder, self.pixels, training, validation, loss, run.varied, self.schedule, self.protocol.seed
        )
        return train_run(run_plan, self.folder / f".checkpoint-{name}.npz")


def _model(setting: _SharedInputs, run: Run, trainer: Trainer) -> Model:
    cohort, tuned = setting.plan.cohort, trainer.tuned()
    digest = hashlib.sha256(b"".join(values.tobytes() for values in tuned.values())).hexdigest()
    seen = cohort.fingerprints.take(setting.plan.folds[0].training)
    embedder = replace(setting.embedder, weights=digest, views=8 if run.varied else 1, seen=seen, tuned=tuned)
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


def _leaky(setting: _SharedInputs, run: Run, copies: Ints) -> Predictions:
    """Multiply the rare classes, split the views with no regard for their images, train anew and score."""
    everything = setting.examples(np.arange(len(setting.plan.cohort.rows)), copies)
    shares, random = shares_of(setting.protocol.split or _SPLIT), np.random.default_rng(setting.protocol.seed)
    parts = assign(everything.labels, np.arange(len(everything.labels)), shares, random)
    held = everything[parts == parts.max()]
    trainer, _ = setting.train(run, f"{run.name}-leaky", everything[parts == 0], held)
    features = trainer.features(setting.pixels, held.rows, *((8,) if run.varied else (1, held.views)))
    return Predictions.ungrouped(held.labels, head_scores((trainer.head,), features.mean(axis=1)))


def _entry(setting: _SharedInputs, run: Run, leaky: bool) -> Entry:
    """Train a run, score it and save its model."""
    cohort, fold, schedule = setting.plan.cohort, setting.plan.folds[0], setting.schedule
    classes = cohort.dataset.classes
    counts = np.bincount(cohort.dataset.labels[fold.training])
    copies = run.copies(classes, counts)
    weights = run.loss(classes, counts * copies, schedule.gamma).weights
    by_class = {"counts_before": counts, "counts_after": counts * copies, "weights": weights}
    record: dict[str, Any] = {key: dict(zip(classes, values.tolist(), strict=True)) for key, values in by_class.items()}
    record["added_views"] = {name: list(VIEW_NAMES[1:n]) for name, n in zip(classes, copies, strict=True)}
    record |= {"name": run.name, "family": "run", "strength": run.strength, "weakness": run.weakness}
    listed = (f"{name} {counts[i]:,}×{copies[i]} (weight {weights[i]:g})" for i, name in enumerate(classes))
    log.info(f"{run.name}: images × views: {', '.join(listed)}.")
    path = setting.folder / f"{run.name}.model"
    try:
        trainer, history = setting.train(
            run, run.name, setting.examples(fold.training, copies), setting.examples(fold.scored["validation"])
        )
    except FloatingPointError as error:
        return Entry(record | {"status": "failed", "note": str(error), "seconds": 0.0, "history": None})
    model = _model(setting, run, trainer)
    # Training recall is for the gap alone, which is not worth eight views of every training image.
    views = {part: 1 if part == "training" else model.embedder.views for part in fold.scored}
    outputs = {
        part: model.outputs(trainer.features(setting.pixels, rows, views[part])) for part, rows in fold.scored.items()
    }
    parts = {part: Predictions.of(cohort, rows, outputs[part].decision) for part, rows in fold.scored.items()}
    card = model_card(
        setting.plan,
        parts["validation"],
        technique=f"fine-tuned {run.name}",
        recipe=schedule,
        seed=setting.protocol.seed,
        positive=setting.positive,
        rule="the largest score",
        training_data={"source": setting.source, "counts": record["counts_before"]},
    )
    calibration = fit_calibration(outputs["validation"].mean, parts["validation"].labels)
    write_model(replace(model, calibration=calibration, card=card), path)
    record |= {"status": "ok", "note": "", "seconds": sum(history["seconds"]), "history": history, "model": path.name}
    if leaky:
        try:
            parts["leaky"] = _leaky(setting, run, copies)
        except FloatingPointError as error:
            record["note"] = f"no leaky score: {error}"
    return Entry(record, parts)


def _single_fit(planned: SplitPlan) -> SplitPlan:
    """Return one fit. Train and test folders alone plan folds and a refit, and the first fold serves for both."""
    first, last = planned.folds[0], planned.folds[-1]
    if first is not last:
        planned = planned._replace(description="a grouped 80/20 split of the train folder, and the test folder")
    scored = {**last.scored, **first.scored, "training": first.training}
    return planned._replace(folds=[first._replace(scored=scored)])


def compare_runs(
    dataset: Dataset,
    embedder: Embedder,
    runs: Sequence[Run],
    schedule: Schedule,
    protocol: SplitProtocol,
    folder: Path,
    *,
    leaky: bool,
    source: str,
) -> Results:
    """Split the images, then train and score each run on that one split."""
    if embedder.seen:
        raise TwostageError("--backbone names a model that is fine-tuned already. Start from resnet50 or mobilenetv2.")
    dataset, fingerprints, pixels = decode_once(dataset, folder)
    cohort = trainable(Cohort.of(dataset, fingerprints), source, {}, ())
    protocol = protocol.following(cohort.dataset)
    if protocol.column is None:
        protocol = replace(protocol, split=protocol.split or _SPLIT)
    planned = _single_fit(plan(cohort, protocol))
    cohort = planned.cohort
    announce(cohort.dataset.left_out)
    card, backend = gpu(), load_keras().backend.backend()
    device = f"{card[0]} in mixed precision" if card else f"{cores()} CPU cores in float32"
    log.info(f"Training on {device}, under {backend}.")
    schedule = replace(
        schedule, batch_size=min(schedule.batch_size or (128 if card else 32), len(planned.folds[0].training))
    )
    positive = positive_of(cohort.dataset.classes, cohort.dataset.counts, None)
    setting = _SharedInputs(
        planned,
        protocol,
        replace(pixels, places=pixels.places[cohort.rows]),
        embedder,
        schedule,
        positive,
        folder,
        source,
    )
    record = protocol_record(planned, protocol, "balanced_accuracy") | {
        "recipe": asdict(schedule),
        "training": schedule.sentence(embedder.backbone),
        "device": f"{device}, under {backend}",
        "leaky_split": (protocol.split or _SPLIT) if leaky else None,
    }
    header = {"stage": "finetune", "source": source, "embedder": embedder.attribute(), "protocol": record}
    entries = [_entry(setting, run, leaky) for run in runs]
    return compare(entries, cohort, None, header=header, positive=positive, baselines=["original"])
