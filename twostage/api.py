"""One function per command, with the same options. Each imports its stage when called, so none pays for another's."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twostage._runtime.files import StrPath, locked, protect_inputs
from twostage._runtime.messages import log
from twostage.errors import TwostageError
from twostage.formats import cache as caches
from twostage.formats import hdf5
from twostage.formats import model as models

if TYPE_CHECKING:
    from twostage.evaluation.classes import Merges
    from twostage.formats.results import Results
    from twostage.inference.predict import Predicted

Sources = StrPath | Sequence[StrPath]


def _paths(sources: Sources) -> list[Path]:
    return [Path(source) for source in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _name_of(path: Path) -> str:
    """Return what a default output is called: the input's name, or its parent's where it is just `images`."""
    path = path.resolve()
    return path.parent.name if path.name.lower() == "images" and path.parent.name else path.stem or "images"


def _threads(jobs: int | None) -> int:
    from twostage._runtime.machine import cores

    if jobs is not None and jobs < 1 and jobs != -1:
        raise TwostageError(f"--jobs must be at least 1, or -1 for every core, not {jobs}.")
    return cores() if jobs in (None, -1) else int(jobs or 1)


def _command(function: Any, arguments: Sequence[Path], given: Mapping[str, Any]) -> str:
    """Return the command line that repeats a call, with the options that differ from their defaults."""
    words = ["twostage", function.__name__.replace("_", "-"), *map(str, arguments)]
    for name, default in function.__kwdefaults__.items():
        value = given[name]
        if value == default or value in (None, [], {}):
            continue
        if isinstance(value, Mapping):
            value = [f"{key}={','.join(_names(members))}" for key, members in value.items()]
        for item in value if isinstance(value, list | tuple) else [value]:
            text = os.fspath(item) if isinstance(item, os.PathLike) else str(item)
            words += [f"--{name.replace('_', '-')}", *([] if item is True else [text])]
    return shlex.join(words)


def _publish(results: Results, folder: Path, command: str) -> Results:
    from twostage.formats.results import write_results
    from twostage.report import write_report

    results.data["command"], results.folder = command, folder
    results.data["synthetic"] = all(name.startswith("synthetic_") for name in results.datasets["validation"].ids)
    write_results(results, folder)
    write_report(results, folder)
    return results


def _report_folder(output: StrPath | None, name: str, inputs: Sequence[StrPath | None]) -> Path:
    from twostage.formats.results import FOLDER

    folder = Path(output or FOLDER / name)
    if folder.exists() and not folder.is_dir():
        raise TwostageError(f"the output {folder} is a file. Name a folder with -o.")
    for name in ("results.json", "predictions.csv", "table.csv"):
        protect_inputs(folder / name, inputs)
    return folder


def embed(
    images: Sources,
    *,
    labels: StrPath | None = None,
    metadata: StrPath | None = None,
    backbone: StrPath = "mobilenetv2",
    views: int = 1,
    output: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    engine: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
) -> caches.Cache:
    """Run a frozen backbone over the images that the cache does not hold yet, and return the cache."""
    from twostage.backbones.backbone import embedder_named
    from twostage.data.dataset import load_dataset
    from twostage.embedding.stage import update_cache

    sources, embedder = _paths(images), embedder_named(backbone, views)
    columns = {"id_column": id_column, "label_column": label_column, "group_column": group_column}
    dataset = load_dataset(sources, labels=labels, metadata=metadata, **columns)
    path = Path(output or caches.FOLDER / f"{_name_of(sources[0])}.h5")
    protect_inputs(path, [labels, metadata, backbone, *(dataset.paths if overwrite else ())])
    if len(dataset.classes) == 1:
        log.warning(
            f"Every labelled image is {dataset.classes[0]}. That can be predicted or tested, but not trained on."
        )
    return update_cache(dataset, embedder, path, engine=engine, scheduler=scheduler, overwrite=overwrite)


def import_features(
    file: StrPath,
    *,
    labels: StrPath | None = None,
    metadata: StrPath | None = None,
    name: str = "unnamed",
    output: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    overwrite: bool = False,
) -> caches.Cache:
    """Make a cache of features from any other model. `name` keeps them from being mixed with another model's."""
    from twostage.data.dataset import relabel
    from twostage.data.features import read_features
    from twostage.embedding.stage import import_cache

    path = Path(output or caches.FOLDER / f"{Path(file).stem}.h5")
    protect_inputs(path, [file, labels, metadata])
    features, dataset = read_features(file)
    columns = {"id_column": id_column, "label_column": label_column, "group_column": group_column}
    return import_cache(
        relabel(dataset, labels=labels, metadata=metadata, **columns), features, name, path, overwrite=overwrite
    )


