"""What a sweep's results say of its input and its protocol."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from twostage._runtime.files import relative_location
from twostage._runtime.messages import listed
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.comparison import protocol_record
from twostage.evaluation.copies import picture_counts
from twostage.experiment.candidates import Candidate
from twostage.experiment.lineup import FeatureSet, Lineup
from twostage.experiment.preparation import Design
from twostage.experiment.tasks import LEAKY_SPLIT
from twostage.formats.choices import cache_of, featured_entry
from twostage.formats.schema import CacheRecord, ProtocolRecord, ResultsRecord


def _losses(design: Design) -> dict[str, dict[str, int]]:
    """Return how many of the cache's labelled images were left out, by class and by reason."""
    losses: dict[str, dict[str, int]] = {}
    for (name, reason), count in Counter((own.detail, own.reason) for own in design.set_aside if own.detail).items():
        losses.setdefault(name, {})[reason] = count
    return losses


def design_record(design: Design, rank_by: str) -> ProtocolRecord:
    """Return how rows were split, and which classes were merged, dropped or set apart."""
    protocol = protocol_record(design.plan, design.protocol, rank_by)
    protocol["merge"], protocol["drop"] = dict(design.classes.merge), list(design.classes.drop)
    protocol["losses"] = _losses(design)
    protocol["thin_classes"] = design.thin_classes
    if design.thin_classes:
        thin = listed([f"{name} ({groups} groups)" for name, groups in design.thin_classes.items()])
        protocol["cautions"].insert(0, f"Too thin to score, and left out: {thin}. To keep a class, --merge it.")
    if design.unvalidated:
        few = listed([f"{name} ({groups})" for name, groups in design.unvalidated.items()])
        protocol["cautions"].insert(
            0, f"Trained on, but with too few validation groups to count in the ranking: {few}."
        )
    if design.tested:
        tested, classes = design.tested.dataset, len(design.plan.cohort.dataset.classes)
        unknown = zip(tested.classes[classes:], tested.counts[classes:].tolist(), strict=True)
        protocol["unknown_test_classes"] = {name: count for name, count in unknown if count}
    return protocol


def _protocol(
    design: Design, candidates: Sequence[Candidate], rank_by: str, lesions: list[Cohort] | None, leaky: bool
) -> ProtocolRecord:
    protocol, classes = design_record(design, rank_by), len(design.plan.cohort.dataset.classes)
    protocol["recipe"] = asdict(candidates[0].recipe)
    protocol["training"] = " ".join(dict.fromkeys(c.head.describe(c.recipe, classes) for c in candidates))
    protocol["leaky_split"] = (design.protocol.split or LEAKY_SPLIT) if leaky else None
    protocol["unit"] = "lesion" if lesions else "image"
    if lesions:
        count = picture_counts(lesions[0].dataset, lesions[0].pictures).sum()
        protocol["weighting"] = f"Each of the {count:,} lesions counts once, with the mean scores of its pictures."
    return protocol


def _cache_record(features: FeatureSet, folder: Path, points: list[list[float]]) -> CacheRecord:
    cache, test = features.cache, features.test
    record: CacheRecord = {
        "name": features.name,
        "cache": str(cache.path),
        "cache_digest": cache.digest,
        "cache_location": relative_location(cache, folder),
        "embedder": cache.embedder.attribute(),
        "map": points,
    }
    return record | {"test_cache": str(test.path), "test_digest": test.digest} if test else record


def _own_keys(record: CacheRecord) -> Any:
    """Return the keys of a cache's record that results hold for their one cache."""
    return {key: value for key, value in record.items() if key not in ("name", "recommended")}


def header_of(
    lineup: Lineup,
    candidates: Sequence[Candidate],
    folder: Path,
    maps: Mapping[str, list[list[float]]],
    rank_by: str,
    lesions: list[Cohort] | None,
    leaky: bool,
) -> ResultsRecord:
    """Return the keys of results.json that do not depend on the scores. `lesions` are the cohorts, if lesions count."""
    caches = [_cache_record(own, folder, maps[own.name]) for own in lineup.sets]
    protocol = _protocol(lineup.design, candidates, rank_by, lesions, leaky)
    header: ResultsRecord = {"stage": "balance-all", "protocol": protocol}
    return header | {"caches": caches} if len(caches) > 1 else header | _own_keys(caches[0])


def with_featured_cache(data: ResultsRecord) -> ResultsRecord:
    """Return ranked results of several caches with the keys of one: the recommended entry's, or else the best's."""
    return data | _own_keys(cache_of(data, featured_entry(data))) if "caches" in data else data
