"""Giving a cache other labels and ids, without its images."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from twostage._runtime.arrays import Strings
from twostage._runtime.files import locked
from twostage._runtime.messages import log
from twostage._runtime.outputs import require_replaceable
from twostage.data.groups import link
from twostage.data.records import SPLIT_COLUMN, Dataset, announce
from twostage.embedding.overwriting import cache_of_embedder, require_nothing_lost
from twostage.formats.cache import Cache, read_cache, write_cache


def _without_tables(dataset: Dataset) -> Dataset:
    """Return the rows less the ids and metadata that tables gave them."""
    blank = np.full(len(dataset), "", object)
    split = {name: values for name, values in dataset.metadata.items() if name == SPLIT_COLUMN}
    return replace(dataset, patients=blank, lesions=blank, links=blank, metadata=split)


def relabel_cache(
    source: Path, output: Path, read_tables: Callable[[Dataset, Strings], Dataset], *, overwrite: bool
) -> Cache:
    """Write a cache's features with the labels, ids and metadata that `read_tables` gives its rows and their hashes."""
    with locked(output):
        old = read_cache(source, with_absent=True)
        dataset = read_tables(_without_tables(old.dataset), old.fingerprints.hashes)

        def check(path: Path) -> None:
            replaced = old if path.samefile(source) else cache_of_embedder(old.embedder, path)
            require_nothing_lost(replaced, dataset, old.fingerprints.hashes, from_table=True)

        require_replaceable(output, check, overwrite=overwrite)
        log.info(f"Embedded 0 images; reused {len(dataset):,}.")
        announce(dataset.left_out)
        fingerprints = replace(
            old.fingerprints, patients=dataset.patients, lesions=dataset.lesions, links=dataset.links
        )
        links = link(fingerprints, old.searched)
        cache = replace(old, path=output, dataset=dataset, fingerprints=fingerprints, links=links, digest="")
        write_cache(cache)
        return cache
