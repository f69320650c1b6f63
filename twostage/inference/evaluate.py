"""Outside validation: a finished model on labelled images that it has never seen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from twostage._runtime.files import relative_location
from twostage.data.duplicates.sets import first_of_each
from twostage.data.records import Dataset, announce
from twostage.errors import ArgumentError, TwostageError
from twostage.evaluation.classes import Merges, members_of
from twostage.evaluation.cohorts import Cohort, labelled
from twostage.evaluation.copies import has_copies
from twostage.evaluation.intervals import LEVEL, RESAMPLES, resample
from twostage.evaluation.outside import findings, outside_metrics, thin_cautions
from twostage.evaluation.subgroups import subgroup_gaps, subgroup_scores, subgroups_of
from twostage.formats.model import Model, describe_model
from twostage.formats.predictions import Predictions
from twostage.formats.results import Results, Scored, versions
from twostage.formats.schema import Entry, ProtocolRecord, ResultsRecord
from twostage.formats.validation import STAGE, ModelRecord, Outside, Validation, with_outside
from twostage.inference.identity import model_digest
from twostage.inference.inputs import Inputs
from twostage.inference.merging import ClassMerge
from twostage.inference.predict import apply_model
from twostage.inference.scoring import Scorable, scorable

SEEN = "the model was trained on its picture, id, lesion or patient"
_SHIFTED = (
    "As a whole, these images are unlike those that the model was trained on, as with another camera, clinic or "
    "preparation. For this source, go by these scores and not by those on the model's card."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What `evaluate` was asked for."""

    model: Model
    sources: list[Path]
    folder: Path
    merge: Merges
    by: Sequence[str]
    specificity: float
    seed: int

    def __post_init__(self) -> None:
        if not 0 < self.specificity < 1:
            raise ArgumentError(f"--specificity must be above 0 and below 1, as in 0.9, not {self.specificity:g}.")
        if self.seed < 0:
            raise ArgumentError("--seed must be 0 or more.")

    @property
    def locations(self) -> list[str]:
        return sorted(relative_location(source, self.folder) for source in self.sources)

    def check(self, dataset: Dataset) -> None:
        """Refuse labels and options that do not fit, before any image is embedded."""
        if not dataset.classes:
            raise ArgumentError("the images have no labels. Give --labels, or put them in class folders.", "labels")
        ClassMerge(self.model, dataset, self.merge)
        if self.by and not dataset.metadata:
            raise ArgumentError("--by needs metadata, and these images have none. Give a table with --metadata.")
        for column in self.by:
            subgroups_of(dataset, column)

    def require_same(self, earlier: Results) -> None:
        """Refuse to replace results unless they are of this very model, on the same inputs."""
        if earlier.data["stage"] != STAGE:
            raise TwostageError(f"{earlier.folder} holds the results of `{earlier.data['stage']}`.")
        outside = Validation.of(earlier.data).outside
        if outside["model"]["digest"] != model_digest(self.model):
            raise TwostageError(f"{earlier.folder} is about another model, then at {outside['model']['path']}.")
        if outside["locations"] != self.locations:
            raise TwostageError(f"{earlier.folder} is about other images: {earlier.data['source']}.")


def _model_record(model: Model) -> ModelRecord:
    card = describe_model(model)
    return {
        "path": str(model.path),
        "digest": model_digest(model),
        "classes": list(model.classes),
        "card": {key: card[key] for key in ("technique", "decision_rule", "training_data", "scored_by", "metrics")},
    }


def _new_images(found: Scorable, model: Model, known_classes: int) -> Cohort:
    """Return the labelled images that the model has not seen. The others are listed in `dataset.left_out`."""
    seen = np.zeros(len(found.cohort.rows), bool)
    seen[found.with_seen.rows] = True
    seen[found.new.rows] = False
    cohort = labelled(found.cohort.without(seen, SEEN), {}, ())
    gone = cohort.dataset.left_out[len(found.cohort.dataset.left_out) :]
    if not (cohort.dataset.labels < known_classes).any():
        why = "".join(f" Left out {n:,}: {reason}." for reason, n in Counter(item.reason for item in gone).items())
        raise TwostageError(
            f"no labelled image of its classes is new to {model.path}.{why} Name images that it was not trained on, "
            "and rename files that only happen to share a name with those."
        )
    announce(gone)
    return cohort


