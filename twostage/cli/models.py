"""The commands that make and use a model."""

from typing import Any

import click

from twostage import api
from twostage.cli import options, text


@click.command()
@options.cache
@click.option("--technique", metavar="SPEC", help="What to train.  [default: the winner of this cache's sweep]")
@click.option("--from", "from_report", metavar="REPORT_DIR", help="Train the winner of this sweep.")
@click.option(
    "--sensitivity",
    metavar="CLASS=RATE",
    multiple=True,
    callback=options.pairs(float),
    help="Set the decision rule to recall a class at this rate. Repeatable.",
)
@options.recipe(None)
@options.output("MODEL", "models/NAME.model")
@click.option("--folds", default=5, help="Folds for the decision rule, the calibration and the metrics.")
@options.classes
@options.head
@options.overwrite
def train(**given: Any) -> None:
    """Train one technique on a whole cache."""
    text.show(*text.model_lines(api.info(api.train(**given))))


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="IMAGES...|CACHE", nargs=-1, required=True)
@options.labels
@options.output("CSV", "stdout")
@click.option(
    "--format", type=click.Choice(["table", "isic"], case_sensitive=False), default="table", help="The layout."
)
@options.engine
@options.overwrite
def predict(**given: Any) -> None:
    """Apply a model to images or a cache."""
    predicted = api.predict(**given)
    lines = []
    if predicted.metrics:
        lines += [
            "On labelled images that are new to the model (95% intervals):",
            *text.metric_lines(predicted.metrics),
            "",
        ]
    if predicted.metrics_with_seen:
        lines.append(f"With the {predicted.seen:,} whose picture, lesion or patient it was trained on, so too high:")
        lines += [*text.metric_lines(predicted.metrics_with_seen), ""]
    if given["output"]:
        text.show(*lines, f"Wrote {len(predicted.ids):,} predictions to {given['output']}.")
    else:
        click.echo(predicted.csv(given["format"]), nl=False)
        if lines:
            text.show(*lines, err=True)


@click.command()
@click.argument("model")
@click.option("-o", "--output", metavar="FILE", required=True, help="A .keras or .tflite file.")
def export(model: str, output: str) -> None:
    """Write a model as one file that runs without twostage."""
    text.show(
        f"Wrote {api.export(model, output)}.",
        "Input: uint8 RGB pixels, (N, 224, 224, 3). Outputs: probabilities, then decision scores.",
        f"Columns: {', '.join(api.info(model)['classes'])}. The largest decision score is the predicted class.",
    )
