"""One function for each command, with the same options and the same defaults.

Each imports its stage only when called, so that a quick command starts quickly. `@command` has converted the
arguments by the time that a body runs: paths are `Path`s, and one name or several is a list.
The examples follow `twostage.demo()`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twostage._runtime.arguments import command, command_line, python_call
from twostage._runtime.files import StrPath, locked
from twostage._runtime.machine import threads_for
from twostage._runtime.messages import log
from twostage._runtime.outputs import protect_inputs, require_replaceable
from twostage.errors import ArgumentError, blaming
from twostage.formats import cache as caches
from twostage.formats import hdf5
from twostage.formats import model as models
from twostage.formats import results as stored
from twostage.formats.cache import Cache
from twostage.formats.model import Model
from twostage.formats.results import Results

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from twostage.auditing.findings import Audit
    from twostage.inference.predict import Predicted

Paths = StrPath | Iterable[StrPath]
Names = str | Iterable[str]
_DEFAULT_BACKBONE = "mobilenetv2"


def _listed(converted: Any) -> list[Any]:
    """Return an argument that `@command` has made a list, under the type that it now has."""
    return list(converted)


def _name_of(path: Path) -> str:
    """Return what a default output is called: the input's name, or its parent's where it is just `images`."""
    path = path.resolve()
    return path.parent.name if path.name.lower() == "images" and path.parent.name else path.stem or "images"


def _cache(path: StrPath | None, parameter: str = "cache") -> Cache:
    with blaming(parameter):
        return caches.read_cache(Path(path or caches.only_cache()))


def _model(path: StrPath) -> Model:
    with blaming("model"):
        return models.read_model(Path(path), with_training_images=False)


def _folder(output: StrPath) -> Path:
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise ArgumentError(f"the output {folder} is a file. Name a folder with -o.", "output")
    return folder


def _report_folder(output: StrPath | None, name: str, inputs: Iterable[StrPath | None]) -> Path:
    folder = _folder(output or stored.FOLDER / name)
    for file in (*stored.FILES, "table.csv"):
        protect_inputs(folder / file, inputs)
    return folder


def _publish(results: Results, folder: Path, call: str, *, overwrite: bool) -> Results:
    from twostage.report import write_report

    results.data["command"], results.folder = call, folder
    results.data["synthetic"] = all(name.startswith("synthetic_") for name in results.images["validation"].ids)
    write_report(results, folder, overwrite=overwrite)
    return results


@command()
def embed(
    images: Paths,
    *,
    labels: StrPath | None = None,
    metadata: StrPath | None = None,
    backbone: StrPath = _DEFAULT_BACKBONE,
    views: int = 1,
    output: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    engine: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Cache:
    """Run a frozen backbone over images, and cache the features. A rerun embeds only new and changed files.

    Parameters
    ----------
    images : path, paths or Cache
        Image files, and folders that hold them. Or one cache, which is given other `labels` and needs no image files.
    labels : path, optional
        A CSV, TSV or xlsx table of labels. Without it, folder names are the classes.
    metadata : path, optional
        A second table, with lesion and patient ids, age and so on.
    backbone : str, path or Model
        A preset such as "resnet50", or a model whose backbone to use.
    views : {1, 8}
        With 8, every flip and quarter turn is embedded.
    output : path, optional
        The cache. By default it is cache/NAME.h5, after the first of `images`, or the cache that was given.
    id_column, label_column : str, optional
        The columns of image ids and of labels, where they are not found by their names.
    group_column : str, optional
        Further id columns whose values must not cross a split, as "A,B". "no:C" says that column C is no id.
    engine : {"auto", "litert", "compiled"}
        By default, LiteRT on a CPU and the compiled network on a GPU.
    scheduler : str, optional
        The address of a Dask cluster to run on.
    overwrite : bool
        Replace the output even if its features, most of its images, its labels or its groups are lost.

    Returns
    -------
    Cache

    Examples
    --------
    >>> folder = "cache/demo-images"
    >>> cache = twostage.embed(f"{folder}/images", labels=f"{folder}/labels.csv", output="cache/demo.h5")
    >>> cache.features.shape
    (960, 1280)
    """
    from twostage.auditing.corrections import given_back
    from twostage.auditing.relabelling import relabel_cache
    from twostage.backbones.presets import embedder_named
    from twostage.data.dataset import load_dataset, relabel
    from twostage.embedding.stage import update_cache

    sources = _listed(images)
    tables: dict[str, Any] = {
        "labels": labels,
        "metadata": metadata,
        "id_column": id_column,
        "label_column": label_column,
        "group_column": group_column,
    }
    if len(sources) == 1 and hdf5.looks_like(sources[0]) and not sources[0].is_dir():
        if not labels:
            raise ArgumentError(f"{sources[0]} is not an image. To give a cache other labels, add --labels.", "images")
        if (str(backbone), views) != (_DEFAULT_BACKBONE, 1):
            raise ArgumentError("a cache keeps its --backbone and --views. To change them, name its images.", "images")
        path = Path(output or sources[0])
        protect_inputs(path, [labels, metadata])
        return relabel_cache(
            sources[0], path, lambda rows: given_back(relabel(rows, **tables), sources[0]), overwrite=overwrite
        )
    embedder = embedder_named(backbone, views)
    path = Path(output or caches.FOLDER / f"{_name_of(sources[0])}.h5")
    dataset = given_back(load_dataset(sources, **tables), path)
    protect_inputs(path, [labels, metadata, backbone, *(dataset.paths if overwrite else ())])
    if len(dataset.classes) == 1:
        log.warning(
            f"Every labelled image is {dataset.classes[0]}. That can be predicted or tested, but not trained on."
        )
    from_table = bool(labels or label_column)
    return update_cache(
        dataset, embedder, path, from_table=from_table, engine=engine, scheduler=scheduler, overwrite=overwrite
    )


@command(arrays=("file", "labels"))
def import_features(
    file: StrPath | ArrayLike | Mapping[str, ArrayLike],
    *,
    labels: StrPath | ArrayLike | None = None,
    ids: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    metadata: StrPath | None = None,
    name: str = "unnamed",
    output: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    overwrite: bool = False,
) -> Cache:
    """Make a cache of features from any other model.

    Parameters
    ----------
    file : path, array of shape (images, width), or dict
        A table, the features themselves, or an .npz archive or a dict with the keys features, ids, labels and groups.
    labels : path or array, optional
        A table of labels, or a label for each row.
    ids, groups : array, optional
        A name for each row, and a value that rows share if they must stay on one side of a split.
    metadata : path, optional
        A second table, with lesion and patient ids, age and so on.
    name : str
        The model that made the features. Caches of different names are never mixed.
    output : path, optional
        The cache. By default it is in cache/, and is called after the file, or after `name` for an array.
    id_column, label_column, group_column, overwrite
        As for `embed`.

    Returns
    -------
    Cache

    Examples
    --------
    >>> features = np.random.default_rng(0).normal(size=(100, 16))
    >>> twostage.import_features(features, labels=np.arange(100) % 2, name="noise")
    Cache('cache/noise.h5': 100 images, imported features (noise, width 16))
    """
    from twostage.auditing.corrections import given_back
    from twostage.data.dataset import relabel
    from twostage.data.features import read_features
    from twostage.embedding.stage import import_cache

    source, table = file if isinstance(file, Path) else None, labels if isinstance(labels, Path) else None
    path = Path(output or caches.FOLDER / f"{source.stem if source else name.replace('/', '-')}.h5")
    protect_inputs(path, [source, table, metadata])
    arrays = {"labels": None if table else labels, "ids": ids, "groups": groups}
    with blaming("file"):
        features, dataset = read_features(
            source or (file if isinstance(file, Mapping) else {"features": file}),
            **{key: values for key, values in arrays.items() if values is not None},
        )
    dataset = relabel(
        dataset,
        labels=table,
        metadata=metadata,
        id_column=id_column,
        label_column=label_column,
        group_column=group_column,
    )
    return import_cache(given_back(dataset, path), features, name, path, overwrite=overwrite)


@command()
def info(file: StrPath | None = None) -> dict[str, Any]:
    """Describe a cache, or return a model's card.

    Parameters
    ----------
    file : path, Cache or Model, optional
        By default, the only cache in cache/.

    Returns
    -------
    dict
        What `twostage info --json` prints. Its `kind` is "cache" or "model".

    Examples
    --------
    >>> twostage.info("cache/demo.h5")["classes"]
    {'even': 800, 'ragged': 110, 'veiled': 50}
    """
    with blaming("file"):
        path = Path(file or caches.only_cache())
        if hdf5.kind_of(path) == "cache":
            return caches.describe_cache(path)
        return models.describe_model(models.read_model(path, with_training_images=False))


@command()
def audit(
    cache: StrPath | None = None,
    *,
    test: StrPath | None = None,
    output: StrPath | None = None,
    overwrite: bool = False,
) -> Audit:
    """Find copies, look-alikes, contradictory labels, thin classes, doubtful labels and shortcuts in a cache.

    Parameters
    ----------
    cache : path or Cache, optional
        By default, the only one in cache/.
    test : path or Cache, optional
        A second cache, checked for pictures, lesions and patients that it shares with the first.
    output : path, optional
        A folder for audit.html, which shows the findings as pictures, and for corrections.csv, a label table to edit
        and give back to `embed`. By default nothing is written.
    overwrite : bool
        Replace those two files even if they were edited, or twostage did not write them.

    Returns
    -------
    dict
        What `twostage audit --json` prints: `summary`, `copies`, `lookalikes`, `contradictions`, `overlap`,
        `thin_classes`, `doubted`, `shortcuts` and, with `output`, `review`.

    Examples
    --------
    >>> twostage.audit("cache/demo.h5")["contradictions"]
    []
    >>> twostage.audit("cache/demo.h5", output="review")["review"]["command"]
    'twostage embed cache/demo.h5 --labels review/corrections.csv'
    """
    from twostage.auditing.findings import findings
    from twostage.auditing.summary import summed_up
    from twostage.evaluation.cohorts import Cohort
    from twostage.experiment.audit_fits import fitted_findings

    source, tested = _cache(cache), _cache(test, "test") if test else None
    if output:
        from twostage.report.audit_folder import require_audit_folder, write_audit

        require_audit_folder(_folder(output), [source, test], overwrite=overwrite)
    fitted = fitted_findings(source, threads_for(None))
    fingerprints = tested.fingerprints if tested else None
    found = summed_up(findings(Cohort.of_cache(source), fingerprints, cache=str(source.path), **fitted))
    return write_audit(found, source, tested, Path(output), overwrite=overwrite) if output else found


@command()
def balance_all(
    cache: StrPath | None = None,
    *,
    test: StrPath | None = None,
    techniques: Any = "all",
    heads: Names = "mlp",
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
    merge: Mapping[str, Any] | None = None,
    drop_class: Names = (),
    by: Names = (),
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    hidden: int | None = None,
    leaky: bool = False,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Results:
    """Compare balancing techniques on a cache, and write the report.

    Parameters
    ----------
    cache : path or Cache, optional
        By default, the only one in cache/.
    test : path or Cache, optional
        A test set. Rows of `cache` that share a picture, lesion or patient with it are left out, here and by `train`.
    techniques : str, sampler, list or dict
        "all", "paper", SPECs such as "smote:k=5", objects with `fit_resample`, or a dict from names to any of those.
    heads : str or list of str
        The heads to train under each technique.
    recipe : {"tuned", "paper"}
        Our training settings, or the study's.
    output : path, optional
        The report's folder. By default it is reports/NAME, after the cache.
    folds : int, optional
        The folds of grouped, stratified cross-validation. By default there are 5, unless the data has its own split.
    split : str, optional
        One grouped, stratified split in place of folds, such as "80/20" or "80/10/10".
    split_column : str, optional
        A metadata column that gives the split or the folds.
    repeats : int
        How many times to repeat the split with new seeds.
    seed : int
        Seeds the split, the samplers and the weights.
    jobs : int, optional
        How many fits run at once. By default, one on each core. It changes no number.
    rank_by : str
        The metric that ranks, such as "auc".
    positive : str, optional
        The positive one of two classes. By default, the rarer.
    merge : dict, optional
        From a new class to the classes that it merges.
    drop_class : str or list of str
        Classes to leave out.
    by : str or list of str
        Metadata columns whose values are also scored apart.
    epochs, lr, batch_size, hidden : number, optional
        Changes to the recipe.
    leaky : bool
        Also show what balancing before an ungrouped split would report.
    scheduler : str, optional
        The address of a Dask cluster to run on.
    overwrite : bool
        Replace the report of another cache, or files that twostage did not write.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = twostage.balance_all("cache/demo.h5", techniques=["none", "smote:k=5"], output="reports/pair")
    >>> results.best
    'smote:k=5'
    """
    given = dict(locals())
    from twostage.evaluation.classes import check_names
    from twostage.evaluation.splits import SplitProtocol
    from twostage.experiment.candidates import candidates_of
    from twostage.experiment.preparation import ClassOptions, prepare
    from twostage.experiment.sweep import require_sweep_of, sweep
    from twostage.heads.recipes import recipe_named
    from twostage.heads.table import heads_named
    from twostage.report import require_own_folder
    from twostage.sampling.specs import is_spec, techniques_from

    with blaming("techniques"):
        chosen = techniques_from(techniques)
    settings = recipe_named(recipe, epochs=epochs, lr=lr, batch_size=batch_size, hidden=hidden)
    protocol, threads = SplitProtocol(folds, split, split_column, repeats, seed), threads_for(jobs)
    source, tested = _cache(cache), _cache(test, "test") if test else None
    candidates = candidates_of(chosen, heads_named(_listed(heads)), settings, str(source.path))
    folder = _report_folder(output, source.path.stem, [source, test])
    classes = ClassOptions(merge or {}, _listed(drop_class), positive)
    check_names([one.dataset for one in (source, tested) if one], classes.merge, classes.drop)
    experiment = prepare(source, classes, protocol.following(source.dataset), threads, test=tested)
    if all(name == technique.name and is_spec(technique) for name, technique in chosen.items()):
        specs = techniques if isinstance(techniques, str) else list(chosen)
        call = command_line(balance_all, [source.path], given | {"techniques": specs})
    else:
        call = python_call(balance_all, source.path, given)
    with locked(folder / stored.RESULTS):
        require_own_folder(folder, partial(require_sweep_of, source), overwrite=overwrite)
        results = sweep(
            experiment, candidates, folder, rank_by=rank_by, by=_listed(by), leaky=leaky, scheduler=scheduler
        )
        return _publish(results, folder, call, overwrite=overwrite)


@command()
def read_results(source: StrPath) -> Results:
    """Open the results that `balance_all` or `finetune` stored.

    Parameters
    ----------
    source : path
        A report's folder, or its results.json.

    Returns
    -------
    Results

    Examples
    --------
    >>> twostage.read_results("reports/demo").data["classes"]
    ['even', 'ragged', 'veiled']
    """
    with blaming("source"):
        return stored.read_results(source)


@command()
def redraw(report: StrPath, *, output: StrPath | None = None, overwrite: bool = False) -> Results:
    """Draw a stored report again from its results and predictions. Nothing is trained, and no cache is needed.

    Parameters
    ----------
    report : path or Results
        A folder that `balance_all` or `finetune` wrote.
    output : path, optional
        The folder to write. By default, the same one.
    overwrite : bool
        Replace other results, or files that twostage did not write.

    Returns
    -------
    Results

    Examples
    --------
    >>> twostage.redraw("reports/demo", output="paper/report").folder.as_posix()
    'paper/report'
    """
    from twostage.report import redraw_report

    with blaming("report"):
        results = stored.read_results(report)
    return redraw_report(results, _report_folder(output or results, "", []), overwrite=overwrite)


@command()
def train(
    cache: StrPath | None = None,
    *,
    technique: Any = None,
    head: str | None = None,
    from_report: StrPath | None = None,
    test: StrPath | None = None,
    split_column: str | None = None,
    all_rows: bool = False,
    sensitivity: Mapping[str, float] | None = None,
    recipe: str | None = None,
    output: StrPath | None = None,
    folds: int = 5,
    seed: int = 0,
    jobs: int | None = None,
    positive: str | None = None,
    merge: Mapping[str, Any] | None = None,
    drop_class: Names = (),
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    hidden: int | None = None,
    overwrite: bool = False,
) -> Model:
    """Train one technique on all of a cache but its test images, and save the model.

    Images that any sweep of the cache held out as its test set stay out of training.

    Parameters
    ----------
    cache : path or Cache, optional
        By default, the only one in cache/.
    technique : str or sampler, optional
        A SPEC, or an object with `fit_resample`. By default, the winner of the cache's newest sweep in reports/.
    head : str, optional
        By default the winner's, or "mlp".
    from_report : path or Results, optional
        The sweep whose winner, recipe and classes to use. With `technique`, that is trained in place of the winner.
    test : path or Cache, optional
        A further test set to stay clear of.
    split_column : str, optional
        A metadata column whose `test` rows to stay clear of.
    all_rows : bool
        Train on the test images too.
    sensitivity : dict, optional
        From a class to the rate at which the decision rule should recall it.
    recipe : {"tuned", "paper"}, optional
        By default the sweep's, or "tuned".
    output : path, optional
        The model. By default it is models/NAME.model, after the cache.
    folds : int
        The folds on which the decision rule, the calibration and the metrics are fitted.
    merge, drop_class
        As for `balance_all`. A merge replaces the sweep's merges, and drops add to its drops.
    seed, jobs, positive, epochs, lr, batch_size, hidden
        As for `balance_all`.
    overwrite : bool
        Replace the model of another cache, or any other file.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", from_report="reports/demo", sensitivity={"veiled": 0.9})
    >>> model.path.as_posix()
    'models/demo.model'
    """
    from twostage.evaluation.splits import SplitProtocol
    from twostage.experiment.final_model import require_model_of, train_model
    from twostage.experiment.holding_out import held_out_from
    from twostage.experiment.preparation import ClassOptions, prepare
    from twostage.experiment.selection import select, sweeps_of
    from twostage.heads.recipes import recipe_named
    from twostage.heads.table import heads_named

    protocol, threads, source = SplitProtocol(folds, seed=seed), threads_for(jobs), _cache(cache)
    path = Path(output or models.FOLDER / f"{source.path.stem}.model")
    protect_inputs(path, [source, test])
    guard = partial(require_replaceable, path, partial(require_model_of, source), overwrite=overwrite)
    guard()
    sweeps = sweeps_of(source, Path(from_report) if from_report else None)
    followed = sweeps[0] if sweeps and (from_report or technique is None) else None
    candidate, classes = select(source, followed, technique, ClassOptions(merge or {}, _listed(drop_class), positive))
    settings = recipe_named(recipe) if recipe else candidate.recipe
    candidate = replace(
        candidate,
        recipe=settings.changed(epochs=epochs, lr=lr, batch_size=batch_size, hidden=hidden),
        head=heads_named([head], "head")[0] if head else candidate.head,
    )
    held_out = held_out_from(source, sweeps, _cache(test, "test") if test else None, split_column, all_rows=all_rows)
    model = train_model(
        prepare(source, classes, protocol, threads, held_out=held_out), candidate, sensitivity or {}, path
    )
    with locked(path):
        guard()  # Again, since another process may have written the file meanwhile.
        models.write_model(model, path)
    return model


@command()
def predict(
    model: StrPath,
    inputs: Paths,
    *,
    labels: StrPath | None = None,
    output: StrPath | None = None,
    format: str = "table",
    id_column: str | None = None,
    label_column: str | None = None,
    engine: str = "auto",
    overwrite: bool = False,
) -> Predicted:
    """Apply a model to images or to a cache, and score it where there are labels.

    Parameters
    ----------
    model : path or Model
    inputs : path, paths or Cache
        Image files and folders, or one cache.
    labels : path, optional
        A table of labels. Without it, class folders or the cache's own labels are used.
    output : path, optional
        A CSV file to write.
    format : {"table", "isic"}
        The layout of that file: calibrated probabilities, or the ISIC challenge's decision scores.
    id_column, label_column, engine
        As for `embed`.
    overwrite : bool
        Replace an output that holds something other than predictions.

    Returns
    -------
    Predicted

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", technique="focal", output="models/focal.model")
    >>> twostage.predict(model, "cache/demo-images/images/synthetic_0000.jpg").probabilities.shape
    (1, 3)
    """
    from twostage.inference import predict as inference

    if format not in inference.FORMATS:
        raise ArgumentError(f'--format cannot be "{format}". Choose {" or ".join(inference.FORMATS)}.')
    loaded, sources = _model(model), _listed(inputs)
    if output:
        protect_inputs(Path(output), [model, labels, *sources])
        require_replaceable(Path(output), inference.require_predictions, overwrite=overwrite)
    predicted = inference.predict(
        loaded, sources, engine, labels=labels, id_column=id_column, label_column=label_column
    )
    if output:
        predicted.write(Path(output), format)
    return predicted


@command()
def export(model: StrPath, output: StrPath, *, overwrite: bool = False) -> Path:
    """Write a model as one file from RGB pixels to scores, which runs without twostage.

    Parameters
    ----------
    model : path or Model
    output : path
        A file that ends in .keras or .tflite.
    overwrite : bool
        Replace a network that twostage did not export.

    Returns
    -------
    Path
        The output.

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", technique="focal", output="models/focal.model")
    >>> twostage.export(model, "focal.keras").name
    'focal.keras'
    """
    from twostage.inference.export import export_model

    protect_inputs(Path(output), [model])
    export_model(_model(model), Path(output), overwrite=overwrite)
    return Path(output)


@command()
def finetune(
    images: Paths,
    *,
    labels: StrPath | None = None,
    metadata: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    backbone: str = "resnet50",
    run: Names = "balanced",
    recipe: str = "tuned",
    split: str | None = None,
    split_column: str | None = None,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    gamma: float = 2.0,
    seed: int = 0,
    leaky: bool = False,
    output: StrPath | None = None,
    overwrite: bool = False,
) -> Results:
    """Train the whole backbone, and write each run's model and the report. The same call resumes a stopped one.

    Parameters
    ----------
    images, labels, metadata, id_column, label_column, group_column
        As for `embed`.
    backbone : str
        A preset, such as "resnet50" or "mobilenetv2".
    run : str or list of str
        Any of "original", "augmented", "focal", "augmented-focal" and "balanced", or "all".
    recipe : {"tuned", "paper"}
        Our training settings, or the study's.
    split : str, optional
        A grouped, stratified split. By default it is "80/20", unless the data has its own.
    split_column : str, optional
        A metadata column that gives the split.
    epochs, lr, batch_size : number, optional
        Changes to the recipe.
    gamma : float
        The focal loss's exponent.
    seed : int
        Seeds the split, the augmentation and the weights.
    leaky : bool
        Also train each run on views that were added before an ungrouped split.
    output : path, optional
        The report's folder. By default it is reports/NAME-finetune.
    overwrite : bool
        Replace the work of other images or settings, or files that twostage did not write.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = twostage.finetune("images", labels="truth.csv", backbone="mobilenetv2")  # doctest: +SKIP
    >>> twostage.predict(results.folder / "balanced.model", "new-images")  # doctest: +SKIP
    """
    given = dict(locals())
    from twostage.auditing.corrections import given_back
    from twostage.backbones.presets import backbone_of, embedder_named
    from twostage.data.dataset import load_dataset
    from twostage.evaluation.splits import SplitProtocol
    from twostage.finetuning.recipes import BACKBONE_RECIPES
    from twostage.finetuning.runs import runs_named
    from twostage.heads.recipes import recipe_named

    sources, network, runs = _listed(images), backbone_of(embedder_named(backbone, 1)), runs_named(_listed(run), gamma)
    if network.weights.tuned:
        raise ArgumentError("--backbone names a model that is fine-tuned already. Start from resnet50 or mobilenetv2.")
    settings = recipe_named(recipe, BACKBONE_RECIPES, epochs=epochs, lr=lr, batch_size=batch_size)
    protocol = SplitProtocol(split=split, column=split_column, seed=seed)
    folder = _report_folder(output, f"{_name_of(sources[0])}-finetune", [labels, metadata])
    dataset = load_dataset(
        sources,
        labels=labels,
        metadata=metadata,
        id_column=id_column,
        label_column=label_column,
        group_column=group_column,
    )
    # This loads Keras, which is slow, so it comes after the checks above.
    from twostage.finetuning.stage import compare_runs

    with locked(folder / stored.RESULTS):
        results = compare_runs(
            given_back(dataset),
            network,
            runs,
            settings,
            protocol,
            folder,
            gamma=gamma,
            leaky=leaky,
            source=str(sources[0]),
            overwrite=overwrite,
        )
        return _publish(results, folder, command_line(finetune, sources, given), overwrite=overwrite)


@command()
def fetch(name: str, *, output: StrPath | None = None) -> list[str]:
    """Download a public dataset from its publisher, and unpack it.

    Parameters
    ----------
    name : {"isic2016", "isic2019", "ham10000"}
    output : path, optional
        The folder to fill. By default it is data/NAME. Finished files in it are kept.

    Returns
    -------
    list of str
        The `twostage embed` commands to run next.

    Examples
    --------
    >>> train_command, test_command = twostage.fetch("isic2016")  # doctest: +SKIP
    """
    from twostage.data.downloads import download

    return download(name.lower(), Path(output or Path("data", name.lower())))


@command()
def demo(*, output: StrPath | None = None) -> Results:
    """Draw a synthetic, imbalanced set of lesion-like images, embed them and compare every technique.

    Parameters
    ----------
    output : path, optional
        The folder under which cache/demo.h5 and reports/demo are written. By default, the working directory.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = twostage.demo()
    >>> results.best in results.data["beats"]["none"]
    True
    """
    from twostage.data.synthetic import draw_lesions

    root = Path(output or ".")
    images, labels = draw_lesions(root / caches.FOLDER / "demo-images", seed=0)
    cache = embed(images, labels=labels, output=root / caches.FOLDER / "demo.h5")
    return balance_all(cache, output=root / stored.FOLDER / "demo")
