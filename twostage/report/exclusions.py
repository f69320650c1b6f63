"""What became of every image, from the folder to the score."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from twostage._runtime.messages import listed
from twostage.data.labelling import NO_IMAGE, NOT_ONE_HOT, TWO_LABELS
from twostage.formats.results import Results
from twostage.formats.schema import Part, metrics_of
from twostage.report.terms import protocol_of, source, test_source, unit

_OF_TEST_SET = "test set: "
_TOO_THIN = "Too thin to score"
# An image whose table row is faulty is left out again, as having no label.
_NOT_IMAGES = (
    NO_IMAGE,
    NOT_ONE_HOT,
    TWO_LABELS,
    "a link to a folder that is read already",
    "a folder that cannot be read",
    "a hidden or system file or folder",
)


class Flow(NamedTuple):
    """One set of images. Each of them is in exactly one count of `left_out` or of `used`."""

    name: str
    left_out: dict[str, int]
    used: dict[str, int]
    not_images: dict[str, int]
    """Table rows, folders and hidden files that were passed over."""

    @property
    def found(self) -> int:
        return sum(self.left_out.values()) + sum(self.used.values())


def _scored_ids(results: Results, part: Part) -> set[str]:
    """Return the images that count in a part's scores."""
    rows = results.predictions[results.best].get(part)
    return set(rows.known.ids) if rows else set()


def _flow(name: str, reasons: Counter[str], used: dict[str, int]) -> Flow:
    images = {reason: count for reason, count in reasons.items() if reason not in _NOT_IMAGES}
    others = {reason: count for reason, count in reasons.items() if reason in _NOT_IMAGES}
    return Flow(name, images, {use: count for use, count in used.items() if count}, others)


def flows(results: Results) -> list[Flow]:
    """Return the flow of the images, and that of a separate test set."""
    data, is_apart = results.data, bool(results.data.get("test_cache"))
    reasons = [item["reason"] for item in data["left_out"]]
    validated, tested = _scored_ids(results, "validation"), _scored_ids(results, "test")
    only_tested = 0 if is_apart else len(tested - validated)
    used = {
        "only trained on": data["protocol"]["images"] - len(validated) - only_tested,
        "scored for validation, by a fit that had not trained on them": len(validated),
        "scored as test images": only_tested,
    }
    own = Counter(reason for reason in reasons if not reason.startswith(_OF_TEST_SET))
    found = [_flow(source(results), own, used)]
    if is_apart:
        of_test = Counter(reason.removeprefix(_OF_TEST_SET) for reason in reasons if reason.startswith(_OF_TEST_SET))
        of_test += {"training lacks the class": len(results.images["test"].ids) - len(tested)}
        found.append(_flow(test_source(results), of_test, {"scored as test images": len(tested)}))
    return found


def _unknown_test_classes(results: Results) -> dict[str, int]:
    calls = metrics_of(results[results.best], "test").get("unknown_classes", {})
    counted = {name: round(sum(called.values())) for name, called in calls.items()}
    return dict(protocol_of(results).get("unknown_test_classes") or counted)


def scope_sentences(results: Results) -> Iterator[str]:
    """Yield what the scores count, and what they leave out."""
    protocol = protocol_of(results)
    if unit(results) != "image":
        yield f"Each {unit(results)} counts once in the scores, however many images it has."
    if unknown := _unknown_test_classes(results):
        names = listed([f"{name} ({count:,})" for name, count in unknown.items()])
        yield f"No score includes the test images of classes that training lacks: {names}."
    thin = protocol.get("thin_classes")
    if thin and not any(caution.startswith(_TOO_THIN) for caution in protocol["cautions"]):
        names = listed([f"{name} ({count:,} group{'s' * (count != 1)})" for name, count in thin.items()])
        yield f"{_TOO_THIN}, and left out: {names}."
    losses = []
    for name, reasons in protocol.get("losses", {}).items():
        if lost := sum(reasons.values()):
            kept = protocol["counts"].get(name)
            why = "; ".join(f"{reason}: {count:,}" if len(reasons) > 1 else reason for reason, count in reasons.items())
            losses.append(f"{name} {lost:,}{f' of {lost + kept:,}' if kept else ''} ({why})")
    if losses:
        yield f"Images that each class lost to exclusions: {listed(losses)}."
