"""What an audit found, image by image."""

from collections.abc import Iterator

from twostage.auditing.findings import Audit, Member, labels_of


def suggested_labels(found: Audit) -> dict[str, str]:
    """Return the class suggested for each doubted image, and for its copies, whose labels must change with it."""
    copies = {member["image"]: members for members in found["copies"] for member in members}
    return {
        member["image"]: doubt["suggested"]
        for doubt in found["doubted"]
        for member in copies.get(doubt["image"], [doubt])
    }


def _in_sets(sets: list[list[Member]], words: str) -> Iterator[tuple[str, str]]:
    """Yield each image with a note that names another of its set."""
    for members in sets:
        labels, (first, second, *_) = labels_of(members), members
        differing = f" (labelled {' / '.join(labels)})" if len(labels) > 1 else ""
        for member in members:
            other = second if member is first else first
            yield member["image"], f"{words} {other['image']}{differing}"


def notes(found: Audit) -> dict[str, str]:
    """Return what was found of each flagged image, the gravest first, with the images of a set together."""
    contradictions = dict(_in_sets(found["contradictions"], "contradiction: a copy of"))
    shared = found["overlap"]["images"] if found["overlap"] else []
    alike = "in a set of look-alikes with"
    parts: dict[str, list[str]] = {}
    for image, note in (
        *contradictions.items(),
        *((image, "doubtful label") for image in suggested_labels(found)),
        *_in_sets([members for members in found["lookalikes"] if len(labels_of(members)) > 1], alike),
        *((item["image"], f"shares its {item['shares']} with the test set") for item in shared),
        *((image, note) for image, note in _in_sets(found["copies"], "a copy of") if image not in contradictions),
        *_in_sets([members for members in found["lookalikes"] if len(labels_of(members)) < 2], alike),
    ):
        parts.setdefault(image, []).append(note)
    return {image: ", ".join(own) for image, own in parts.items()}
