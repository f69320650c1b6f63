"""Training, applying and exporting a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twostage._runtime.arguments import command
from twostage._runtime.files import StrPath, locked
from twostage._runtime.machine import threads_for
from twostage._runtime.outputs import protect_inputs, require_replaceable
from twostage.api.common import (
    Names,
    Paths,
    as_list,
    open_cache,
    open_model,
    open_test,
)
from twostage.errors import ArgumentError
from twostage.formats import model as models
from twostage.formats.model import Model

if TYPE_CHECKING:
    from twostage.inference.predict import Predicted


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
        By default, the one that a comparison of several caches recommends, or else the only one in cache/.
    technique : str or sampler, optional
        A SPEC, or an object with `fit_resample`. By default, what the cache's newest sweep in reports/ recommends
        for this cache.
    head : str, optional
        By default the recommended one, or "mlp".
    from_report : path or Results, optional
        The sweep whose recommendation, recipe and classes to use. With `technique`, that is trained instead.
    test : path or Cache, optional
        A further test set to stay clear of.
    split_column : str, optional
        A metadata column whose `test` rows to stay clear of.
    all_rows : bool
        Train on the test images too.
    sensitivity : dict, optional
        From a class to the rate at which the decision rule should recall it. The card gives the interval that the
        class's images support.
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
    from twostage.experiment.holding_out import held_out_from, with_joined_links
    from twostage.experiment.preparation import ClassOptions, prepare
    from twostage.experiment.selection import default_cache, select, sweeps_of
    from twostage.heads.recipes import recipe_named
    from twostage.heads.table import heads_named

    protocol, threads = SplitProtocol(folds, seed=seed), threads_for(jobs)
    report = Path(from_report) if from_report else None
    source = open_cache(cache or default_cache(report, technique))
    path = Path(output or models.FOLDER / f"{source.path.stem}.model")
    protect_inputs(path, [source, test])
    guard = partial(require_replaceable, path, partial(require_model_of, source), overwrite=overwrite)
    guard()
    sweeps = sweeps_of(source, report)
    followed = sweeps[0] if sweeps and (from_report or technique is None) else None
    given = ClassOptions(merge or {}, as_list(drop_class), positive)
    candidate, classes = select(source, followed, technique, heads_named([head], "head")[0] if head else None, given)
    settings = recipe_named(recipe) if recipe else candidate.recipe
    candidate = replace(candidate, recipe=settings.changed(epochs=epochs, lr=lr, batch_size=batch_size, hidden=hidden))
    held_out = held_out_from(source, sweeps, open_test(test, source), split_column, all_rows=all_rows)
    experiment = prepare(with_joined_links(source, sweeps), classes, protocol, threads, held_out=held_out)
    model = train_model(experiment, candidate, sensitivity or {}, path)
    with locked(path):
        guard()  # Again, since another process may have written the file meanwhile.
        models.write_model(model, path)
    return model


@command()
def predict(
    model: StrPath,
    inputs: Paths,
    *,
    labels: Paths | None = None,
    output: StrPath | None = None,
    format: str = "table",
    merge: Mapping[str, Any] | None = None,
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
    labels : path or paths, optional
        Tables of labels. Without them, class folders or the cache's own labels are used.
    output : path, optional
        A CSV file to write.
    format : {"table", "isic"}
        The layout of that file: calibrated probabilities, or the ISIC challenge's decision scores.
    merge : dict, optional
        From a name to the classes that become it. They may be labels of the data, or classes of the model, whose
        probabilities are then summed.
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
    from twostage.inference.inputs import read_inputs

    if format not in inference.FORMATS:
        raise ArgumentError(f'--format cannot be "{format}". Choose {" or ".join(inference.FORMATS)}.')
    loaded, sources = open_model(model), as_list(inputs)
    if output:
        protect_inputs(Path(output), [model, *as_list(labels), *sources])
        require_replaceable(Path(output), inference.require_predictions, overwrite=overwrite)
    images = read_inputs(loaded, sources, engine, labels=labels, id_column=id_column, label_column=label_column)
    predicted = inference.predict(loaded, images, merge or {}, labels_given=bool(labels))
    if output:
        predicted.write(Path(output), format)
    return predicted


@command()
def export(model: StrPath, output: StrPath, *, overwrite: bool = False) -> Path:
    """Write a model as one file from RGB pixels to scores, which runs without twostage.

    The file also flags unfamiliar images, and holds the class names and the model's card.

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
    export_model(open_model(model), Path(output), overwrite=overwrite)
    return Path(output)
