"""The outcome of a comparison, and the files that store it. `train` and the report need nothing else."""

import csv
import json
import platform
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twostage._runtime.arrays import Ints, Mask, Strings
from twostage._runtime.files import StrPath
from twostage.data.records import Fingerprints
from twostage.errors import TwostageError
from twostage.formats import hdf5, summary, validation
from twostage.formats.cache import read_cache
from twostage.formats.fingerprints import fingerprint_arrays, read_fingerprints
from twostage.formats.predictions import (
    MOST_STORED_IN_FULL,
    AllPredictions,
    Images,
    images_named_in,
    prediction_lines,
    read_predictions,
)
from twostage.formats.schema import Entry, ResultsRecord
from twostage.version import VERSION

FORMAT_VERSION = 1
FOLDER = Path("reports")
RESULTS, PREDICTIONS, IMAGES = FILES = "results.json", "predictions.csv", "images.h5"
_IMAGES_KIND = "list of scored images"
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "imbalanced-learn", "keras")


def versions() -> dict[str, str]:
    """Return the versions that the numbers depend on."""
    from importlib.metadata import version

    return {"twostage": VERSION, "python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


class Scored(NamedTuple):
    """Every held-out prediction, and by part the images that they are of."""

    predictions: AllPredictions
    images: dict[str, Images]


class Joined(NamedTuple):
    """What the caches of a sweep know together, for each row of each. `train` opens only one of them."""

    hashes: Strings
    pictures: Ints
    groups: Ints
    held_out: Mask


@dataclass(eq=False, repr=False)
class Results:
    """Ranked candidates with their metrics, as `balance_all`, `finetune` and `read_results` return them.

    `results[name]` is one candidate's entry in results.json. The results can be passed as the path of their folder.

    Attributes
    ----------
    best : str
        The name of the candidate with the best validation score.
    recommended : str or None
        The simplest candidate that is tied with the best, or None where nothing is shown to be better than chance.
        Of several caches or heads, those that score best on average are preferred.
    tied : list of str
        Those that cannot be told from it.
    advice, verdict : str
        What to use and why, and the ties and wins behind that.
    techniques : list of dict
        The entries, best first, each with its `cache` and `head`. Those that failed or were skipped come last.
    predictions : dict
        By name and then by part (`validation` or `test`), the held-out rows' `ids`, `labels`, `scores`, `probabilities`
        and `weights`. When results of more than 200 classes are read back, the scores that were not stored are 0.
    held_out : Fingerprints or None
        The test images, which `train` stays clear of.
    data : dict
        The whole of results.json.
    folder : Path

    Examples
    --------
    >>> results = twostage.read_results("reports/demo")
    >>> results["smote"]["status"], results.predictions["smote"]["validation"].scores.shape
    ('ok', (960, 3))
    """

    data: ResultsRecord
    # The loaders' records are large, so stored results read them only when asked.
    load_scored: Callable[[], Scored]
    load_held_out: Callable[[], Fingerprints | None] = lambda: None
    folder: Path = Path()
    load_joined: Callable[[], Joined | None] = lambda: None

    @property
    def predictions(self) -> AllPredictions:
        return self.load_scored().predictions

    @property
    def images(self) -> dict[str, Images]:
        return self.load_scored().images

    @property
    def held_out(self) -> Fingerprints | None:
        return self.load_held_out()

    @property
    def best(self) -> str:
        return self.data["best"]

    @property
    def recommended(self) -> str | None:
        return self.data.get("recommended", self.best)

    @property
    def advice(self) -> str:
        return " ".join(self.data.get("advice", ()))

    @property
    def tied(self) -> list[str]:
        return list(self.data["tied"])

    @property
    def verdict(self) -> str:
        return " ".join(self.data["verdict"])

    @property
    def techniques(self) -> list[Entry]:
        return list(self.data["techniques"])

    def __getitem__(self, name: str) -> Entry:
        return {entry["name"]: entry for entry in self.techniques}[name]

    def __fspath__(self) -> str:
        return str(self.folder)

    def table(self) -> list[dict[str, str]]:
        """Return the ranked summary, a row of text per candidate."""
        return summary.ranking_rows(self.data, self.techniques)

    def __repr__(self) -> str:
        return validation.as_text(self.data) if self.data["stage"] == validation.STAGE else summary.as_text(self.data)

    def _repr_html_(self) -> str | None:
        return None if self.data["stage"] == validation.STAGE else summary.as_html(self.data)


def write_results(results: Results, folder: Path, whole: Collection[int]) -> None:
    """Write `FILES` into a folder of drafts. Of very many classes, only those `whole` keep all their scores."""
    with (folder / PREDICTIONS).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(prediction_lines(results.predictions, results.images, results.data["classes"], whole))
    # Without a test cache, both parts point into the same images.
    parts = [
        part
        for part, own in results.images.items()
        if part == "validation" or own.ids is not results.images["validation"].ids
    ]
    arrays = {f"{part}/{name}": values for part in parts for name, values in results.images[part]._asdict().items()}
    if results.held_out:
        arrays |= fingerprint_arrays(results.held_out, "held_out/")
    if joined := results.load_joined():
        arrays |= {f"joined/{name}": values for name, values in joined._asdict().items()}
    hdf5.write(folder / IMAGES, _IMAGES_KIND, arrays, {})
    # Indented, each cell of a confusion matrix takes a line.
    indent, separators = (1, None) if len(results.data["classes"]) <= MOST_STORED_IN_FULL else (None, (",", ":"))
    record = {"format_version": FORMAT_VERSION, **results.data}
    text = json.dumps(record, indent=indent, separators=separators, allow_nan=False)
    (folder / RESULTS).write_text(text + "\n", encoding="utf-8", newline="")


def _read_images(data: ResultsRecord, folder: Path) -> dict[str, Images]:
    if (folder / IMAGES).exists():
        with hdf5.reading(folder / IMAGES, _IMAGES_KIND) as file:
            parts = [part for part in ("validation", "test") if part in file]
            found = {part: Images(*(file.array(f"{part}/{name}") for name in Images._fields)) for part in parts}
        return {"test": found["validation"]} | found
    # Releases before 0.2 wrote no such file. The cache knows the images, if it is still where it was.
    found = images_named_in(folder / PREDICTIONS, data["classes"])
    with suppress(TwostageError):
        if (source := read_cache(Path(data.get("cache", "")))).digest == data["cache_digest"]:
            columns = source.dataset.ids, source.dataset.paths, source.fingerprints.hashes, source.groups
            # Their scores counted every copy in full, and the figures must agree with those scores.
            found["validation"] = Images(*columns, found["validation"].classes, np.arange(len(source.dataset)))
    return found


def _read_held_out(folder: Path) -> Fingerprints | None:
    if not (folder / IMAGES).exists():
        return None
    with hdf5.reading(folder / IMAGES, _IMAGES_KIND) as file:
        return read_fingerprints(file, "held_out/") if "held_out" in file else None


def _read_joined(folder: Path) -> Joined:
    with hdf5.reading(folder / IMAGES, _IMAGES_KIND) as file:
        return Joined(*(file.array(f"joined/{name}") for name in Joined._fields))


def read_results(source: StrPath) -> Results:
    """Return the results in a folder, given it or its results.json."""
    path = Path(source) if Path(source).is_file() else Path(source, RESULTS)
    try:
        text = path.read_bytes()
        data = json.loads(text)
        if data["format_version"] > FORMAT_VERSION:
            raise TwostageError(f"{path} has format {data['format_version']}, which is newer. Upgrade twostage.")
        summary.ranking_rows(data, data["techniques"])
    except OSError as error:
        raise TwostageError(f"cannot read {path}: {error.strerror}. Name a folder that `balance-all` wrote.") from error
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise TwostageError(f"{path} is damaged, or is not the results of a twostage run.") from error
    resolved = path.resolve()

    def unchanged_folder() -> Path:
        if not resolved.exists() or resolved.read_bytes() != text:
            raise TwostageError(f"{path} has changed since it was read. Read it again.")
        return resolved.parent

    def scored() -> Scored:
        folder = unchanged_folder()
        names = [entry["name"] for entry in data["techniques"] if entry["validation"] or entry.get("test")]
        try:
            images = _read_images(data, folder)
            predictions = read_predictions(folder / PREDICTIONS, names, images, len(data["classes"]))
            if len(predictions) < len(names):
                raise ValueError("a candidate is missing")
            return Scored(predictions, images)
        except (OSError, ValueError, KeyError, csv.Error) as error:
            raise TwostageError(
                f"{path.with_name(PREDICTIONS)} is missing, or is not that of {path}. Run the comparison again."
            ) from error

    held_out = cache(lambda: _read_held_out(unchanged_folder()))
    joined = cache(lambda: _read_joined(unchanged_folder()) if "caches" in data else None)
    return Results(data, cache(scored), held_out, path.parent, joined)
