"""An audit in a few sentences, the gravest first."""

from collections import Counter
from collections.abc import Iterator

from twostage._runtime.messages import listed
from twostage.auditing.findings import Audit, labels_of

_MOST_NAMED = 5


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _contradictions(found: Audit) -> Iterator[str]:
    kinds = Counter(tuple(labels_of(members)) for members in found["contradictions"]).most_common()
    for labels, count in kinds[:_MOST_NAMED]:
        named = f"both {listed(labels)}" if len(labels) == 2 else f"{_some(list(labels))} at once"
        yield f"{_counted(count, 'picture is', 'pictures are')} {named}."
    if rest := sum(count for _, count in kinds[_MOST_NAMED:]):
        yield f"{_counted(rest, 'more picture has', 'more pictures have')} other contradictory labels."


def _some(names: list[str]) -> str:
    return listed(
        names if len(names) <= _MOST_NAMED + 1 else [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]
    )


def _sentences(found: Audit) -> Iterator[str]:
    yield from _contradictions(found)
    yield from (shortcut["statement"] for shortcut in found["shortcuts"])
    if overlap := found["overlap"]:
        for what, count in overlap["counts"].items():
            yield f"{_counted(count, 'image shares its', 'images share their')} {what} with the test set."
        if not overlap["images"]:
            yield "Nothing was found that the test set shares."
    if copies := found["copies"]:
        files = sum(map(len, copies))
        yield f"{_counted(len(copies), 'picture occurs', 'pictures occur')} more than once, as {files:,} images."
    if sets := found["lookalikes"]:
        mixed = sum(len(labels_of(members)) > 1 for members in sets)
        differing = f" The labels differ within {_counted(mixed, 'set', 'sets')}." if mixed else ""
        yield f"{sum(map(len, sets)):,} images form {_counted(len(sets), 'set', 'sets')} of look-alikes.{differing}"
    if not copies and not sets:
        yield "No copies or look-alikes were found."
    if thin := list(found["thin_classes"]):
        yield f"{_counted(len(thin), 'class has', 'classes have')} fewer groups than folds: {_some(thin)}."
    if doubts := len(found["doubted"]):
        yield f"{_counted(doubts, 'label that a model doubts is', 'labels that a model doubts are')} listed for review."


def summed_up(found: Audit) -> Audit:
    """Return the audit with its summary."""
    return {**found, "summary": list(_sentences(found))}
