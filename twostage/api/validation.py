"""Checking a trained model on new images."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twostage._runtime.arguments import command, command_line
from twostage._runtime.files import StrPath, locked
from twostage.api.common import Names, Paths, as_list, name_of, open_model, output_folder, publish, report_folder
from twostage.formats import results as stored
from twostage.formats.results import Results

if TYPE_CHECKING:
    from twostage.inference.explain import Explained


def _default_name(model: StrPath, sources: list[Path]) -> str:
    """Return MODEL-on-NAME, after the one input or after the folder of the first of several."""
    return f"{Path(model).stem}-on-{name_of(sources[0] if len(sources) == 1 else sources[0].resolve().parent)}"


@command()
def evaluate(
    model: StrPath,
    inputs: Paths,
    *,
    labels: Paths | None = None,
    metadata: Paths | None = None,
    merge: Mapping[str, Any] | None = None,
    by: Names = (),
    specificity: float = 0.9,
    output: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    seed: int = 0,
    engine: str = "auto",
    overwrite: bool = False,
) -> Results:
    """Validate a model on labelled images from elsewhere, and write the report.

    Images that share a picture, lesion or patient with the model's training set are left out and counted.

    Parameters
    ----------
    model : path or Model
    inputs : path, paths or Cache
        Image files and folders, or one cache.
    labels : path or paths, optional
        Tables of labels. Without them, class folders or the cache's own labels are used.
    metadata : path or paths, optional
        Further tables, with lesion and patient ids, age and so on.
    merge : dict, optional
        As for `predict`.
    by : str or list of str
        Metadata columns whose values are also scored apart. "age:40,60" cuts numbers at those points.
    specificity : float
        The specificity at which sensitivity is given.
    output : path, optional
        The report's folder. By default it is reports/MODEL-on-NAME.
    id_column, label_column, group_column, engine
        As for `embed`.
    seed : int
        Seeds the resamples behind the intervals.
    overwrite : bool
        Replace the report of another model or of other images, or files that twostage did not write.

    Returns
    -------
    Results
        With one entry, whose metrics are under `test`.

    Examples
    --------
    >>> features = np.random.default_rng(0).normal(size=(400, 8))
    >>> labels = np.where(features[:, 0] > 1, "rare", "common")
    >>> here = twostage.import_features(features[:300], labels=labels[:300], output="clinics/here.h5")
    >>> there = twostage.import_features(features[300:], labels=labels[300:], output="clinics/there.h5")
    >>> results = twostage.evaluate(twostage.train(here), there)
    >>> results.folder.as_posix(), results["here"]["test"]["auc"] > 0.9
    ('reports/here-on-there', True)
    """
    given = dict(locals())
    from twostage.inference import evaluate as validation
    from twostage.inference.inputs import read_inputs
    from twostage.report import require_own_folder

    loaded, sources = open_model(model), as_list(inputs)
    folder = report_folder(
        output, _default_name(model, sources), [model, *as_list(labels), *as_list(metadata), *sources]
    )
    request = validation.Request(
        model=loaded,
        sources=sources,
        folder=folder,
        merge=merge or {},
        by=as_list(by),
        specificity=specificity,
        seed=seed,
    )
    require_own_folder(folder, request.require_same, overwrite=overwrite)
    images = read_inputs(
        loaded,
        sources,
        engine,
        labels=labels,
        metadata=metadata,
        id_column=id_column,
        label_column=label_column,
        group_column=group_column,
        ask=True,
        check=request.check,
    )
    results = validation.evaluate(request, images)
    with locked(folder / stored.RESULTS):
        # Again, since another process may have written the folder meanwhile.
        require_own_folder(folder, request.require_same, overwrite=overwrite)
        return publish(results, folder, command_line(evaluate, [Path(model), *sources], given), overwrite=overwrite)


@command()
def explain(model: StrPath, images: Paths, *, output: StrPath | None = None, overwrite: bool = False) -> Explained:
    """Draw where in each image the evidence for its predicted class lies.

    Parameters
    ----------
    model : path or Model
    images : path or paths
        Image files and folders.
    output : path, optional
        The folder for the pictures and their page. By default it is reports/MODEL-on-NAME-explain.
    overwrite : bool
        Replace another model's pictures, or files that twostage did not write.

    Returns
    -------
    Explained

    Examples
    --------
    >>> model = twostage.train("cache/demo.h5", technique="focal", output="models/focal.model")
    >>> twostage.explain(model, "cache/demo-images/images/synthetic_0001.jpg").pictures[0].name
    'synthetic_0001-evidence.png'
    """
    from twostage.inference import explain as inference

    loaded, sources = open_model(model), as_list(images)
    folder = output_folder(output or stored.FOLDER / f"{_default_name(model, sources)}-explain")
    return inference.explain(loaded, sources, folder, overwrite=overwrite)
