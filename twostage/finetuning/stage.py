"""The runs on one split, compared with each other and with a frozen head."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Strings
from twostage._runtime.checkpoints import Checkpoints, digest_of
from twostage._runtime.messages import log
from twostage.auditing.shortcuts import with_shortcuts
from twostage.backbones.backbone import Backbone
from twostage.backbones.faults import Settings
from twostage.backbones.runtime import gpu
from twostage.data.records import Dataset
from twostage.embedding.images import file_hashes
from twostage.errors import TwostageError
from twostage.evaluation.classes import check_names
from twostage.evaluation.cohorts import Cohort, labelled, trainable
from twostage.evaluation.comparison import Evaluated, compare
from twostage.evaluation.splits import SplitProtocol, column_of
from twostage.experiment.header import design_record
from twostage.experiment.preparation import ClassOptions, Design, design_of
from twostage.finetuning.device import check_device, default_batch, describe_device, first_settings, with_fallbacks
from twostage.finetuning.entries import SPLIT, Runs, frozen_entry, run_entry
from twostage.finetuning.loop import small_epochs
from twostage.finetuning.pixels import PixelFile, decode_once
from twostage.finetuning.recipes import BackboneRecipe, describe, epochs_on_this_cpu
from twostage.finetuning.resuming import open_checkpoints
from twostage.formats.results import Results
from twostage.formats.schema import FROZEN, ResultsRecord
from twostage.sampling.techniques import Technique
from twostage.version import VERSION

_TRAINING_SHARE = 0.8
_REFIT = (
    " The balanced run drew each class in proportion to the square root of its count. Its softmax layer was then "
    "replaced by a dense head, fitted with a logit-adjusted loss on the training images' fine-tuned features."
)
_BASELINE = " The frozen entry is a dense head with a logit-adjusted loss, on the features before fine-tuning."


@dataclass(frozen=True)
class Images:
    """A set of images, and what the user called it."""

    dataset: Dataset
    source: str


@dataclass(frozen=True, kw_only=True)
class Request:
    """What one command is to train."""

    images: Images
    test: Images | None
    classes: ClassOptions
    backbone: Backbone
    runs: Sequence[Technique]
    recipe: BackboneRecipe
    protocol: SplitProtocol
    gamma: float
    leaky: bool


def _single_fit(design: Design) -> Design:
    """Reduce a design to one fit. Where it has folds or a refit for the test rows, the first fold scores both."""
    plan = design.plan
    first, last = plan.folds[0], plan.folds[-1]
    start = "the first fold of " if sum("validation" in fold.scored for fold in plan.folds) > 1 else ""
    description = start + plan.description.replace(" by a refit", " by the same fit")
    scored = {**last.scored, **first.scored, "training": first.training}
    return replace(design, plan=plan._replace(folds=[first._replace(scored=scored)], description=description))


def _decoded(request: Request, hashes: list[Strings], folder: Path) -> tuple[Design, PixelFile, PixelFile | None]:
    """Decode the images, and split them as a sweep would."""
    size, classes, test = request.backbone.preprocessing.size, request.classes, request.test
    dataset, fingerprints, pixels = decode_once(request.images.dataset, hashes[0], size, folder)
    held = decode_once(test.dataset, hashes[1], size, folder, ".test-pixels-") if test else None
    cohort = trainable(
        Cohort.of(dataset, fingerprints), request.images.source, classes.merge, classes.drop, [held[1]] if held else []
    )
    unseen = np.zeros(len(dataset), bool)
    design = design_of(cohort, unseen, classes, request.protocol, 1, len(dataset.left_out), comparing=True)
    test_pixels = None
    if test and held:
        tested = labelled(Cohort.of(*held[:2]), classes.merge, classes.drop)
        design, test_pixels = design.tested_on(tested, test.source), held[2].take(tested.rows)
    return _single_fit(design), pixels.take(design.plan.cohort.rows), test_pixels


def _settled(request: Request) -> Request:
    """Return the request with the split, batch and length that the data and the machine give."""
    dataset, recipe = request.images.dataset, request.recipe
    protocol = request.protocol.following(dataset)
    if protocol.column is None:
        protocol = replace(protocol, split=protocol.split or SPLIT)
    if recipe.suits_machine and not gpu():
        epochs = epochs_on_this_cpu(recipe, request.backbone, int(_TRAINING_SHARE * dataset.counts.sum()))
        if epochs < recipe.epochs:
            log.info(f"Training for {epochs} epochs, to suit this CPU. More --epochs may score higher.")
        recipe = replace(recipe, epochs=epochs)
    return replace(request, protocol=protocol, recipe=replace(recipe, batch_size=recipe.batch_size or default_batch()))


def _digest(request: Request, datasets: list[Dataset], hashes: list[Strings], may_lower_batch: bool) -> str:
    """Return what stands for everything on which the trained weights depend."""
    column = request.protocol.column
    given_split = column_of(datasets[0], column, "--split-column") if column else None
    rows = [part for one in datasets for part in (one.labels, one.classes, one.patients, one.lesions, one.links)]
    settings = request.backbone, request.recipe, request.gamma, request.protocol, request.classes
    return digest_of(VERSION, *settings, bool(gpu()), may_lower_batch, *hashes, *rows, given_split)


def compare_runs(request: Request, folder: Path, *, overwrite: bool) -> Results:
    """Split the images, then train and score each run on that one split. Hold the folder's lock first."""
    datasets = [images.dataset for images in (request.images, request.test) if images]
    check_names(datasets, request.classes.merge, request.classes.drop)
    check_device()
    may_lower_batch, request = bool(gpu()) and not request.recipe.batch_size, _settled(request)
    hashes = [file_hashes(dataset.paths) for dataset in datasets]
    digest = _digest(request, datasets, hashes, may_lower_batch)
    checkpoints = open_checkpoints(folder, digest, [FROZEN, *(run.name for run in request.runs)], overwrite=overwrite)
    design, pixels, test_pixels = _decoded(request, hashes, folder)
    backbone, images = request.backbone, len(design.plan.folds[0].training)
    recipe = replace(request.recipe, batch_size=min(request.recipe.batch_size, images))

    def train_all(settings: Settings, work: Checkpoints) -> list[Evaluated]:
        runs = Runs(
            design=design,
            pixels=pixels,
            test_pixels=test_pixels,
            backbone=backbone,
            recipe=replace(recipe, batch_size=settings.batch),
            source=request.images.source,
            digest=digest,
            settings=settings,
            checkpoints=work,
        )
        entries = [run_entry(runs, run, request.leaky) for run in request.runs]
        if not any(entry.parts for entry in entries):
            why = "; ".join(f"{entry.record['name']}: {entry.record['note']}" for entry in entries)
            raise TwostageError(f"no run could be trained. {why}.")
        return [*entries, frozen_entry(runs)]

    first = first_settings(recipe, backbone)
    entries, settings = with_fallbacks(train_all, first, checkpoints, may_lower_batch=may_lower_batch)
    recipe = replace(recipe, batch_size=settings.batch)
    record = design_record(design, "balanced_accuracy")
    record["recipe"], record["device"] = asdict(recipe) | {"gamma": request.gamma}, describe_device(settings)
    record["training"] = describe(recipe, backbone, small_epochs(recipe, images))
    if recipe.fitted_head and any(run.random_views for run in request.runs):
        record["training"] += _REFIT
    record["training"] += _BASELINE
    record["leaky_split"] = (request.protocol.split or SPLIT) if request.leaky else None
    header: ResultsRecord = {
        "stage": "finetune",
        "source": request.images.source,
        "training_digest": digest,
        "embedder": backbone.embedder(1).attribute(),
        "protocol": record,
    }
    if request.test:
        header["test_cache"] = request.test.source
    results = compare(
        entries,
        design.plan.cohort,
        design.tested,
        header=header,
        positive=design.positive,
        baselines=[FROZEN, "original"],
        unbalanced="original",
    )
    return with_shortcuts(results, design.plan, design.positive)
