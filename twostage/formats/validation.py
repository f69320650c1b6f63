"""What the results.json of `evaluate` holds beside a sweep's keys. docs/validation.md explains each."""

from typing import Any, NamedTuple, TypedDict, cast

from twostage.formats.schema import Metrics, ResultsRecord, metrics_of
from twostage.formats.subgroups import breakdowns, gap_sentences, subgroup_rows
from twostage.formats.summary import aligned_lines

STAGE = "evaluate"


class Brier(TypedDict):
    score: float
    interval: list[float]
    without_model: float
    """The score of giving every image the classes' frequencies in these data."""


class CalibrationCurve(TypedDict):
    """A value in each list for each bin."""

    predicted: list[float]
    observed: list[float]
    images: list[float]
    mean_predicted: float
    mean_observed: float


class DecisionCurve(TypedDict):
    """The net benefit at each threshold of acting on the model, and of acting on every image."""

    thresholds: list[float]
    model: list[float]
    everyone: list[float]


class AtSpecificity(TypedDict):
    sensitivity: float
    interval: list[float]
    specificity: float
    """The one that was reached, which is the wanted one or more."""
    threshold: float | None
    """The least probability that is called the class. None where no image can be."""


class ModelRecord(TypedDict):
    path: str
    digest: str
    classes: list[str]
    """Before any merge."""
    card: dict[str, Any]


class Outside(TypedDict):
    """The key `outside` of results.json."""

    model: ModelRecord
    locations: list[str]
    """Of the inputs, as seen from the report's folder."""
    seen: int
    """How many images were left out because the model was trained on their picture, lesion or patient."""
    unknown_classes: dict[str, int]
    unfamiliar: int | None
    """How many of the scored images are. None for a model that cannot tell."""
    specificity: float


class Validation(NamedTuple):
    """The parts of the results of `evaluate` that all of its texts, tables and figures need."""

    data: ResultsRecord
    outside: Outside
    metrics: Metrics

    @classmethod
    def of(cls, data: ResultsRecord) -> Validation:
        return cls(data, cast(dict[str, Outside], data)["outside"], metrics_of(data["techniques"][0], "test"))

    @property
    def development(self) -> Metrics:
        """The held-out metrics on the model's card, which are empty if they describe other classes."""
        model = self.outside["model"]
        return model["card"]["metrics"] if model["classes"] == self.data["classes"] else {}


def with_outside(data: ResultsRecord, outside: Outside) -> ResultsRecord:
    return cast(ResultsRecord, {**data, "outside": outside})


def as_text(data: ResultsRecord) -> str:
    """Return the subgroups, the cautions and the findings."""
    subgroups = [
        [*aligned_lines(subgroup_rows(breakdown)), *gap_sentences(breakdown)]
        for breakdown in breakdowns(data, data["best"])
    ]
    return "\n\n".join(
        "\n".join(block) for block in (*subgroups, data["protocol"]["cautions"], data["verdict"]) if block
    )