def _protocol(request: Request, cohort: Cohort, rows: Predictions, classes: tuple[str, ...]) -> ProtocolRecord:
    """Return the record of the scored rows. `images` and `counts` are of distinct pictures, as the scores are."""
    counts = np.bincount(rows.labels[first_of_each(rows.pictures)], minlength=len(classes))
    protocol: ProtocolRecord = {
        "name": "outside",
        "description": "a finished model on images that it was not trained on",
        "grouping": cohort.grouping(),
        "folds": 1,
        "split": None,
        "split_column": None,
        "repeats": 1,
        "seed": request.seed,
        "rank_by": "balanced_accuracy",
        "images": int(counts.sum()),
        "counts": dict(zip(classes, counts.tolist(), strict=True)),
        "intervals": f"{LEVEL:.0%}, from {RESAMPLES:,} stratified bootstrap resamples of groups, "
        "widened for classes with few groups",
        "cautions": list(thin_cautions(rows, classes)),
        "merge": {name: [one for one, _ in members_of({name: members})] for name, members in request.merge.items()},
    }
    if has_copies(rows.pictures):
        protocol["weighting"] = (
            f"Each picture counts once in every score: {len(rows):,} files are {counts.sum():,} distinct pictures."
        )
    return protocol


def _entry(request: Request, cohort: Cohort, rows: Predictions, merge: ClassMerge) -> Entry:
    weights = resample(rows.known, request.seed)
    setting = merge.classes, merge.positive, weights
    masks = {column: subgroups_of(cohort.dataset, column) for column in request.by}
    entry: dict[str, Any] = {
        "name": Path(request.model).stem,
        "family": "model",
        "status": "ok",
        "note": "",
        "seconds": 0.0,
        "rank": 1,
        "training": None,
        "validation": None,
        "test": outside_metrics(rows, cohort.dataset.classes, merge.positive, weights, request.specificity),
        "test_subgroups": {column: subgroup_scores(rows, own, *setting) for column, own in masks.items()},
        "subgroup_gaps": {"test": {column: subgroup_gaps(rows, own, *setting) for column, own in masks.items()}},
    }
    return cast(Entry, entry)


def evaluate(request: Request, inputs: Inputs) -> Results:
    """Return results in a sweep's layout, with one entry whose metrics are under `test`."""
    model, merge = request.model, ClassMerge(request.model, inputs.dataset, request.merge)
    predicted = apply_model(model, inputs, merge)
    found = scorable(model, inputs, merge, predicted.decision, predicted.probabilities)
    cohort = _new_images(found, model, len(merge.classes))
    outputs = cohort.select(predicted.decision), cohort.select(predicted.probabilities)
    rows = cohort.predictions(np.arange(len(cohort.rows)), *outputs)
    entry, protocol = _entry(request, cohort, rows, merge), _protocol(request, cohort, rows.known, merge.classes)
    if predicted.shift_warning:
        protocol["cautions"].insert(0, _SHIFTED)
    distinct = cohort.rows[rows.known.rows[first_of_each(rows.known.pictures)]]
    outside: Outside = {
        "model": _model_record(model),
        "locations": request.locations,
        "seen": len(found.with_seen) - len(found.new),
        "unknown_classes": found.unknown_classes,
        "unfamiliar": int(predicted.unfamiliar[distinct].sum()) if model.familiarity else None,
        "specificity": request.specificity,
    }
    more = len(request.sources) - 1
    data: ResultsRecord = {
        "stage": STAGE,
        "source": f"{request.sources[0]}" + (f" and {more:,} more" if more else ""),
        "embedder": model.embedder.attribute(),
        "protocol": protocol,
        "classes": list(merge.classes),
        "positive": None if merge.positive is None else merge.classes[merge.positive],
        "best": entry["name"],
        "tied": [],
        "beats": {},
        "versions": versions(),
        "techniques": [entry],
        "left_out": [item._asdict() for item in cohort.dataset.left_out],
    }
    data = with_outside(data, outside)
    data["verdict"] = findings(Validation.of(data))
    # Stored results always name their images `validation`, and take `test` to be the same where it is absent.
    kept = Scored({entry["name"]: {"test": rows}}, dict.fromkeys(("validation", "test"), cohort.images()))
    return Results(data, lambda: kept)
