"""What to use, what that gains and costs, and how sure it is, in a few plain sentences."""

from twostage._runtime.messages import listed
from twostage.evaluation.verdicts import chance_of
from twostage.formats.choices import setting_of
from twostage.formats.schema import FROZEN, METRIC_TITLES, Entry, Metrics, ResultsRecord, metrics_of
from twostage.formats.summary import with_interval


def advice(data: ResultsRecord, unbalanced: str | None) -> list[str]:
    """Return the sentences for ranked results. `unbalanced` names the entry that does no balancing."""
    entries, name = {entry["name"]: entry for entry in data["techniques"]}, data["recommended"]
    if name is None:
        return _nothing(data, entries[data["best"]])
    entry, metric = entries[name], data["protocol"]["rank_by"]
    simplest = "a simple choice" if "choices" in data else "the simplest"
    why = (
        "It has the best score."
        if name == data["best"]
        else f"It is {simplest} that does about as well as the best, `{data['best']}`."
    )
    score = f"Its validation {METRIC_TITLES[metric]} is {with_interval(metrics_of(entry, 'validation'), metric)}."
    choices = [choice["statement"] for choice in data.get("choices", ())]
    sentences = [_what_to_use(data, entry), f"{why} {score}"]
    plain = metrics_of(entries[unbalanced], "validation") if unbalanced in entries and unbalanced != name else {}
    sentences += _trade(data, metrics_of(entry, "validation"), plain)
    if unbalanced and plain and not choices:
        sentences.append(_sureness(data, entry, unbalanced, "no balancing"))
    elif name == unbalanced and len(entries) > 1 and not choices:
        sentences.append("No way of balancing is shown to do better than none.")
    if FROZEN in entry["differences"]:
        sentences.append(_sureness(data, entry, FROZEN, "the frozen head"))
    if test := metrics_of(entry, "test"):
        sentences.append(_tested(data, test))
    return sentences + choices


def _what_to_use(data: ResultsRecord, entry: Entry) -> str:
    if not setting_of(entry):
        return f"Use `{entry['name']}`."
    parts = [f"the features of `{entry['features']}`"] if "caches" in data else []
    parts.append(f"the technique `{entry['technique']}`")
    if len({own["head"] for own in data["techniques"]}) > 1:
        parts.append(f"the head `{entry['head']}`")
    return f"Use {listed(parts)}."


def _nothing(data: ResultsRecord, best: Entry) -> list[str]:
    metrics, metric = metrics_of(best, "validation"), data["protocol"]["rank_by"]
    supports = {name: own["support"] for name, own in metrics["per_class"].items() if own["support"]}
    if (chance := chance_of(metric, len(supports))) is None:
        metric, chance = "auc", 0.5
    rarest = min(supports, key=supports.__getitem__)
    return [
        f"Nothing is recommended, since nothing is shown to be better than guessing. The {METRIC_TITLES[metric]} of "
        f"`{best['name']}`, which ranks first, is {with_interval(metrics, metric)}, and guessing gives {chance:.3f}.",
        f"Check the labels with `twostage audit`, try other features, or add images of {rarest}, the rarest class.",
    ]


def _trade(data: ResultsRecord, metrics: Metrics, plain: Metrics) -> list[str]:
    """Return the errors in 100 cases of the positive and the negative class, or of the rarest and the commonest."""
    scored = [name for name, own in metrics["per_class"].items() if own["support"]]
    by_size = sorted(scored, key=lambda name: metrics["per_class"][name]["support"])

    def wrong(name: str, what: str) -> str:
        ours, theirs = (round(100 * (1 - own["per_class"][name]["sensitivity"])) for own in (metrics, plain or metrics))
        return what.format(ours) + (f", against {theirs} with no balancing." if plain else ".")

    if (positive := data["positive"]) is not None:
        negative = next(name for name in scored if name != positive)
        return [
            f"Of 100 cases of {positive} {wrong(positive, 'it misses {}')} "
            f"Of 100 cases of {negative} {wrong(negative, 'it raises a false alarm for {}')}"
        ]
    rare, common = by_size[0], by_size[-1]
    return [
        f"Of 100 cases of the rarest class, {rare}, {wrong(rare, 'it gets {} wrong')} "
        f"Of 100 of the commonest, {common}, {wrong(common, 'it gets {} wrong')}"
    ]


def _sureness(data: ResultsRecord, entry: Entry, baseline: str, in_words: str) -> str:
    gain, title = entry["differences"][baseline], METRIC_TITLES[data["protocol"]["rank_by"]]
    low, high = gain["interval"]
    sure = "more than chance explains" if entry["name"] in data["beats"][baseline] else "which may be chance"
    return f"Against {in_words}, its {title} differs by {gain['difference']:+.3f} ({low:+.3f} to {high:+.3f}), {sure}."


def _tested(data: ResultsRecord, test: Metrics) -> str:
    if (positive := data["positive"]) is None:
        return f"On the test set its balanced accuracy is {with_interval(test, 'balanced_accuracy')}."
    sensitivity, specificity = (
        with_interval(test["per_class"][positive], name) for name in ("sensitivity", "specificity")
    )
    return f"On the test set its sensitivity for {positive} is {sensitivity}, and its specificity is {specificity}."
