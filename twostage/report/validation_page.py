"""The report of an outside validation: its page, methods paragraph, tables and figures."""

from collections import Counter
from collections.abc import Iterator

from twostage._runtime.messages import listed
from twostage.formats.results import Results
from twostage.formats.subgroups import breakdowns, gap_sentences
from twostage.formats.validation import Validation
from twostage.report import methods, subgroup_tables, validation_tables
from twostage.report.escaping import slug
from twostage.report.many_classes import class_counts
from twostage.report.tables import Table
from twostage.report.templating import environment, inline
from twostage.report.validation_figures import figures

_MOST_LISTED = 100


class ValidationPage:
    """Draws each figure once, for the page and for figures/."""

    def __init__(self, results: Results) -> None:
        self.results, self.found = results, Validation.of(results.data)
        rows = results.predictions[results.best]["test"].known
        self.figures = figures(self.found, rows, validation_tables.tabled_classes(self.found).names)
        self.breakdowns = breakdowns(results.data, results.best)
        self.reasons = Counter(item["reason"] for item in results.data["left_out"])

    def main_figures(self) -> dict[str, str]:
        """Return the figures by file name. A class's number keeps apart names that differ only in their signs."""
        classes = self.results.data["classes"]
        return {
            "-".join(filter(None, [kind, str(classes.index(name) + 1) * (len(classes) > 2), slug(name)])): svg
            for kind, drawn in self.figures.items()
            for name, svg in drawn.items()
        }

    def tables(self) -> list[Table]:
        """Return the tables for a manuscript."""
        makers = validation_tables.overall, validation_tables.per_class, validation_tables.at_specificity
        made = [make(self.found) for make in (*makers, validation_tables.net_benefit)]
        return [*filter(None, made), *(table for one in self.breakdowns for table in subgroup_tables.of_breakdown(one))]

    def csv(self) -> str:
        return validation_tables.as_csv(self.found)

    def _methods(self) -> Iterator[str]:
        (data, outside, _), protocol = self.found, self.found.data["protocol"]
        card, kind = outside["model"]["card"], "synthetic images" if data.get("synthetic") else "images"
        trained, features = card["training_data"]["counts"], methods.features(data["embedder"])
        yield (
            f"We evaluated a model ({card['technique']}, on {features}) that had been trained on "
            f"{sum(trained.values()):,} images ({class_counts(trained)}). It calls a class by {card['decision_rule']}."
        )
        yield "Its weights, decision rule and calibration were not changed."
        yield f"We scored {protocol['images']:,} {kind} ({class_counts(protocol['counts'])})."
        for name, members in protocol["merge"].items():
            yield f"The class {name} merges {listed(members)}."
        if outside["model"]["classes"] != data["classes"]:
            yield "A merged class has the sum of its members' probabilities, and is called when one of them is."
        yield f"We looked for its training pictures, lesions and patients, and left out {outside['seen']:,} images."
        if self.reasons:
            yield f"In all, these were left out ({'; '.join(f'{why}: {n:,}' for why, n in self.reasons.items())})."
        if unknown := outside["unknown_classes"]:
            yield f"Images of classes that the model lacks were not scored ({class_counts(unknown)})."
        if outside["unfamiliar"]:
            yield f"Of the scored images, {outside['unfamiliar']:,} were flagged as unlike the training set."
        yield from filter(None, [protocol.get("weighting")])
        yield (
            f"The positive class was {data['positive']}."
            if data["positive"]
            else "Each class was set against the rest."
        )
        yield f"Intervals are {protocol['intervals']} (seed {protocol['seed']}; {protocol['grouping']})."
        yield (
            "We assessed calibration by the Brier score and by curves over bins of equal size, and net benefit by "
            f"decision curves. The threshold for a specificity of {outside['specificity']:g} was found on these "
            "images, and anew in each resample."
        )
        yield from protocol["cautions"]
        yield methods.software(self.results)

    def methods_paragraph(self) -> str:
        return " ".join(self._methods())

    def html(self) -> str:
        templates = environment()
        return templates.get_template("validation.html").render(
            page=self,
            found=self.found,
            data=self.found.data,
            protocol=self.found.data["protocol"],
            outside=self.found.outside,
            style=inline(templates, "report.css", "validation.css"),
            script=inline(templates, "report.js"),
            tables=validation_tables,
            features=methods.features(self.results.data["embedder"]),
            gap_sentences=gap_sentences,
            subgroup_tables=subgroup_tables.of_breakdown,
            left_out=self.found.data["left_out"][:_MOST_LISTED],
        )
