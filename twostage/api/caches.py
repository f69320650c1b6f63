"""Making and inspecting caches."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twostage._runtime.arguments import command
from twostage._runtime.files import StrPath, as_file_name
from twostage._runtime.machine import threads_for
from twostage._runtime.messages import log
from twostage._runtime.outputs import protect_inputs
from twostage.api.common import (
    Names,
    Paths,
    as_list,
    name_of,
    open_cache,
    open_test,
    output_folder,
    table_options,
)
from twostage.errors import ArgumentError, blaming
from twostage.formats import cache as caches
from twostage.formats import hdf5
from twostage.formats import model as models
from twostage.formats.cache import Cache
from twostage.formats.embedder import Embedder

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from twostage._runtime.arrays import Strings
    from twostage.auditing.findings import Audit
    from twostage.data.records import Dataset


@command()
def embed(
    images: Paths,
    *,
    labels: Paths | None = None,
    metadata: Paths | None = None,
    backbone: StrPath | None = None,
    views: int | None = None,
    precision: str = "auto",
    output: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    keep_class: Names = (),
    engine: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Cache:
    """Run a frozen backbone over images, and cache the features. A rerun embeds only new and changed files.

    Parameters
    ----------
    images : path, paths or Cache
        Image files, and folders or zip, HDF5, .npz and Parquet files that hold them. Or one cache, which is given
        other `labels` and needs no image files.
    labels : path or paths, optional
        CSV, TSV, xlsx, JSON Lines or Parquet tables of labels. Without them, the labels that come with the images are
        used: class folders, an archive's own, or Roboflow's and Hugging Face's tables.
    metadata : path or paths, optional
        Further tables, with lesion and patient ids, age and so on.
    backbone : str, path, Model or Cache, optional
        A preset such as "resnet50", "timm:NAME", a .keras or .tflite file, or a model or cache whose backbone to use.
        By default, a new cache gets "mobilenetv2-lesion" and an existing one keeps its own.
    views : {1, 2, 4, 8}, optional
        How many quarter turns and flips of each image to embed. By default, 1 or as many as the cache holds.
    precision : {"auto", "float32"}
        By default, a new cache gets eight-bit weights on a CPU that suits them, and an existing one keeps its own.
    output : path, optional
        The cache. By default it is cache/NAME.h5, after the first of `images`, or the cache that was given.
    id_column, label_column : str, optional
        The columns of image ids and of labels, where they are not found by their names. "A,B" names several columns
        of images, or one-hot columns.
    group_column : str, optional
        Further id columns whose values must not cross a split, as "A,B". "no:C" says that column C is no id.
    keep_class : str or list of str
        Labels such as "unknown" and "Unlabeled" that are classes. By default they mean that an image has no label.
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
    (960, 2088)
    """
    tables = table_options(locals())
    from twostage.auditing.corrections import given_back
    from twostage.auditing.relabelling import relabel_cache
    from twostage.data.archives import on_disk
    from twostage.data.dataset import load_dataset, relabel
    from twostage.embedding.choosing import embedder_for
    from twostage.embedding.stage import update_cache

    sources, table_files = as_list(images), [*as_list(labels), *as_list(metadata)]
    if len(sources) == 1 and caches.names_a_cache(sources[0]):
        if not labels:
            raise ArgumentError(f"{sources[0]} is not an image. To give a cache other labels, add --labels.", "images")
        if (backbone, views, precision) != (None, None, "auto"):
            message = "a cache keeps its --backbone, --views and --precision. To change them, name its images."
            raise ArgumentError(message, "images")
        path = Path(output or sources[0])
        protect_inputs(path, table_files)
        tables["keep_class"] += caches.stored_classes(sources[0])

        def relabelled(rows: Dataset, hashes: Strings) -> Dataset:
            return given_back(relabel(rows, **tables, hashes=hashes), sources[0])

        return relabel_cache(sources[0], path, relabelled, overwrite=overwrite)
    path = Path(output or caches.FOLDER / f"{name_of(sources[0])}.h5")
    embedder = embedder_for(path, backbone, views, precision, engine, scheduler)
    tables["keep_class"] += () if overwrite else caches.stored_classes(path)
    dataset = given_back(load_dataset(sources, **tables), path)
    protect_inputs(path, [*table_files, backbone, *set(map(on_disk, dataset.paths if overwrite else ()))])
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
    labels: Paths | ArrayLike | None = None,
    ids: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    metadata: Paths | None = None,
    name: str = "unnamed",
    output: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    keep_class: Names = (),
    overwrite: bool = False,
) -> Cache:
    """Make a cache of features from any other model.

    Parameters
    ----------
    file : path, array of shape (images, width), or dict
        A table, the features themselves, or an .npz archive or a dict with the keys features, ids, labels and groups.
    labels : path, paths or array, optional
        Tables of labels, or a label for each row.
    ids, groups : array, optional
        A name for each row, and a value that rows share if they must stay on one side of a split.
    metadata : path or paths, optional
        Further tables, with lesion and patient ids, age and so on.
    name : str
        The model that made the features. Caches of different names are never mixed.
    output : path, optional
        The cache. By default it is in cache/, and is called after the file, or after `name` for an array.
    id_column, label_column, group_column, keep_class, overwrite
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
    from twostage.data.features import NamedColumns, read_features
    from twostage.embedding.stage import import_cache

    source = file if isinstance(file, Path) else None
    are_tables = isinstance(labels, list) and all(isinstance(item, Path) for item in labels)
    label_tables, other_tables = as_list(labels if are_tables else ()), as_list(metadata)
    path = Path(output or caches.FOLDER / f"{source.stem if source else as_file_name(name)}.h5")
    protect_inputs(path, [source, *label_tables, *other_tables])
    arrays = {"labels": None if are_tables else labels, "ids": ids, "groups": groups}
    with blaming("file"):
        imported = read_features(
            source or (file if isinstance(file, Mapping) else {"features": file}),
            NamedColumns(id_column, label_column, group_column),
            **{key: values for key, values in arrays.items() if values is not None},
        )
    dataset = relabel(
        imported.dataset,
        labels=label_tables,
        metadata=other_tables,
        id_column=None if imported.has_named_ids else id_column,
        label_column=label_column,
        group_column=group_column,
        keep_class=[*as_list(keep_class), *(() if overwrite else caches.stored_classes(path))],
    )
    embedder = Embedder.imported(name, imported.features.shape[1], imported.columns)
    return import_cache(given_back(dataset, path), imported.features, embedder, path, overwrite=overwrite)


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

    tested = open_test(test, source := open_cache(cache))
    if output:
        from twostage.report.audit_folder import require_audit_folder, write_audit

        require_audit_folder(output_folder(output), [source, test], overwrite=overwrite)
    fitted = fitted_findings(source, threads_for(None))
    fingerprints = tested.fingerprints if tested else None
    found = summed_up(findings(Cohort.of_cache(source), fingerprints, cache=str(source.path), **fitted))
    return write_audit(found, source, tested, Path(output), overwrite=overwrite) if output else found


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
