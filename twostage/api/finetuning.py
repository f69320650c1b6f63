"""Training a backbone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twostage._runtime.arguments import command, command_line
from twostage._runtime.files import StrPath, locked
from twostage.api.common import (
    Names,
    Paths,
    as_list,
    name_of,
    open_cache,
    publish,
    report_folder,
    table_options,
)
from twostage.errors import ArgumentError
from twostage.formats import results as stored
from twostage.formats.cache import names_a_cache
from twostage.formats.embedder import FLOAT32
from twostage.formats.results import Results

if TYPE_CHECKING:
    from twostage.data.records import Dataset


def _test_set(sources: list[Path], tables: list[Path], training: Dataset, given: dict[str, Any]) -> Dataset | None:
    from twostage.data.dataset import load_dataset, relabel

    if not sources:
        if tables:
            raise ArgumentError("--test-labels needs the images that it labels. Name them with --test.")
        return None
    options: dict[str, Any] = {"labels": tables, "keep_class": training.classes, "ask": False}
    if tables:
        options |= {name: given[name] for name in ("id_column", "label_column", "group_column")}
    if len(sources) > 1 or not names_a_cache(sources[0]):
        dataset = load_dataset(sources, **options, parameter="test")
    else:
        dataset = relabel(open_cache(sources[0], "test").dataset, **options)
    if not all(dataset.paths):
        raise ArgumentError(f"--test names {sources[0]}, whose features were imported. Name the images.")
    if not dataset.classes:
        raise ArgumentError("--test names images without labels. Give --test-labels, or put them in class folders.")
    return dataset


@command(several=("test",))
def finetune(
    images: Paths,
    *,
    labels: Paths | None = None,
    metadata: Paths | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    keep_class: Names = (),
    test: Paths | None = None,
    test_labels: Paths | None = None,
    positive: str | None = None,
    merge: Mapping[str, Any] | None = None,
    drop_class: Names = (),
    backbone: str | None = None,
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
    """Train the backbone itself, and write each run's model and the report. The same call resumes a stopped one.

    Parameters
    ----------
    images, labels, metadata, id_column, label_column, group_column, keep_class
        As for `embed`.
    test : path, paths or Cache, optional
        A test set: images, or a cache whose image files are still in place. Images that share a picture, lesion or
        patient with it are not trained on.
    test_labels : path or paths, optional
        Tables of the test images' labels and ids, unless they are in class folders or a cache.
    positive, merge, drop_class
        As for `balance_all`.
    backbone : str, optional
        A preset. By default it is "dinov2-small-lesion", and the study's "resnet50" under its recipe.
    run : str or list of str
        Any of "original", "augmented", "focal", "augmented-focal" and "balanced", or "all".
    recipe : {"tuned", "paper"}
        Our training settings, or the study's.
    split : str, optional
        A grouped, stratified split. By default it is "80/20", unless the data has its own.
    split_column : str, optional
        A metadata column that gives the split.
    epochs, lr, batch_size : number, optional
        Changes to the recipe. By default, a CPU trains for as many epochs as take about half an hour.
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
    from twostage.backbones.naming import embedder_named
    from twostage.backbones.presets import backbone_of
    from twostage.data.dataset import load_dataset
    from twostage.evaluation.splits import SplitProtocol
    from twostage.experiment.preparation import ClassOptions
    from twostage.finetuning.recipes import backbone_recipe
    from twostage.finetuning.runs import runs_named

    sources, runs = as_list(images), runs_named(as_list(run), gamma)
    default = "resnet50" if recipe == "paper" else "dinov2-small-lesion"
    network = backbone_of(replace(embedder_named(backbone or default), precision=FLOAT32))
    if network.origin:
        raise ArgumentError("--backbone must be a preset here. `embed` takes your own backbone, and leaves it frozen.")
    if network.weights.tuned:
        raise ArgumentError("--backbone names a model that is fine-tuned already. Start from a preset.")
    settings = backbone_recipe(recipe, network, epochs=epochs, lr=lr, batch_size=batch_size)
    protocol = SplitProtocol(split=split, column=split_column, seed=seed)
    folder = report_folder(
        output, f"{name_of(sources[0])}-finetune", [*as_list(labels), *as_list(metadata), *as_list(test_labels)]
    )
    dataset = given_back(load_dataset(sources, **table_options(given)))
    tested = _test_set(as_list(test), as_list(test_labels), dataset, given)
    # This loads Keras, which is slow, so it comes after the checks above.
    from twostage.finetuning.stage import Images, Request, compare_runs

    request = Request(
        images=Images(dataset, str(sources[0])),
        test=Images(tested, str(as_list(test)[0])) if tested else None,
        classes=ClassOptions(merge or {}, as_list(drop_class), positive),
        backbone=network,
        runs=runs,
        recipe=settings,
        protocol=protocol,
        gamma=gamma,
        leaky=leaky,
    )
    with locked(folder / stored.RESULTS):
        results = compare_runs(request, folder, overwrite=overwrite)
        return publish(results, folder, command_line(finetune, sources, given), overwrite=overwrite)
