"""The one thing that is compared, stored and retrained."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from twostage.errors import TwostageError
from twostage.formats.results import Results
from twostage.formats.schema import Entry
from twostage.heads.protocol import Head
from twostage.heads.recipes import Recipe
from twostage.heads.table import DEFAULT_HEAD, HEADS, heads_named
from twostage.sampling.specs import is_spec, technique_from
from twostage.sampling.techniques import TECHNIQUES, Family, Technique


@dataclass(frozen=True)
class Candidate:
    """A technique, and a head with its recipe, on the features of one cache."""

    name: str
    """For display alone. Nothing is ever rebuilt from it."""
    technique: Technique
    recipe: Recipe
    head: Head = HEADS[DEFAULT_HEAD]
    cache: str = ""

    @property
    def spec(self) -> str | None:
        """The technique's SPEC. A user's own sampler has none, so it cannot be stored."""
        return self.technique.name if is_spec(self.technique) else None

    def entry(self) -> Entry:
        """Return the candidate as results.json holds it."""
        stored: Entry = {"spec": self.spec, "head": self.head.name, "recipe": asdict(self.recipe), "cache": self.cache}
        return {**self.technique.entry(), "name": self.name, **stored}


def candidates_of(
    techniques: Mapping[str, Technique], heads: Sequence[Head], recipe: Recipe, cache: str
) -> list[Candidate]:
    """Return each technique under each head. The head is part of the name only where there are several."""
    return [
        Candidate(f"{name} ({head.name})" if len(heads) > 1 else name, technique, recipe, head, cache)
        for head in heads
        for name, technique in techniques.items()
    ]


def _spec_before_0_2(entry: Entry) -> str | None:
    """Return the SPEC of an entry that stores none, from the descriptions and options of its techniques."""
    parts = sorted(
        (t for t in TECHNIQUES if t.strength in entry["strength"]), key=lambda t: entry["strength"].index(t.strength)
    )
    if entry["family"] == Family.CUSTOM or not parts:
        return None
    given = entry["options"]
    return "+".join(
        part.name + "".join(f":{key}={given[key]}" for key, default in part.options.items() if given[key] != default)
        for part in parts
    )


def stored_candidate(results: Results, name: str) -> Candidate:
    """Return the candidate that a sweep showed under a name."""
    entry, data = results[name], results.data
    if not (spec := entry["spec"] if "spec" in entry else _spec_before_0_2(entry)):
        raise TwostageError(
            f"{name} in {results.folder} is a sampler of your own, which results cannot store. "
            "Pass the object to twostage.train as `technique`, or name another with --technique."
        )
    recipe = Recipe.from_record(entry.get("recipe") or data["protocol"]["recipe"])
    head = heads_named([entry.get("head", DEFAULT_HEAD)], "from_report")[0]
    return Candidate(name, technique_from(spec), recipe, head, entry.get("cache", data["cache"]))
