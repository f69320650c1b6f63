"""The commands that check a trained model on new images."""

from collections import Counter
from typing import Any

import click

from twostage import api
from twostage.cli import options, text
from twostage.formats.validation import Validation


@options.command(api.evaluate)
@click.argument("model")
@click.argument("inputs", metavar="IMAGES...|CACHE", nargs=-1, required=True)
@options.tables
@options.merge
@click.option(
    "--by", metavar="COLUMN", multiple=True, help="Also score by a column, as in sex or age:40,60. Repeatable."
)
@click.option("--specificity", type=float, help="Also give the sensitivity at this specificity.")
@options.output("DIR", "reports/MODEL-on-NAME")
@click.option("--seed", type=int, help="Seeds the resamples behind the intervals.")
@options.engine
@options.overwrite
def evaluate(**given: Any) -> None:
    """Validate a model on labelled images from elsewhere."""
    results = api.evaluate(**given)
    metrics = text.metric_lines(Validation.of(results.data).metrics)
    text.show("With 95% intervals:", *metrics, "", repr(results), "", f"Report: {results.folder}/report.html")


@options.command(api.explain)
@click.argument("model")
@click.argument("images", nargs=-1, required=True)
@options.output("DIR", "reports/MODEL-on-NAME-explain")
@options.overwrite
def explain(**given: Any) -> None:
    """Draw where in each image a model finds its evidence."""
    explained = api.explain(**given)
    calls = Counter(explained.predicted[~explained.unfamiliar]) + Counter(unfamiliar=int(explained.unfamiliar.sum()))
    text.show(f"Called: {text.counted(calls)}.", f"Pictures: {explained.page}")
