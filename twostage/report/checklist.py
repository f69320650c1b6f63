"""checklist.md: what CLAIM and TRIPOD+AI ask about and the run knows, and what only the authors can add."""

from collections.abc import Iterator
from typing import NamedTuple

from twostage._runtime.messages import listed
from twostage.formats.results import Results
from twostage.formats.schema import metrics_of
from twostage.formats.subgroups import gap_sentences
from twostage.formats.summary import shortcut_sentences, with_interval
from twostage.report import methods
from twostage.report.escaping import markdown
from twostage.report.exclusions import Flow, flows, scope_sentences
from twostage.report.manuscript import as_markdown
from twostage.report.many_classes import class_counts
from twostage.report.samples import mistake_counts
from twostage.report.subgroup_tables import featured_breakdowns
from twostage.report.tables import Cell, Table, number
from twostage.report.terms import TITLES, featured, held_out_parts, learning_curve, ranked_by, test_source, unit

_INTRODUCTION = """\
# Reporting checklist

These are the facts of this run that two reporting guidelines ask about: CLAIM (2024 update) and TRIPOD+AI (2024).
The numbers are their items, and the words are ours. This does not replace the forms that a journal asks for.
"""


class Topic(NamedTuple):
    title: str
    claim: str
    tripod: str
    facts: list[str]

    def line(self) -> str:
        items = (("CLAIM", self.claim), ("TRIPOD+AI", self.tripod))
        where = "; ".join(f"{guideline} {numbers}" for guideline, numbers in items if numbers)
        return f"**{self.title}** ({where}). {markdown(' '.join(self.facts).replace('`', ''))}\n"


_FOR_AUTHORS = (
    Topic("Purpose", "1–6", "1–4", ["The question, who would use the model, and at which step of care."]),
    Topic("Origin", "7, 8, 13", "5, 6", ["Where, when and with what devices the images were taken, and who got in."]),
    Topic("Labels", "14–18", "8", ["How each diagnosis was settled, by whom, and how well they agreed."]),
    Topic("People", "36", "20b, 20c", ["Age, sex and skin type in each set, where no subgroup above gives them."]),
    Topic("Study size", "21", "10", ["Why this many images were thought to be enough."]),
    Topic("Other runs", "26, 30", "12c", ["What else was tried on these images, and whether the test set was seen."]),
    Topic("Permissions", "11", "17, 19", ["Ethics approval, consent, removal of identities, and patients' part."]),
    Topic("Openness", "34, 42–44", "18, 22", ["Registration, protocol, funding, interests, and what is shared."]),
    Topic("Meaning", "40, 41", "25–27", ["The study's limits, and what would have to come before clinical use."]),
)


def flow_table(flow: Flow) -> Table:
    steps = {
        "Found": flow.found,
        **{f"Left out: {reason}": count for reason, count in flow.left_out.items()},
        "Used": sum(flow.used.values()),
        **{f"Of those, {use}": count for use, count in flow.used.items()},
    }
    others = "; ".join(f"{reason}: {count:,}" for reason, count in flow.not_images.items())
    caption = (
        f"The images of {flow.name}."
        + f" Table rows, folders and hidden files are not counted ({others})." * bool(others)
    )
    return Table(caption, ["Step", "Images"], [[Cell(step), number(count, ",")] for step, count in steps.items()])


def _scores(results: Results) -> Iterator[str]:
    entry, positive = featured(results), results.data["positive"]
    for part in held_out_parts(results):
        metrics = metrics_of(entry, part)
        names = dict.fromkeys([ranked_by(results), "balanced_accuracy", "auc", "ece"])
        scores = [f"{TITLES[name]} {with_interval(metrics, name)}" for name in names]
        for name in ("sensitivity", "specificity") if positive is not None else ():
            scores.append(f"{name} {with_interval(metrics['per_class'][positive], name)}")
        yield f"On {part} images, {entry['name']} had {listed(scores)}."
    yield "table.md has the other scores, and those of each class."


def _subgroups(results: Results) -> Iterator[str]:
    breakdowns = featured_breakdowns(results)
    for one in breakdowns:
        sizes = ", ".join(f"{value} {own['images']:,}" for value, own in one.scores.items())
        yield f"By {one.column}, on {one.part} images ({sizes})."
        yield from gap_sentences(one)
    yield "Nothing was done to even out subgroups' scores." if breakdowns else "No subgroups were scored (see --by)."


def _test_set(results: Results) -> str:
    if results.data.get("test_cache"):
        return (
            f"{test_source(results)} was the test set. It is an outside test only if it comes from another "
            "place or time, which the run cannot know."
        )
    held_out = "The test images were a part of the same collection" if "test" in held_out_parts(results) else None
    return f"{held_out or 'There was no test set'}, so the model has not been tested on outside data here."


def _known(results: Results) -> list[Topic]:
    data, name = results.data, featured(results)["name"]
    entry, curve = results[name], learning_curve(results)
    before, after = class_counts(entry["counts_before"]), class_counts(entry["counts_after"] or {})
    balancing = f"A fit of {name} had these training rows before balancing: {before}; and after: {after}."
    gaps = ["Images that had no label or could not be read were left out. No value was filled in."]
    output = [
        f"The model gives each {unit(results)} a probability for each class, and calls the class whose decision score "
        "is highest. AUC and calibration error (ECE) describe the probabilities. predictions.csv holds "
        + ("the ten highest of each image." if data.get("only_highest_scores") else "them all.")
    ]
    errors = listed([f"{label} {wrong:,} of {total:,}" for label, (wrong, total) in mistake_counts(results).items()])
    mistakes = [f"In validation, {name} got wrong: {errors}.", "report.html has examples and confusion matrices."]
    rerun = [f"The command was: {data['command']}"] if data.get("command") else []
    return [
        Topic("Data and classes", "7, 10", "5a, 8a, 21", [*methods.data_used(results), *scope_sentences(results)]),
        Topic("Missing data", "12", "11", gaps),
        Topic("Input, model and training", "9, 22, 24, 25", "7, 9, 12b, 12c", list(methods.model(results))),
        Topic("Class imbalance", "25, 27", "13", [*methods.candidates(results), balancing]),
        Topic("Split", "19, 20, 32", "12a", list(methods.splitting(results))),
        Topic("Testing", "33", "16", [_test_set(results)]),
        Topic("Output", "22", "15", output),
        Topic("Statistics and choice of model", "26, 28, 29", "12e", list(methods.statistics(results))),
        Topic("How much each choice matters", "30", "23a", [own["statement"] for own in data.get("choices", ())]),
        Topic("Scores, with 95% intervals", "37, 38", "23a", list(_scores(results))),
        Topic("Subgroups", "36", "14, 23a", list(_subgroups(results))),
        Topic("Sources and shortcuts", "30", "12d, 23b", shortcut_sentences(data.get("shortcuts", []))),
        Topic("Would more images help", "21", "10", [curve["statement"]] if curve else []),
        Topic("Mistakes", "39", "", mistakes),
        Topic("Software", "23, 43", "18f", [methods.software(results), *rerun]),
    ]


def checklist(results: Results) -> str:
    """Return the file's text."""
    return "\n".join(
        [
            _INTRODUCTION,
            "## From folder to score\n\nCLAIM 35; TRIPOD+AI 20a.\n",
            *(as_markdown(flow_table(flow)) for flow in flows(results)),
            "## What the run knows\n",
            "".join(f"- {topic.line()}" for topic in _known(results) if topic.facts),
            "## What only the authors can supply\n",
            "".join(f"- [ ] {topic.line()}" for topic in _FOR_AUTHORS),
        ]
    )
