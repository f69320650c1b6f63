"""Opening inputs and naming outputs, as every command does it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from twostage._runtime.files import StrPath
from twostage._runtime.outputs import protect_inputs
from twostage.errors import ArgumentError, blaming
from twostage.formats import cache as caches
from twostage.formats import model as models
from twostage.formats import results as stored
from twostage.formats.cache import Cache
from twostage.formats.model import Model
from twostage.formats.predictions import MOST_STORED_IN_FULL
from twostage.formats.results import Results

Paths = StrPath | Iterable[StrPath]
Names = str | Iterable[str]


def table_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a command's arguments that say how its images are labelled and linked."""
    names = "labels", "metadata", "id_column", "label_column", "group_column", "keep_class"
    return {name: given[name] for name in names if name in given}


def as_list(converted: Any) -> list[Any]:
    """Return an argument that `@command` has made a list, under the type that it now has."""
    return list(converted or ())


def name_of(path: Path) -> str:
    """Return what a default output is called: the input's name, or its parent's where it is just `images`."""
    path = path.resolve()
    return path.parent.name if path.name.lower() == "images" and path.parent.name else path.stem or "images"


def open_cache(path: StrPath | None, parameter: str = "cache") -> Cache:
    with blaming(parameter):
        return caches.read_cache(Path(path or caches.only_cache()))


def open_test(path: StrPath | None, cache: Cache) -> Cache | None:
    return open_cache(path, "test").in_order_of([cache.embedder]) if path else None


def open_model(path: StrPath) -> Model:
    with blaming("model"):
        return models.read_model(Path(path), with_training_images=False)


def output_folder(output: StrPath) -> Path:
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise ArgumentError(f"the output {folder} is a file. Name a folder with -o.", "output")
    return folder


def report_folder(output: StrPath | None, name: str, inputs: Iterable[StrPath | None]) -> Path:
    folder = output_folder(output or stored.FOLDER / name)
    for file in (*stored.FILES, "table.csv"):
        protect_inputs(folder / file, inputs)
    return folder


def publish(results: Results, folder: Path, call: str, *, overwrite: bool) -> Results:
    from twostage.report import write_report

    results.data["command"], results.folder = call, folder
    results.data["synthetic"] = all(name.startswith("synthetic_") for name in results.images["validation"].ids)
    if len(results.data["classes"]) > MOST_STORED_IN_FULL:
        results.data["only_highest_scores"] = True
    write_report(results, folder, overwrite=overwrite)
    return results
