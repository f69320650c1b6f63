"""The report's terms, and the facts about `Results` that several of its parts need."""

from collections.abc import Mapping
from typing import Any

from twostage._runtime.messages import listed
from twostage.formats.choices import alongside, caches_of, shortlist
from twostage.formats.results import Results
from twostage.formats.schema import METRIC_TITLES, Entry, Part
from twostage.formats.subgroups import featured_name
from twostage.report.many_classes import Shown, shown_classes

TITLES = METRIC_TITLES | {"one_vs_rest_accuracy": "one-against-the-rest mean accuracy"}
_SWEEP_METRICS = ("balanced_accuracy", "auc", "macro_f1", "mcc", "accuracy")
_RUN_METRICS = (
    "balanced_accuracy",
    "accuracy",
    "macro_precision",
    "macro_recall",
    "macro_f1",
    "mcc",
    "one_vs_rest_accuracy",
)


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def is_finetuned(results: Results) -> bool:
    return bool(results.data["stage"] == "finetune")


def has_settings(results: Results) -> bool:
    """Return whether the entries differ in their features or heads."""
    return "choices" in results.data


def noun(results: Results) -> str:
    return "run" if is_finetuned(results) else "candidate" if has_settings(results) else "technique"


def source(results: Results) -> str:
    """Return the caches, or the images that were fine-tuned on."""
    return results.data.get("source") or listed([own.get("cache", "") for own in caches_of(results.data)])


def test_source(results: Results) -> str:
    return listed(list(dict.fromkeys(own["test_cache"] for own in caches_of(results.data))))


def ranked_by(results: Results) -> str:
    return str(results.data["protocol"]["rank_by"])


def _record(results: Results) -> Mapping[str, Any]:
    """Return results.json, to read keys that older results and fine-tuning lack."""
    return results.data


def protocol_of(results: Results) -> Mapping[str, Any]:
    return results.data["protocol"]


def unit(results: Results) -> str:
    """Return what the scores count: `image` or `lesion`."""
    return str(protocol_of(results).get("unit", "image"))


def advice(results: Results) -> list[str]:
    return list(_record(results).get("advice") or ())


def learning_curve(results: Results) -> Mapping[str, Any] | None:
    return _record(results).get("learning_curve")


def recommended(results: Results) -> str | None:
    return _record(results).get("recommended")


def featured(results: Results) -> Entry:
    """Return the entry that is shown in detail: the recommended one, or else the best."""
    return results[featured_name(results.data)]


def scored(results: Results) -> list[Entry]:
    """Return the entries that have metrics, best first."""
    return with_scores(results.techniques)


def in_detail(results: Results) -> list[Entry]:
    """Return the entries that have figures: the shortlist, and all that have the featured one's features and head."""
    names = {entry["name"] for entry in (*shortlist(results.data), *alongside(results.data))}
    return [entry for entry in results.techniques if entry["name"] in names]


def with_scores(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry["validation"]]


def held_out_parts(results: Results) -> list[Part]:
    return ["validation", "test"] if results[results.best].get("test") else ["validation"]


def headline_metrics(results: Results) -> list[str]:
    """Return the metrics of the summary tables, the one that ranks first."""
    return list(dict.fromkeys([ranked_by(results), *(_RUN_METRICS if is_finetuned(results) else _SWEEP_METRICS)]))


def drawn_classes(results: Results, most: int) -> list[int]:
    """Return the labels that a figure tells apart: all of them, or the rarest."""
    counts = [results.data["protocol"]["counts"][name] for name in results.data["classes"]]
    return sorted(sorted(range(len(counts)), key=counts.__getitem__)[:most])


def tabled_classes(results: Results) -> Shown:
    """Return the classes that a table or chart has room for."""
    return shown_classes({name: results.data["protocol"]["counts"][name] for name in results.data["classes"]})


def standing(results: Results, entry: Entry) -> str:
    """Return `best`, `tied`, `failed`, `skipped` or nothing."""
    if not entry["validation"]:
        return str(entry["status"])
    return "best" if entry["name"] == results.best else "tied" if entry["name"] in results.tied else ""


def marks(results: Results, entry: Entry) -> str:
    """Return what follows an entry's name: whether it is recommended, and its standing."""
    return ", ".join(filter(None, ["recommended" * (entry["name"] == recommended(results)), standing(results, entry)]))
