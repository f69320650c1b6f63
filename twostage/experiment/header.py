"""What a sweep's results say of its input and its protocol."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from twostage._runtime.files import relative_location
from twostage._runtime.messages import listed
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.comparison import protocol_record
from twostage.evaluation.copies import picture_counts
from twostage.experiment.candidates import Candidate
from twostage.experiment.preparation import Experiment
from twostage.experiment.tasks import LEAKY_SPLIT
from twostage.formats.schema import ResultsRecord


def _losses(experiment: Experiment) -> dict[str, dict[str, int]]:
    """Return how many of the cache's labelled images were left out, by class and by reason."""
    items = experiment.plan.cohort.dataset.left_out[len(experiment.cache.dataset.left_out) :]
    losses: dict[str, dict[str, int]] = {}
    for (name, reason), count in Counter((item.detail, item.reason) for item in items if item.detail).items():
        losses.setdefault(name, {})[reason] = count
    return losses


def header_of(
    experiment: Experiment,
    candidates: Sequence[Candidate],
    folder: Path,
    rank_by: str,
    lesions: list[Cohort] | None,
    leaky: bool,
) -> ResultsRecord:
    """Return the keys of results.json that do not depend on the scores. `lesions` are the cohorts, if lesions count."""
    cache, classes = experiment.cache, len(experiment.training_data.classes)
    protocol = protocol_record(experiment.plan, experiment.protocol, rank_by)
    protocol["merge"], protocol["drop"] = dict(experiment.classes.merge), list(experiment.classes.drop)
    protocol["recipe"] = asdict(candidates[0].recipe)
    protocol["training"] = " ".join(dict.fromkeys(c.head.describe(c.recipe, classes) for c in candidates))
    protocol["leaky_split"] = (experiment.protocol.split or LEAKY_SPLIT) if leaky else None
    protocol["unit"], protocol["losses"] = "lesion" if lesions else "image", _losses(experiment)
    protocol["thin_classes"] = experiment.thin_classes
    if experiment.thin_classes:
        thin = listed([f"{name} ({groups} groups)" for name, groups in experiment.thin_classes.items()])
        protocol["cautions"].insert(0, f"Too thin to score, and left out: {thin}. To keep a class, --merge it.")
    if experiment.unvalidated:
        few = listed([f"{name} ({groups})" for name, groups in experiment.unvalidated.items()])
        protocol["cautions"].insert(
            0, f"Trained on, but with too few validation groups to count in the ranking: {few}."
        )
    if lesions:
        count = picture_counts(lesions[0].dataset, lesions[0].pictures).sum()
        protocol["weighting"] = f"Each of the {count:,} lesions counts once, with the mean scores of its pictures."
    header: ResultsRecord = {
        "stage": "balance-all",
        "cache": str(cache.path),
        "cache_digest": cache.digest,
        "cache_location": relative_location(cache, folder),
        "embedder": cache.embedder.attribute(),
        "protocol": protocol,
    }
    if experiment.test:
        header["test_cache"], header["test_digest"] = str(experiment.test.cache.path), experiment.test.cache.digest
        tested = experiment.test.cohort.dataset
        unknown = zip(tested.classes[classes:], tested.counts[classes:].tolist(), strict=True)
        protocol["unknown_test_classes"] = {name: count for name, count in unknown if count}
    return header
