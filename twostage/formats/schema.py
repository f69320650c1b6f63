"""The layout of results.json. docs/formats.md explains each key."""

from typing import Any, Literal, NotRequired, TypedDict

FROZEN = "frozen"
"""The entry that the runs of `finetune` are compared with."""

type Part = Literal["training", "validation", "test", "leaky"]
PARTS: tuple[Part, ...] = ("training", "validation", "test")

type Metrics = dict[str, Any]
"""A value for each metric by its name, and `intervals`, `confusion` and `per_class`."""

METRIC_TITLES = {
    "balanced_accuracy": "balanced accuracy",
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "mcc": "MCC",
    "auc": "AUC",
    "partial_auc": "partial AUC",
    "average_precision": "average precision",
    "macro_precision": "macro precision",
    "macro_recall": "macro recall",
    "ece": "ECE",
}
"""The metrics that can rank, as a sentence names them."""


class Difference(TypedDict):
    difference: float
    interval: list[float]


type ShortcutKind = Literal["column", "files", "frame", "border"]


class Shortcut(TypedDict):
    """Something besides the lesion that gives the class away."""

    kind: ShortcutKind
    column: str | None
    cue: str
    """What a sentence calls it."""
    label: str
    """The class that it gives away best."""
    auc: float
    """For that class against the rest, from the cue alone."""
    technique: str
    """Whose validation scores are in `sources`."""
    sources: dict[str, Metrics]
    statement: str


class CurvePoint(TypedDict):
    share: float
    """Of each fold's training groups."""
    images: int
    score: float
    interval: list[float]


class LearningCurve(TypedDict):
    """The recommended candidate's validation score with fewer training images."""

    technique: str
    metric: str
    points: list[CurvePoint]
    statement: str


type ChoiceKind = Literal["features", "technique", "head"]
CHOICE_TITLES: dict[ChoiceKind, str] = {"features": "features", "technique": "techniques", "head": "heads"}
"""The choices that make a candidate, in the order that they are stated, and what their options are called."""


class Option(TypedDict):
    name: str
    score: float
    """The ranking metric's mean over all options of the other choices."""
    lead: float
    """The chosen option's score less this one's."""
    interval: list[float]
    shown: bool
    """Whether that is more than chance explains."""


class Choice(TypedDict):
    """How much the features, the technique or the head matter."""

    kind: ChoiceKind
    chosen: str
    options: list[Option]
    """Best first."""
    statement: str


class CacheRecord(TypedDict, total=False):
    """One of the caches that a sweep compared."""

    name: str
    cache: str
    cache_digest: str
    cache_location: str
    test_cache: str
    test_digest: str
    embedder: dict[str, Any]
    map: list[list[float]]
    recommended: str | None
    """Among this cache's entries."""


class Entry(TypedDict, total=False):
    """One candidate: what it is, how its fits went and how it scored."""

    name: str
    """For display alone. The candidate is `spec`, `head_spec`, `recipe` and `cache`."""
    spec: str | None
    """None for a user's own sampler."""
    head: str
    head_spec: str | None
    """None for a user's own classifier."""
    recipe: dict[str, Any]
    cache: str
    technique: str
    features: str
    setting: str
    """These three are for display, where a sweep has several caches or heads: `name` is `technique (setting)`."""
    family: str
    options: dict[str, Any]
    strength: str
    weakness: str
    status: str
    note: str
    seconds: float
    rank: int | None
    counts_before: dict[str, int]
    counts_after: dict[str, int] | None
    history: dict[str, list[float]] | None
    training: Metrics | None
    validation: Metrics | None
    test: Metrics | None
    leaky: Metrics | None
    differences: dict[str, Difference]
    subgroups: dict[str, dict[str, Metrics]]
    test_subgroups: dict[str, dict[str, Metrics]]
    subgroup_gaps: dict[Part, dict[str, list[Any]]]
    """Of the recommended entry, or else the best: by part and column, each `formats.subgroups.Gap`."""
    map: dict[str, Any] | None
    weights: dict[str, float]
    added_views: dict[str, list[str]]
    model: str


class ProtocolRecord(TypedDict):
    """How the rows were split, grouped and trained on."""

    name: str
    description: str
    grouping: str
    folds: int
    split: str | None
    split_column: str | None
    repeats: int
    seed: int
    rank_by: str
    images: int
    counts: dict[str, int]
    intervals: str
    cautions: list[str]
    weighting: NotRequired[str]
    """How copies were counted. It is absent where there are none."""
    unit: NotRequired[str]
    """What counts once in a score: "image" or "lesion"."""
    thin_classes: NotRequired[dict[str, int]]
    """The number of groups in each class that was too thin to score, and was left out."""
    losses: NotRequired[dict[str, dict[str, int]]]
    """By class and then by reason, the number of labelled images that were left out."""
    unknown_test_classes: NotRequired[dict[str, int]]
    recipe: NotRequired[dict[str, Any]]
    training: NotRequired[str]
    leaky_split: NotRequired[str | None]
    merge: NotRequired[dict[str, list[str] | str]]
    drop: NotRequired[list[str]]
    device: NotRequired[str]


class ResultsRecord(TypedDict, total=False):
    """The whole file."""

    format_version: int
    stage: str
    command: str
    versions: dict[str, str]
    synthetic: bool
    only_highest_scores: bool
    cache: str
    cache_digest: str
    cache_location: str
    test_cache: str
    test_digest: str
    caches: list[CacheRecord]
    """Only where there are several. The keys above are then those of the recommended entry's cache, or the best's."""
    choices: list[Choice]
    """Only where there are several caches or heads."""
    source: str
    training_digest: str
    embedder: dict[str, Any]
    protocol: ProtocolRecord
    classes: list[str]
    positive: str | None
    best: str
    tied: list[str]
    beats: dict[str, list[str]]
    recommended: str | None
    """None where nothing is shown to be better than chance. Releases before 0.2 lack this key and the next two."""
    advice: list[str]
    learning_curve: LearningCurve
    verdict: list[str]
    shortcuts: list[Shortcut]
    """Releases before 0.2 did not look for any, and lack this key."""
    techniques: list[Entry]
    left_out: list[dict[str, str]]
    map: list[list[float]]


def metrics_of(entry: Entry, part: Part) -> Metrics:
    """Return an entry's metrics on one part, which are empty if it was not scored there."""
    return entry.get(part) or {}
