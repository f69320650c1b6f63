"""Comparing techniques, and reading the results."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from twostage._runtime.arguments import command, command_line, python_call
from twostage._runtime.files import StrPath, locked
from twostage._runtime.machine import threads_for
from twostage.api.common import (
    Names,
    Paths,
    as_list,
    publish,
    report_folder,
)
from twostage.errors import blaming
from twostage.formats import results as stored
from twostage.formats.cache import only_cache
from twostage.formats.results import Results

_LONGEST_NAME = 200


def _call(paths: list[Path], given: dict[str, Any], techniques: Mapping[str, Any]) -> str:
    """Return the command that repeats a sweep or, if it was given objects, the Python."""
    from twostage.sampling.specs import is_spec

    has_specs = all(name == technique.name and is_spec(technique) for name, technique in techniques.items())
    has_names = isinstance(given["heads"], list) and all(isinstance(head, str) for head in given["heads"])
    if not (has_specs and has_names and given["cv"] is None):
        return python_call(balance_all, paths, given)
    specs = given["techniques"] if isinstance(given["techniques"], str) else list(techniques)
    return command_line(balance_all, paths, given | {"techniques": specs})


@command(several=("cache", "test"))
def balance_all(
    cache: Paths | None = None,
    *,
    test: Paths | None = None,
    techniques: Any = "all",
    heads: Any = "mlp",
    recipe: str = "tuned",
    output: StrPath | None = None,
    folds: int | None = None,
    split: str | None = None,
    split_column: str | None = None,
    cv: Any = None,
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
    """Compare balancing techniques, heads and the features of one or more caches, and write the report.

    Parameters
    ----------
    cache : path, Cache or list of them, optional
        By default, the only one in cache/. Several must hold the same images, and are ranked together.
    test : path, Cache or list of them, optional
        A test set, embedded as each cache was. Rows of `cache` that share a picture, lesion or patient with it are
        left out, here and by `train`.
    techniques : str, sampler, list or dict
        "all", "paper", SPECs such as "smote:k=5", objects with `fit_resample`, or a dict from names to any of those.
    heads : str, classifier, list or dict
        The heads to train under each technique: "mlp", "linear", scikit-learn classifiers, or a dict from names to
        classifiers. `train` cannot store a classifier of your own.
    recipe : {"tuned", "paper"}
        Our training settings, or the study's.
    output : path, optional
        The report's folder. By default it is reports/NAME, after the cache, or reports/A+B.
    folds : int, optional
        The folds of grouped, stratified cross-validation. By default there are 5, unless the data has its own split.
    split : str, optional
        One grouped, stratified split in place of folds, such as "80/20" or "80/10/10".
    split_column : str, optional
        A metadata column that gives the split or the folds.
    cv : splitter or iterable of (train, validation) row numbers, optional
        Your own folds, such as `GroupKFold(4)`. They split all rows of the first cache, and must keep groups whole.
    repeats : int
        How many times to repeat the split with new seeds.
    seed : int
        Seeds the split, the samplers and the weights.
    jobs : int, optional
        How many fits run at once. By default, one on each core. It changes no number.
    rank_by : str
        The metric that ranks, such as "auc".
    positive : str, optional
        The positive one of two classes. By default it is the malignant one if the names tell, and else the rarer.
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
    from twostage.evaluation.splits import SplitProtocol
    from twostage.evaluation.units import unit_named
    from twostage.experiment.candidates import candidates_of
    from twostage.experiment.lineup import line_up
    from twostage.experiment.preparation import ClassOptions
    from twostage.experiment.sweep import SweepOptions, require_sweep_of, sweep
    from twostage.heads.recipes import recipe_named
    from twostage.heads.table import heads_named
    from twostage.report import require_own_folder
    from twostage.sampling.specs import techniques_from

    options = SweepOptions(rank_by, as_list(by), unit_named(unit), learning_curve, leaky, scheduler)
    with blaming("techniques"):
        chosen = techniques_from(techniques)
    settings = recipe_named(recipe, epochs=epochs, lr=lr, batch_size=batch_size, hidden=hidden)
    if isinstance(cv, int) and folds is None:  # As in scikit-learn, a number is that of the folds.
        folds, cv = cv, None
    protocol, named_heads = SplitProtocol(folds, split, split_column, repeats, seed, cv), heads_named(heads)
    with blaming("cache"):
        paths, tests = as_list(cache or [only_cache()]), as_list(test or [])
    stems = "+".join(path.stem for path in paths)
    folder = report_folder(output, stems[:_LONGEST_NAME] if len(paths) > 1 else stems, [*paths, *tests])
    lineup = line_up(
        paths, tests, ClassOptions(merge or {}, as_list(drop_class), positive), protocol, threads_for(jobs)
    )
    candidates = candidates_of(chosen, named_heads, settings, {own.name: str(own.cache.path) for own in lineup.sets})
    with locked(folder / stored.RESULTS):
        require_own_folder(folder, partial(require_sweep_of, lineup), overwrite=overwrite)
        results = sweep(lineup, candidates, folder, options)
        return publish(results, folder, _call(paths, given, chosen), overwrite=overwrite)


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
        A folder that `balance_all`, `evaluate` or `finetune` wrote.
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
