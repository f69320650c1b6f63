"""Training a whole backbone."""

from __future__ import annotations

from dataclasses import replace

from twostage._runtime.arguments import command, command_line
from twostage._runtime.files import StrPath, locked
from twostage.api.common import (
    Names,
    Paths,
    as_list,
    name_of,
    publish,
    report_folder,
    table_options,
)
from twostage.errors import ArgumentError
from twostage.formats import results as stored
from twostage.formats.embedder import FLOAT32
from twostage.formats.results import Results


@command()
def finetune(
    images: Paths,
    *,
    labels: Paths | None = None,
    metadata: Paths | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    keep_class: Names = (),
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
    images, labels, metadata, id_column, label_column, group_column, keep_class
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
    from twostage.backbones.naming import embedder_named
    from twostage.backbones.presets import backbone_of
    from twostage.data.dataset import load_dataset
    from twostage.evaluation.splits import SplitProtocol
    from twostage.finetuning.recipes import BACKBONE_RECIPES
    from twostage.finetuning.runs import runs_named
    from twostage.heads.recipes import recipe_named

    sources, runs = as_list(images), runs_named(as_list(run), gamma)
    network = backbone_of(replace(embedder_named(backbone), precision=FLOAT32))
    if network.origin:
        raise ArgumentError("--backbone must be a preset here. `embed` takes your own backbone, and leaves it frozen.")
    if network.weights.tuned:
        raise ArgumentError("--backbone names a model that is fine-tuned already. Start from resnet50 or mobilenetv2.")
    settings = recipe_named(recipe, BACKBONE_RECIPES, epochs=epochs, lr=lr, batch_size=batch_size)
    protocol = SplitProtocol(split=split, column=split_column, seed=seed)
    folder = report_folder(output, f"{name_of(sources[0])}-finetune", [*as_list(labels), *as_list(metadata)])
    dataset = load_dataset(sources, **table_options(given))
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
        return publish(results, folder, command_line(finetune, sources, given), overwrite=overwrite)
