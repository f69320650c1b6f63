"""The commands that make and use a model."""

from pathlib import Path
from typing import Any

import click

from twostage import api
from twostage.backbones.presets import backbone_of
from twostage.cli import options, text
from twostage.formats.model import describe_model, read_model


@options.command(api.train)
@options.cache
@click.option("--technique", metavar="SPEC", help="What to train.  [default: what this cache's sweep recommends]")
@click.option("--head", help="The head to train.  [default: the recommended one, or mlp]")
@click.option("--from", "from_report", metavar="REPORT_DIR", help="Take this sweep's choice, recipe and classes.")
@options.test
@click.option("--split-column", metavar="C", help="Leave out the rows that this metadata column marks as test.")
@click.option("--all-rows", is_flag=True, help="Train on test images too, also those that a sweep held out.")
@click.option(
    "--sensitivity",
    metavar="CLASS=RATE",
    multiple=True,
    callback=options.pairs(float),
    help="Set the decision rule to recall a class at this rate. Repeatable.",
)
@options.recipe
@options.output("MODEL", "models/NAME.model")
@click.option("--folds", type=int, help="Folds for the decision rule, the calibration and the metrics.")
@options.classes
@options.head
@options.overwrite
def train(**given: Any) -> None:
    """Train one technique on a cache, without its test images."""
    text.show(*text.model_lines(describe_model(api.train(**given))))


@options.command(api.predict)
@click.argument("model")
@click.argument("inputs", metavar="IMAGES...|CACHE", nargs=-1, required=True)
@options.labels
@options.output("CSV", "stdout")
@click.option("--format", type=click.Choice(["table", "isic"], case_sensitive=False), help="The layout.")
@click.option(
    "--merge",
    metavar="NAME=A,B",
    multiple=True,
    callback=options.pairs(str),
    help="Merge labels of the data, or classes of the model. Repeatable.",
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
    if lines and predicted.unfamiliar.any():
        lines += ["Unfamiliar images count in these scores, under the class that the decision rule gives them.", ""]
    if given["output"]:
        text.show(*lines, f"Wrote {len(predicted.ids):,} predictions to {given['output']}.")
    else:
        # As bytes, it is what -o would write. On Windows, redirected text would get the local code page.
        click.echo(predicted.csv(given["format"]).encode(errors="backslashreplace"), nl=False)
        if lines:
            text.show(*lines, err=True)


@options.command(api.export)
@click.argument("model")
@click.option("-o", "--output", metavar="FILE", required=True, help="A .keras or .tflite file.")
@options.overwrite
def export(**given: Any) -> None:
    """Write a model as one file that runs without twostage."""
    path, model = api.export(**given), read_model(Path(given["model"]).expanduser(), with_training_images=False)
    text.show(
        f"Wrote {path}.",
        "Input: uint8 RGB pixels, (N, {}, {}, {}). Outputs: probabilities, then decision scores.".format(
            *backbone_of(model.embedder).input_shape
        ),
        f"Columns: {', '.join(model.classes)}. The largest decision score is the predicted class.",
        f"Its `classify` {'signature' if path.suffix == '.tflite' else 'layer'} gives a third output, `unfamiliar`.",
        "Opened as a zip archive, it holds classes.json and card.json.",
    )
