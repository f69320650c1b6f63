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

    technique_name: str
    """This and `features` are for display alone. Nothing is ever rebuilt from them."""
    technique: Technique
    recipe: Recipe
    head: Head = HEADS[DEFAULT_HEAD]
    cache: str = ""
    features: str = ""
    setting: str = ""
    """Its features and head in words, as far as a sweep has several."""

    @property
    def name(self) -> str:
        return f"{self.technique_name} ({self.setting})" if self.setting else self.technique_name

    @property
    def spec(self) -> str | None:
        """The technique's SPEC. A user's own sampler has none, so it cannot be stored."""
        return self.technique.name if is_spec(self.technique) else None

    @property
    def head_spec(self) -> str | None:
        """The head's key in `HEADS`. A user's own classifier has none, so it cannot be stored."""
        return self.head.spec

    def entry(self) -> Entry:
        """Return the candidate as results.json holds it."""
        entry: Entry = {**self.technique.entry(), "name": self.name, "spec": self.spec, "head": self.head.name}
        entry |= {"head_spec": self.head_spec, "recipe": asdict(self.recipe), "cache": self.cache}
        if self.setting:
            entry |= {"technique": self.technique_name, "features": self.features, "setting": self.setting}
        return entry


def candidates_of(
    techniques: Mapping[str, Technique], heads: Sequence[Head], recipe: Recipe, caches: Mapping[str, str]
) -> list[Candidate]:
    """Return each technique under each head, on each of the caches, which are given by their names."""

    def setting(features: str, head: Head) -> str:
        return ", ".join(name for name, options in ((features, caches), (head.name, heads)) if len(options) > 1)

    return [
        Candidate(name, technique, recipe, head, cache, features, setting(features, head))
        for features, cache in caches.items()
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


def stored_technique(results: Results, entry: Entry) -> Technique:
    """Return the technique of a sweep's entry."""
    if not (spec := entry["spec"] if "spec" in entry else _spec_before_0_2(entry)):
        raise TwostageError(
            f"{entry['name']} in {results.folder} is a sampler of your own, which results cannot store. "
            "Pass the object to twostage.train as `technique`, or name another with --technique."
        )
    return technique_from(spec)


def stored_head(results: Results, entry: Entry) -> Head:
    """Return the head of a sweep's entry."""
    if not (spec := entry.get("head_spec", entry.get("head", DEFAULT_HEAD))):
        raise TwostageError(
            f"{entry['name']} in {results.folder} uses a classifier of your own, {entry['head']}, which a model file "
            f"cannot store. Fit it yourself on the cache's features, or choose from {', '.join(HEADS)} with --head."
        )
    return heads_named([spec], "from_report")[0]
