"""Views of a sweep that chose between features or heads, and so has too many entries to show side by side."""

from typing import Any

from twostage.formats.schema import CacheRecord, Entry, ResultsRecord
from twostage.formats.subgroups import featured_name

_MOST_LISTED = 12


def caches_of(data: ResultsRecord) -> list[CacheRecord]:
    """Return the record of each cache that a sweep ran on. With one cache, the results themselves hold its keys."""
    alone: Any = data
    return data.get("caches") or [alone]


def cache_of(data: ResultsRecord, entry: Entry) -> CacheRecord:
    """Return the record of the cache that an entry used."""
    return next(own for own in caches_of(data) if "caches" not in data or own["name"] == entry["features"])


def technique_of(entry: Entry) -> str:
    """Return an entry's name without its features and head."""
    return entry.get("technique", entry["name"])


def setting_of(entry: Entry) -> str:
    """Return the features and head that an entry's name ends with, or nothing where the sweep had one of each."""
    return entry.get("setting", "")


def featured_entry(data: ResultsRecord) -> Entry:
    return next(entry for entry in data["techniques"] if entry["name"] == featured_name(data))


def alongside(data: ResultsRecord) -> list[Entry]:
    """Return the entries with the featured one's features and head, best first."""
    setting = setting_of(featured_entry(data))
    return [entry for entry in data["techniques"] if setting_of(entry) == setting]


def leaders(data: ResultsRecord) -> dict[str, Entry]:
    """Return the best entry of each setting, best first. That of a setting where nothing ran has no scores."""
    found: dict[str, Entry] = {}
    for entry in data["techniques"]:
        found.setdefault(setting_of(entry), entry)
    return found


def shortlist(data: ResultsRecord) -> list[Entry]:
    """Return all entries or, of many in several settings, each setting's best, the picks and the baselines."""
    best = leaders(data)
    if len(best) == 1 or len(data["techniques"]) <= _MOST_LISTED:
        return data["techniques"]
    names = {featured_name(data), *data["beats"], *(entry["name"] for entry in best.values())}
    picks = [own.get("recommended") for own in caches_of(data)]
    return [entry for entry in data["techniques"] if entry["name"] in names or entry["name"] in picks]


def grid(data: ResultsRecord) -> dict[str, list[Entry]]:
    """Return by technique its entry in each setting, in the order of `leaders`."""
    entries = {(technique_of(entry), setting_of(entry)): entry for entry in data["techniques"]}
    settings = list(leaders(data))
    return {name: [entries[name, setting] for setting in settings] for name in map(technique_of, alongside(data))}


def notes(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Return each technique's distinct notes as sentences, with the entries that have them."""
    found: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        if entry["note"]:
            found.setdefault((technique_of(entry), entry["note"]), []).append(entry)
    return {
        f"{own[0]['name'] if len(own) == 1 else f'{technique} ({len(own)} candidates)'}: {note}.": own
        for (technique, note), own in found.items()
    }
