"""A sweep's finished work on disk, so that a stopped sweep resumes and a new candidate runs alone."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from twostage._runtime.checkpoints import Checkpoints, digest_of
from twostage.experiment.candidates import Candidate
from twostage.experiment.preparation import Experiment
from twostage.experiment.tasks import TaskResult
from twostage.formats.results import versions
from twostage.sampling.neighbors.graph import Graph


class FitStore:
    """The fits of one experiment, and its neighbour graph, which also serves other recipes, seeds and splits."""

    def __init__(self, report: Path, experiment: Experiment, candidates: Sequence[Candidate]) -> None:
        """Open the store in a report's folder, and delete what no longer applies."""
        plan, data, test = experiment.plan, experiment.training_data, experiment.test
        code = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
        features = digest_of(experiment.cache.digest, plan.cohort.rows, versions(), *code)
        folds = [rows for fold in plan.folds for rows in (fold.training, *fold.scored.values())]
        tested = (test.cache.digest, test.cohort.rows) if test else ()
        recipes = sorted({repr(candidate.recipe) for candidate in candidates})
        fits = digest_of(features, experiment.protocol, recipes, data.classes, data.labels, *tested, *folds)
        self._graph = Checkpoints(report / ".fits", "", features)
        self._fits = Checkpoints(report / ".fits" / f"{features}-fits", "", fits)
        self._graph.discard_others()
        self._fits.discard_others()
        # A user's own sampler has no SPEC, so there is no telling whether a stored fit is of the same one.
        self._names = {c.name: digest_of(spec, c.head.name, c.recipe) for c in candidates if (spec := c.spec)}

    def get(self, name: str, position: int) -> TaskResult | None:
        arrays = self._fits.load(f"{self._names[name]}.{position}", "record") if name in self._names else None
        return TaskResult(json.loads(arrays.pop("record").item()), arrays) if arrays else None

    def put(self, name: str, position: int, result: TaskResult) -> None:
        # A fit that was skipped or failed may have lacked only memory, so it is tried again next time.
        if name in self._names and "status" not in result.record:
            record = json.dumps(result.record).encode()
            self._fits.save(f"{self._names[name]}.{position}", {"record": record, **result.arrays})

    def graph(self, find: Callable[[], Graph]) -> Graph:
        """Return the stored graph, or find and store it."""
        if kept := self._graph.load("graph", *Graph._fields):
            return Graph(kept["neighbours"], kept["seconds"].item())
        graph = find()
        self._graph.save("graph", graph._asdict())
        return graph
