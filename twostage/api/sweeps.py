"""Comparing techniques, and reading the results."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from twostage._runtime.arguments import command, command_line, python_call
from twostage._runtime.files import StrPath, locked
from twostage._runtime.machine import threads_for
from twostage.api.common import (
    Names,
    as_list,
    open_cache,
    publish,
    report_folder,
)
from twostage.errors import blaming
from twostage.formats import results as stored
from twostage.formats.results import Results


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
    unit: str = "image",
    learning_curve: bool = True,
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
        Metadata columns whose values are also scored apart. "age:40,60" cuts numbers at those points.
    unit : {"image", "lesion"}
        What counts once in a score. A lesion is given the mean scores of its pictures.
    learning_curve : bool
        Also train the recommended technique on a quarter and on half of the images, to see if more would help.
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
    from twostage.evaluation.units import unit_named
    from twostage.experiment.candidates import candidates_of
    from twostage.experiment.preparation import ClassOptions, prepare
    from twostage.experiment.sweep import require_sweep_of, sweep
    from twostage.heads.recipes import recipe_named
    from twostage.heads.table import heads_named
    from twostage.report import require_own_folder
    from twostage.sampling.specs import is_spec, techniques_from

    unit = unit_named(unit)
    with blaming("techniques"):
        chosen = techniques_from(techniques)
    settings = recipe_named(recipe, epochs=epochs, lr=lr, batch_size=batch_size, hidden=hidden)
    protocol, threads = SplitProtocol(folds, split, split_column, repeats, seed), threads_for(jobs)
    source, tested = open_cache(cache), open_cache(test, "test") if test else None
    candidates = candidates_of(chosen, heads_named(as_list(heads)), settings, str(source.path))
    folder = report_folder(output, source.path.stem, [source, test])
    classes = ClassOptions(merge or {}, as_list(drop_class), positive)
    check_names([one.dataset for one in (source, tested) if one], classes.merge, classes.drop)
    experiment = prepare(source, classes, protocol.following(source.dataset), threads, test=tested, comparing=True)
    if all(name == technique.name and is_spec(technique) for name, technique in chosen.items()):
        specs = techniques if isinstance(techniques, str) else list(chosen)
        call = command_line(balance_all, [source.path], given | {"techniques": specs})
    else:
        call = python_call(balance_all, source.path, given)
    with locked(folder / stored.RESULTS):
        require_own_folder(folder, partial(require_sweep_of, source), overwrite=overwrite)
        results = sweep(
            experiment,
            candidates,
            folder,
            rank_by=rank_by,
            by=as_list(by),
            unit=unit,
            with_curve=learning_curve,
            leaky=leaky,
            scheduler=scheduler,
        )
        return publish(results, folder, call, overwrite=overwrite)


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
    return redraw_report(results, report_folder(output or results, "", []), overwrite=overwrite)
