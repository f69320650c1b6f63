"""A sweep's finished work on disk, so that a stopped sweep resumes and a new candidate runs alone."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from twostage._runtime.arrays import Array
from twostage._runtime.checkpoints import Checkpoints, digest_of
from twostage._runtime.files import discard
from twostage.experiment.candidates import Candidate
from twostage.experiment.lineup import Lineup
from twostage.experiment.tasks import TaskResult
from twostage.formats.results import FOLDER, versions
from twostage.sampling.neighbors.graph import Graph

_FITS = ".fits"


class FitStore:
    """The fits on one cache, and its neighbour graph, which also serves other recipes, seeds and splits."""

    def __init__(
        self, report: Path, features: str, fits: str, candidates: Sequence[Candidate], lenders: Sequence[Path]
    ) -> None:
        """Open the store in a report's folder. What it lacks is copied from the `lenders`, which are other reports."""
        self._report, self._lenders = report, lenders
        self._graph = Checkpoints(report / _FITS, "", features)
        self._fits = Checkpoints(report / _FITS / f"{features}-fits", "", fits)
        self._fits.discard_others()
        # There is no telling whether a stored fit is of the same sampler or classifier, if that is a user's own.
        self._names = {c.name: digest_of(c.spec, c.head_spec, c.recipe) for c in candidates if c.spec and c.head_spec}

    def _load(self, store: Checkpoints, name: str, *required: str) -> dict[str, Array]:
        if arrays := store.load(name, *required):
            return arrays
        for lender in self._lenders:
            if arrays := replace(store, folder=lender / store.folder.relative_to(self._report)).load(name, *required):
                store.save(name, arrays)
                break
        return arrays

    def get(self, name: str, position: int) -> TaskResult | None:
        arrays = self._load(self._fits, f"{self._names[name]}.{position}", "record") if name in self._names else None
        return TaskResult(json.loads(arrays.pop("record").item()), arrays) if arrays else None

    def put(self, name: str, position: int, result: TaskResult) -> None:
        # A fit that was skipped or failed may have lacked only memory, so it is tried again next time.
        if name in self._names and "status" not in result.record:
            record = json.dumps(result.record).encode()
            self._fits.save(f"{self._names[name]}.{position}", {"record": record, **result.arrays})

    def graph(self, find: Callable[[], Graph]) -> Graph:
        """Return the stored graph, or find and store it."""
        if kept := self._load(self._graph, "graph", *Graph._fields):
            return Graph(kept["neighbours"], kept["seconds"].item())
        graph = find()
        self._graph.save("graph", graph._asdict())
        return graph


def _discard_all_but(folder: Path, keys: Sequence[str]) -> None:
    for path in folder.glob("*"):
        if not path.name.startswith(tuple(keys)):
            discard(path)


def stores_of(report: Path, lineup: Lineup, candidates: Sequence[Candidate]) -> dict[str, FitStore]:
    """Return each cache's store by its name, and delete what no longer applies.

    They borrow from the default folders of sweeps of fewer of these caches.
    """
    design, dataset = lineup.design, lineup.design.plan.cohort.dataset
    code = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    keys = [digest_of(own.cache.digest, own.rows, versions(), *code) for own in lineup.sets]
    _discard_all_but(report / _FITS, keys)
    folds = [rows for fold in design.plan.folds for rows in (fold.training, *fold.scored.values())]
    recipes = sorted({repr(candidate.recipe) for candidate in candidates})
    shared = digest_of(design.protocol, recipes, dataset.classes, dataset.labels, design.plan.cohort.pictures, *folds)
    stems = {own.cache.path.stem for own in lineup.sets}
    lenders = [path for path in sorted(FOLDER.glob("*")) if {path.name} < stems or set(path.name.split("+")) < stems]
    return {
        own.name: FitStore(
            report, key, digest_of(key, shared, own.test and own.test.digest, own.test_rows), candidates, lenders
        )
        for own, key in zip(lineup.sets, keys, strict=True)
    }
