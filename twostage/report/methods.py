"""A manuscript's methods paragraph, from what was really run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from twostage._runtime.messages import listed
from twostage.formats.choices import notes, technique_of
from twostage.formats.embedder import INT8
from twostage.formats.results import Results
from twostage.formats.schema import CHOICE_TITLES
from twostage.formats.subgroups import FEWEST_GROUPS
from twostage.formats.summary import shortcut_sentences
from twostage.report.exclusions import scope_sentences
from twostage.report.many_classes import class_counts
from twostage.report.subgroup_tables import featured_breakdowns
from twostage.report.terms import (
    TITLES,
    capital,
    has_settings,
    held_out_parts,
    is_finetuned,
    learning_curve,
    noun,
    ranked_by,
    recommended,
    scored,
    unit,
)


def settings(values: Mapping[str, Any]) -> str:
    """Return `key = value` for each setting, the same whether or not it has been through JSON."""
    return ", ".join(f"{key} = {list(value) if isinstance(value, tuple) else value}" for key, value in values.items())


def features(embedder: Mapping[str, Any]) -> str:
    """Return in words what made the features, or the network that was fine-tuned."""
    if embedder["backbone"] == "imported":
        return f"imported features ({embedder['weights']}, {embedder['width']:,} for each image)"
    details = [f"weights {embedder['weights'][:12]}", f"input: {embedder['preprocessing']}"]
    if embedder["views"] > 1:
        details.append(f"{embedder['views']} {'flipped and ' * (embedder['views'] == 8)}turned views")
    if embedder.get("precision") == INT8:
        details.append("run with eight-bit weights")
    if embedder.get("fine_tuned_on"):
        details.append(f"fine-tuned on {embedder['fine_tuned_on']:,} images")
    return f"{embedder['backbone']} ({'; '.join(details)})"


def data_used(results: Results) -> Iterator[str]:
    data, protocol = results.data, results.data["protocol"]
    counts = class_counts(protocol["counts"])
    kind = "synthetic images" if data.get("synthetic") else "images"
    yield f"We used {protocol['images']:,} {kind} of {len(data['classes']):,} classes ({counts})."
    for name, members in protocol.get("merge", {}).items():
        yield f"The class {name} merges {members if isinstance(members, str) else listed(members)}."
    if protocol.get("drop"):
        yield f"We dropped {listed(protocol['drop'])}."
    if reasons := Counter(item["reason"] for item in data["left_out"]):
        yield f"Some were left out ({'; '.join(f'{reason}: {count:,}' for reason, count in reasons.items())})."


def _mlp_training(results: Results) -> str:
    """Return the sentences that releases before 0.2 did not store. Their only head was `mlp`."""
    from twostage.heads.mlp import Mlp
    from twostage.heads.recipes import Recipe

    return Mlp().describe(Recipe.from_record(results.data["protocol"]["recipe"]), len(results.data["classes"]))


def _representation(embedder: Mapping[str, Any]) -> str:
    source = features(embedder)
    return source if embedder["backbone"] == "imported" else f"the pooled features of a frozen {source}"


def model(results: Results) -> Iterator[str]:
    protocol = results.data["protocol"]
    if is_finetuned(results):
        yield protocol["training"]
        yield f"Training ran on {protocol['device']}."
    else:
        if caches := results.data.get("caches"):
            yield f"Images were represented in {len(caches)} ways."
            yield from (f"The set {own['name']} was {_representation(own['embedder'])}." for own in caches)
            yield "Only images that every set held were used, and images that any set linked shared a group."
        else:
            yield f"Images were represented by {_representation(results.data['embedder'])}."
        yield protocol.get("training") or _mlp_training(results)


def candidates(results: Results) -> Iterator[str]:
    entries, kind = scored(results), "technique" if has_settings(results) else noun(results)
    names = {technique_of(e) + (f" ({settings(e['options'])})" if e.get("options") else "") for e in entries}
    verb = f"compared {len(names)} {kind}s" if len(names) > 1 else f"evaluated one {kind}"
    yield f"We {verb}: {listed(sorted(names))}."
    if has_settings(results):
        heads = list(dict.fromkeys(entry["head"] for entry in results.techniques))
        ways = ["on each set of features"] if "caches" in results.data else []
        ways += [f"under each head ({', '.join(sorted(heads))})"] if len(heads) > 1 else []
        yield f"Each was run {listed(ways)}, with the same folds and seeds, which gave {len(entries)} candidates."
    for first, *others in notes([entry for entry in results.techniques if not entry["validation"]]).values():
        name = f"{kind} {technique_of(first)}" if others else f"{noun(results)} {first['name']}"
        where = f" in {len(others) + 1} candidates" if others else ""
        yield f"The {name} gave no result{where} ({first['status']}: {first['note']})."


def splitting(results: Results) -> Iterator[str]:
    data, protocol = results.data, results.data["protocol"]
    yield f"Scores come from {protocol['description']} (seed {protocol['seed']}), with {protocol['grouping']}."
    if unit(results) == "image":
        yield "The unit of analysis was the image."
    if "weighting" in protocol:
        yield "No group lay on both sides of a split, and balancing touched only training rows."
        yield protocol["weighting"]
        if unit(results) == "image":
            yield "A held-out image was weighted by one over the number of its picture's copies."
    else:
        yield (
            "No group lay on both sides of a split, balancing touched only training rows, "
            "and held-out images kept their natural class frequencies."
        )
    if protocol["folds"] > 1 or protocol["repeats"] > 1:
        yield "Decisions were pooled over the fits, and areas under curves were averaged over them."
    if data["positive"] is not None:
        yield f"The positive class was {data['positive']}."
    if "test" in held_out_parts(results):
        images = len(set(results.predictions[results.best]["test"].known.rows.tolist()))
        refit = " by a refit on all the other images" * bool(data.get("test_cache"))
        yield f"A test set of {images:,} images was scored{refit}, and played no part in any choice."


def intervals(results: Results) -> str:
    """Return how the intervals were made, in the words that the run stored."""
    stored = results.data["protocol"]["intervals"]
    return stored if stored.endswith(".") else f"Intervals are {stored}."


def statistics(results: Results) -> Iterator[str]:
    data, protocol = results.data, results.data["protocol"]
    yield intervals(results)
    if len(scored(results)) > 1:
        baselines = f" and with {listed(list(data['beats']))}" if data["beats"] else ""
        yield (
            f"{capital(noun(results))}s were ranked by validation {TITLES[ranked_by(results)]}, "
            f"and each was compared with the best{baselines}."
        )
        if chosen := recommended(results):
            yield f"The highest score was that of {results.best}, and the recommended {noun(results)} was {chosen}."
    if choices := data.get("choices"):
        yield (
            f"To compare the {listed([CHOICE_TITLES[choice['kind']] for choice in choices])}, each one's score was "
            "averaged over the other choices, with max-t intervals for all pairs and Bonferroni's correction across "
            "the choices."
        )
    if columns := dict.fromkeys(one.column for one in featured_breakdowns(results) if one.gaps is not None):
        yield (
            f"Subgroups by {listed(list(columns))} were compared in pairs, on the recall of each class of which both "
            f"held at least {FEWEST_GROUPS} groups and on the mean of those recalls, with Bonferroni's correction "
            "for the comparisons within a column."
        )
    if curve := learning_curve(results):
        sizes = listed([f"{point['images']:,.0f}" for point in curve["points"]])
        yield f"For a learning curve, {curve['technique']} was trained on {sizes} images."
    if any(entry.get("leaky") for entry in results.techniques):
        yield "Scores marked as leaky come from balancing before an ungrouped split, and were not ranked."
    yield from protocol["cautions"]


def software(results: Results) -> str:
    return f"We used {listed([f'{name} {version}' for name, version in results.data['versions'].items()])}."


def methods_paragraph(results: Results) -> str:
    parts = data_used, scope_sentences, model, candidates, splitting, statistics
    sentences = [sentence for part in parts for sentence in part(results)]
    return " ".join([*sentences, *shortcut_sentences(results.data.get("shortcuts", [])), software(results)])