def info(file: StrPath | None = None) -> dict[str, Any]:
    """Return a summary of a cache, or a model's card."""
    path = Path(file or caches.only_cache())
    return caches.describe_cache(path) if hdf5.kind_of(path) == "cache" else models.describe_model(path)


def audit(cache: StrPath | None = None, *, test: StrPath | None = None) -> dict[str, Any]:
    """Return the copies, contradictions, overlap, thin classes and doubtful labels of a cache."""
    from twostage.auditing.findings import findings
    from twostage.evaluation.cohorts import Cohort
    from twostage.experiment.audit_fits import label_issues

    source = caches.read_cache(Path(cache or caches.only_cache()))
    found = findings(Cohort.of_cache(source), caches.read_cache(Path(test)).fingerprints if test else None)
    return {"cache": str(source.path), **found, **label_issues(source, _threads(None))}


def balance_all(
    cache: StrPath | None = None,
    *,
    test: StrPath | None = None,
    techniques: Any = "all",
    recipe: str = "tuned",
    output: StrPath | None = None,
    folds: int | None = None,
    split: str | None = None,
    split_column: str | None = None,
    repeats: int = 1,
    seed: int = 0,
    jobs: int | None = None,
    rank_by: str = "balanced_accuracy",
    positive: str | None = None,
    merge: Merges | None = None,
    drop_class: str | Sequence[str] = (),
    by: str | Sequence[str] = (),
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    hidden: int | None = None,
    leaky: bool = False,
    scheduler: str | None = None,
) -> Results:
    """Compare balancing techniques on a cache, write the report, and return the results.

    `techniques` is `all`, `paper`, SPECs, objects with `fit_resample`, or a mapping from names to any of those.
    """
    given = dict(locals())
    from twostage.evaluation.splits import SplitProtocol
    from twostage.experiment.preparation import ClassOptions, prepare
    from twostage.experiment.sweep import sweep
    from twostage.heads.recipes import recipe_named
    from twostage.sampling.specs import techniques_from

    path = Path(cache or caches.only_cache())
    chosen = techniques_from(techniques)
    if not isinstance(techniques, str):
        given["techniques"] = ",".join(technique.name for technique in chosen)
    settings = recipe_named(recipe, epochs=epochs, lr=lr, batch_size=batch_size, hidden=hidden)
    protocol = SplitProtocol(folds, split, split_column, repeats, seed)
    folder = _report_folder(output, path.stem, [path, test])
    classes = ClassOptions(merge or {}, _names(drop_class), positive)
    experiment = prepare(caches.read_cache(path), Path(test) if test else None, classes, protocol, _threads(jobs))
    with locked(folder / "results.json"):
        results = sweep(
            experiment, chosen, settings, folder, rank_by=rank_by, by=_names(by), leaky=leaky, scheduler=scheduler
        )
        return _publish(results, folder, _command(balance_all, [path], given))


def train(
    cache: StrPath | None = None,
    *,
    technique: Any = None,
    from_report: StrPath | None = None,
    sensitivity: Mapping[str, float] | None = None,
    recipe: str | None = None,
    output: StrPath | None = None,
    folds: int = 5,
    seed: int = 0,
    jobs: int | None = None,
    positive: str | None = None,
    merge: Merges | None = None,
    drop_class: str | Sequence[str] = (),
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    hidden: int | None = None,
    overwrite: bool = False,
) -> models.Model:
    """Train one technique on the whole cache, by default the winner of its sweep, and return the saved model."""
    from twostage.evaluation.splits import SplitProtocol
    from twostage.experiment.final_model import train_model
    from twostage.experiment.preparation import ClassOptions, prepare
    from twostage.experiment.selection import choose
    from twostage.heads.recipes import changed

    path = Path(cache or caches.only_cache())
    target = Path(output or models.FOLDER / f"{path.stem}.model")
    protect_inputs(target, [path])
    if not overwrite:
        models.require_replaceable(target)
    source = caches.read_cache(path)
    choice = choose(
        source,
        technique,
        Path(from_report) if from_report else None,
        recipe,
        ClassOptions(merge or {}, _names(drop_class), positive),
    )
    settings = changed(choice.recipe, epochs=epochs, lr=lr, batch_size=batch_size, hidden=hidden)
    experiment = prepare(
        source, None, choice.classes, SplitProtocol(folds, seed=seed), _threads(jobs), apart=choice.apart
    )
    model = replace(train_model(experiment, choice.technique, settings, sensitivity or {}), path=target)
    with locked(target):
        models.write_model(model, target)
    return model


