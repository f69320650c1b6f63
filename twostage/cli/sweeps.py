"""The commands that compare techniques and write a report."""

from typing import Any

import click

from twostage import api
from twostage.cli import options, text
from twostage.formats.results import METRIC_TITLES, Results, aligned_lines
from twostage.sampling.techniques import BY_NAME, TECHNIQUES


def _show(results: Results) -> None:
    text.show(repr(results), "", f"Report: {results.folder}/report.html")


@click.command()
@options.output("DIR", "the working directory")
def demo(**given: Any) -> None:
    """Try the whole flow on synthetic images."""
    _show(api.demo(**given))
    text.show("These images are synthetic, so the figures say nothing about real lesions.")


@click.command()
def techniques() -> None:
    """List the balancing techniques and their options."""
    rows = [
        [t.name, t.family, " ".join(f"{key}={value}".lower() for key, value in t.options.items()), t.strength]
        for t in TECHNIQUES
    ]
    text.show(*aligned_lines([["technique", "family", "options", "strength"], *rows]))
    text.show("", "Set options as in smote:k=5:ratio=0.5, and combine as in augment+focal.")


@click.command("balance-all")
@options.cache
@options.test
@click.option("--techniques", metavar="SPECS", default="all", help=f"all, paper, or some of: {', '.join(BY_NAME)}.")
@options.recipe()
@options.output("DIR", "reports/NAME")
@click.option("--folds", type=int, help="Grouped, stratified cross-validation.  [default: 5]")
@click.option("--split", metavar="80/10/10", help="One grouped, stratified split instead.")
@click.option("--split-column", metavar="C", help="Take the split or the folds from a metadata column instead.")
@click.option("--repeats", default=1, help="Repeat the split with new seeds.")
@click.option("--rank-by", metavar="METRIC", default="balanced_accuracy", help=f"{', '.join(METRIC_TITLES)}.")
@options.classes
@click.option("--by", metavar="COLUMN", multiple=True, help="Also score each value of a metadata column. Repeatable.")
@options.head
@options.leaky
@options.scheduler
def balance_all(**given: Any) -> None:
    """Compare balancing techniques, and say which to use."""
    _show(api.balance_all(**given))


@click.command()
@click.argument("images", nargs=-1, required=True)
@options.tables
@click.option("--backbone", default="resnet50", help="resnet50 or mobilenetv2.")
@click.option("--run", default="balanced", help="original, augmented, focal, augmented-focal, balanced, or all.")
@options.recipe()
@click.option("--split", metavar="80/20", help="A grouped, stratified split.  [default: 80/20]")
@options.descent
@click.option("--gamma", default=2.0, help="The focal loss's exponent.")
@options.seed
@options.leaky
@options.output("DIR", "reports/NAME-finetune")
def finetune(**given: Any) -> None:
    """Train the whole backbone."""
    results = api.finetune(**given)
    _show(results)
    text.show(f"Model:  {results.folder}/{results.best}.model")
