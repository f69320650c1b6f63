"""audit.html: what an audit found, as pictures, in one file that makes no requests."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from twostage.auditing.findings import Audit, Member, TestMatch, labels_of, matches_with
from twostage.auditing.label_issues import FOR_A_PERSON
from twostage.formats.cache import Cache
from twostage.report.samples import picture_uris
from twostage.report.templating import environment, inline

MOST_IN_A_SECTION = 160
MOST_IN_A_SET = 6


@dataclass(frozen=True)
class Tile:
    """One image on the page."""

    name: str
    label: str
    remark: str
    path: str
    """Blank for imported features."""
    digest: str


class Card(NamedTuple):
    """Images that are shown side by side."""

    tiles: list[Tile]
    hidden: int = 0


class Section(NamedTuple):
    cards: list[Card]
    total: int
    """The number of cards, with those for which there was no room."""


def _tile(cache: Cache, row: int, remark: str = "") -> Tile:
    dataset = cache.dataset
    label = dataset.classes[dataset.labels[row]] if dataset.labels[row] >= 0 else "unlabelled"
    return Tile(dataset.ids[row], label, remark, dataset.paths[row], cache.fingerprints.hashes[row])


def _firsts(rows: list[int], keys: Iterable[Hashable]) -> set[int]:
    """Return the first row with each key."""
    return set(dict(reversed(list(zip(keys, rows, strict=True)))).values())


def _set_card(cache: Cache, rows: list[int]) -> Card:
    """Return a set's card. Where not all fit, each label is shown first, and then each picture."""
    labels, pictures = (_firsts(rows, keys[rows].tolist()) for keys in (cache.dataset.labels, cache.links.pictures))
    shown = sorted(rows, key=lambda row: (row not in labels, row not in pictures))[:MOST_IN_A_SET]
    return Card([_tile(cache, row) for row in shown], len(rows) - len(shown))


def _match_card(cache: Cache, test: Cache, match: TestMatch) -> Card:
    rows = [*((row, "a copy") for row in match.copies), *((row, "a look-alike") for row in match.lookalikes)]
    shown = [_tile(cache, row, remark) for row, remark in rows[: MOST_IN_A_SET - 1]]
    return Card([_tile(test, match.test_row, "in the test set"), *shown], len(rows) - len(shown))


def _section(cards: Iterable[Card], total: int) -> Section:
    shown, room = [], MOST_IN_A_SECTION
    for card in cards:
        if (room := room - len(card.tiles)) < 0:
            break
        shown.append(card)
    return Section(shown, total)


def audit_html(found: Audit, cache: Cache, test: Cache | None) -> str:
    """Return the page of an audit whose `review` says where its table lies."""
    row_of = {name: row for row, name in enumerate(cache.dataset.ids)}

    def of_sets(sets: list[list[Member]]) -> Section:
        return _section((_set_card(cache, [row_of[member["image"]] for member in one]) for one in sets), len(sets))

    doubts = [
        _tile(
            cache, row_of[doubt["image"]], f"the model says {doubt['suggested']}, {doubt['suggested_probability']:.2f}"
        )
        for doubt in found["doubted"]
    ]
    sections = {
        "contradictions": of_sets(found["contradictions"]),
        "doubted": _section((Card([tile]) for tile in doubts), len(doubts)),
        "copies": of_sets([one for one in found["copies"] if len(labels_of(one)) < 2]),
        "lookalikes": of_sets(sorted(found["lookalikes"], key=lambda one: len(labels_of(one)) < 2)),
    }
    unmatched = 0
    if test and (overlap := found["overlap"]):
        shared = [row_of[item["image"]] for item in overlap["images"]]
        matches = matches_with(test.fingerprints, cache.fingerprints, shared)
        sections["test"] = _section((_match_card(cache, test, match) for match in matches), len(matches))
        unmatched = len(shared) - sum(len(match.copies) + len(match.lookalikes) for match in matches)
    tiles = [tile for section in sections.values() for card in section.cards for tile in card.tiles]
    pictures = picture_uris((tile.path, tile.digest) for tile in tiles)
    templates = environment()
    return templates.get_template("audit.html").render(
        found=found,
        test=str(test.path) if test else "",
        classes=dict(zip(cache.dataset.classes, cache.dataset.counts.tolist(), strict=True)),
        sections=sections,
        unmatched=unmatched,
        pictures=pictures,
        lost=sum(not uri for uri in pictures.values()),
        imported=any(not tile.path for tile in tiles),
        for_a_person=FOR_A_PERSON,
        style=inline(templates, "report.css", "audit.css"),
    )