def predict(
    model: StrPath,
    inputs: Sources,
    *,
    labels: StrPath | None = None,
    output: StrPath | None = None,
    format: str = "table",
    id_column: str | None = None,
    label_column: str | None = None,
    engine: str = "auto",
    overwrite: bool = False,
) -> Predicted:
    """Apply a model to images or to a cache, and score it where there are labels."""
    from twostage.backbones.backbone import runnable
    from twostage.data.dataset import load_dataset, relabel
    from twostage.data.records import Fingerprints
    from twostage.embedding.stage import embed_dataset
    from twostage.inference.predict import FORMATS, apply, require_replaceable

    if format not in FORMATS:
        raise TwostageError(f'there is no format "{format}". Choose {" or ".join(FORMATS)}.')
    loaded, sources = models.read_model(Path(model)), _paths(inputs)
    if output:
        protect_inputs(Path(output), [model, labels, *sources])
        if not overwrite:
            require_replaceable(Path(output))
    earlier = None
    if len(sources) == 1 and hdf5.looks_like(sources[0]):
        cache = caches.read_cache(sources[0])
        loaded.embedder.require_same(cache.embedder, loaded.path, cache.path)
        dataset = relabel(cache.dataset, labels=labels, id_column=id_column, label_column=label_column)
        fingerprints, features = (
            Fingerprints.of(dataset, cache.fingerprints.hashes, cache.fingerprints.thumbnails),
            cache.view_features,
        )
        earlier = cache.searched
    else:
        embedder = runnable(loaded.embedder, loaded.path)
        dataset = load_dataset(sources, labels=labels, id_column=id_column, label_column=label_column)
        dataset, fingerprints, features, _ = embed_dataset(dataset, embedder, engine)
    predicted = apply(loaded, dataset, fingerprints, features, earlier, labels_given=bool(labels))
    if output:
        predicted.write(Path(output), format)
    return predicted


def export(model: StrPath, output: StrPath) -> Path:
    """Write one .keras or .tflite file from RGB pixels to scores, which runs without twostage."""
    from twostage.backbones.backbone import runnable
    from twostage.backbones.litert import in_converter

    path = Path(output)
    if path.suffix not in (".keras", ".tflite"):
        raise TwostageError(f"the output {path} must end in .keras or .tflite.")
    protect_inputs(path, [model])
    loaded = models.read_model(Path(model))
    runnable(loaded.embedder, loaded.path)
    with locked(path):
        in_converter("export_model", loaded, path)
    return path


def finetune(
    images: Sources,
    *,
    labels: StrPath | None = None,
    metadata: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    backbone: str = "resnet50",
    run: str = "balanced",
    recipe: str = "tuned",
    split: str | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    gamma: float = 2.0,
    seed: int = 0,
    leaky: bool = False,
    output: StrPath | None = None,
) -> Results:
    """Train the whole backbone, write each run's model and the report, and return the results."""
    given = dict(locals())
    from twostage.backbones.backbone import embedder_named
    from twostage.data.dataset import load_dataset
    from twostage.evaluation.splits import SplitProtocol
    from twostage.finetuning.runs import runs_named
    from twostage.finetuning.schedules import schedule_named

    sources, embedder, runs = _paths(images), embedder_named(backbone, 1), runs_named(run)
    schedule = schedule_named(recipe, epochs=epochs, lr=lr, batch_size=batch_size, gamma=gamma)
    protocol = SplitProtocol(split=split, seed=seed)
    folder = _report_folder(output, f"{_name_of(sources[0])}-finetune", [labels, metadata])
    columns = {"id_column": id_column, "label_column": label_column, "group_column": group_column}
    dataset = load_dataset(sources, labels=labels, metadata=metadata, **columns)
    # This loads Keras, so it waits until the user's mistakes have been found.
    from twostage.finetuning.stage import compare_runs

    with locked(folder / "results.json"):
        results = compare_runs(dataset, embedder, runs, schedule, protocol, folder, leaky=leaky, source=str(sources[0]))
        return _publish(results, folder, _command(finetune, sources, given))


def fetch(name: str, *, output: StrPath | None = None) -> list[str]:
    """Download a public dataset, and return the `embed` commands to run next."""
    from twostage.data.downloads import download

    return download(name, Path(output or Path("data", name)))


def demo(*, output: StrPath | None = None) -> Results:
    """Draw a synthetic, imbalanced set of lesion-like images, embed them and compare every technique."""
    from twostage.data.synthetic import draw_lesions

    root = Path(output or ".")
    images, labels = draw_lesions(root / caches.FOLDER / "demo-images", seed=0)
    cache = embed(images, labels=labels, output=root / caches.FOLDER / "demo.h5")
    return balance_all(cache, output=root / "reports" / "demo")
