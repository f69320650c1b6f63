"""Reading what a model is applied to: one cache, or image files and folders."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from twostage._runtime.arrays import Floats
from twostage.data.dataset import TablePaths, load_dataset, relabel
from twostage.data.records import Dataset, EarlierSearch, Fingerprints
from twostage.errors import blaming
from twostage.formats.cache import names_a_cache, read_cache
from twostage.formats.model import Model


class Inputs(NamedTuple):
    """Images, with the features that a model takes."""

    dataset: Dataset
    fingerprints: Fingerprints
    view_features: Floats
    searched: EarlierSearch | None
    """What a cache already knows of its copies."""


def read_inputs(
    model: Model,
    sources: list[Path],
    engine: str,
    *,
    labels: TablePaths,
    id_column: str | None,
    label_column: str | None,
    metadata: TablePaths = None,
    group_column: str | None = None,
    ask: bool = False,
    check: Callable[[Dataset], None] = lambda dataset: None,
) -> Inputs:
    """Return the rows of a cache, or embed images with the model's backbone.

    `check` sees the rows before any is embedded. `ask` is as for `relabel`.
    """
    from twostage.backbones.engines import at_fastest_precision
    from twostage.backbones.presets import backbone_of
    from twostage.embedding.images import embed_dataset

    tables: dict[str, Any] = {"labels": labels, "metadata": metadata}
    tables |= {"id_column": id_column, "label_column": label_column, "group_column": group_column}
    if len(sources) == 1 and names_a_cache(sources[0]):
        with blaming("inputs"):
            cache = read_cache(sources[0]).in_order_of([model.embedder])
            model.embedder.require_same(cache.embedder, model.path, cache.path)
        kept, hashes = (*model.classes, *cache.dataset.classes), cache.fingerprints.hashes
        dataset = relabel(cache.dataset, **tables, keep_class=kept, hashes=hashes, ask=ask and any(tables.values()))
        check(dataset)
        fingerprints = Fingerprints.of(
            dataset, cache.fingerprints.hashes, cache.fingerprints.thumbnails, cache.fingerprints.signatures
        )
        return Inputs(dataset, fingerprints, cache.view_features, cache.searched)
    backbone_of(model.embedder, model.path)
    dataset = load_dataset(sources, **tables, keep_class=model.classes, parameter="inputs", ask=ask)
    check(dataset)
    embedder = at_fastest_precision(model.embedder, engine, len(dataset))
    dataset, fingerprints, features, _ = embed_dataset(dataset, embedder, engine)
    return Inputs(dataset, fingerprints, features, None)
