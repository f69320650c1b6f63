"""A sweep's finished work on disk. Its files are named by all that they depend on, so a stale one is never found."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from twostage._runtime.checkpoints import save_work, saved_work
from twostage.experiment.tasks import SweepContext, TaskResult
from twostage.formats.results import versions
from twostage.sampling.neighbors.graph import Graph


@dataclass(frozen=True)
class FitStore:
    """The fits of one job, and the neighbour graph, which outlasts a change of recipe, seed or split."""

    folder: Path
    graph_file: Path

    @classmethod
    def open(cls, report: Path, context: SweepContext, features: object, rest: object) -> "FitStore":
        """Return a job's shelf, and clear away those of others. `features` and `rest` stand for its inputs."""
        digest = hashlib.sha256(repr((features, versions())).encode())
        for source in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(source.read_bytes())
        graph_file = report / ".fits" / f"{digest.hexdigest()[:24]}.npz"
        digest.update(repr((rest, context.recipe, context.protocol)).encode())
        for array in (
            context.training_data.labels,
            *(rows for f in context.folds for rows in (f.training, *f.scored.values())),
        ):
            digest.update(array.tobytes() + b"|")
        folder = graph_file.with_name(digest.hexdigest()[:24])
        for stale in set(folder.parent.glob("*")) - {folder, graph_file}:
            if stale.is_dir():
                shutil.rmtree(stale, ignore_errors=True)
            else:
                stale.unlink()
        return cls(folder, graph_file)

    def _path(self, name: str, position: int) -> Path:
        return self.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.{position}.npz"

    def get(self, name: str, position: int) -> TaskResult | None:
        arrays = saved_work(self._path(name, position), "record")
        return TaskResult(json.loads(arrays.pop("record").item()), arrays) if arrays else None

    def put(self, name: str, position: int, outcome: TaskResult) -> None:
        save_work(self._path(name, position), {"record": json.dumps(outcome.record).encode(), **outcome.arrays})

    def graph(self, find: Callable[[], Graph]) -> Graph:
        """Return the kept graph, or find and keep it."""
        if kept := saved_work(self.graph_file, *Graph._fields):
            return Graph(kept["neighbours"], kept["seconds"].item())
        graph = find()
        save_work(self.graph_file, graph._asdict())
        return graph
