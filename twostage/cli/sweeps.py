"""The commands that compare techniques and write a report."""

from typing import Any

import click

from twostage import api
from twostage.cli import options, text
from twostage.formats.results import Results
from twostage.formats.schema import METRIC_TITLES
from twostage.formats.summary import aligned_lines
from twostage.sampling.techniques import BY_NAME, TECHNIQUES


def _show(results: Results) -> None:
    text.show(repr(results), "", f"Report: {results.folder}/report.html")


@options.command(api.demo)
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


@options.command(api.balance_all)
@click.argument("cache", metavar="[CACHE]...", nargs=-1)
@click.option(
    "--test",
    metavar="CACHE",
    multiple=True,
    help="A test set, once for each cache. Training rows that it shares are left out.",
)
@click.option("--techniques", metavar="SPECS", help=f"all, paper, or some of: {', '.join(BY_NAME)}.")
@click.option("--heads", metavar="NAMES", help="The heads to train under each technique, as in mlp,linear.")
@options.recipe
@options.output("DIR", "reports/NAME")
@click.option("--folds", type=int, help="Grouped, stratified cross-validation.  [default: 5]")
@click.option("--split", metavar="80/10/10", help="One grouped, stratified split instead.")
@click.option("--split-column", metavar="C", help="Take the split or the folds from a metadata column instead.")
@click.option("--repeats", type=int, help="Repeat the split with new seeds.")
@click.option("--rank-by", metavar="METRIC", help=f"{', '.join(METRIC_TITLES)}.")
@options.classes
@click.option("--by", metavar="COLUMN", multiple=True, help="Compare the values of a column, as sex or age:40,60.")
@click.option("--unit", metavar="image|lesion", help="What counts once in a score.")
@click.option("--learning-curve/--no-learning-curve", help="Also train the recommended technique on fewer images.")
@options.head
@options.leaky
@options.scheduler
@options.overwrite
def balance_all(cache: tuple[str, ...], test: tuple[str, ...], **given: Any) -> None:
    """Compare balancing techniques, heads and features, and say which to use."""
    _show(api.balance_all(cache or None, test=test or None, **given))


@options.command(api.redraw)
@click.argument("report", metavar="REPORT_DIR")
@options.output("DIR", "the same folder")
@options.overwrite
def redraw(**given: Any) -> None:
    """Draw a stored report again, without training."""
    _show(api.redraw(**given))


@options.command(api.finetune)
@click.argument("images", nargs=-1, required=True)
@options.tables
@options.keep_class
@click.option("--test", metavar="IMAGES|CACHE", multiple=True, help="A test set. Images that it shares are left out.")
@click.option("--test-labels", metavar="FILE", multiple=True, help="The test images' label table.")
@options.classes
@click.option("--backbone", help="Any preset.  [default: dinov2-small-lesion; resnet50 for --recipe paper]")
@click.option("--run", help="original, augmented, focal, augmented-focal, balanced, or all.")
@options.recipe
@click.option("--split", metavar="80/20", help="A grouped, stratified split.  [default: 80/20]")
@click.option("--split-column", metavar="C", help="Take the split from a metadata column instead.")
@options.descent
@click.option("--gamma", type=float, help="The focal loss's exponent.")
@options.seed
@options.leaky
@options.output("DIR", "reports/NAME-finetune")
@options.overwrite
def finetune(test: tuple[str, ...], **given: Any) -> None:
    """Train the backbone itself, and compare it with a frozen head."""
    results = api.finetune(test=test or None, **given)
    _show(results)
    text.show(f"Model:  {results.folder}/{results.best}.model")
