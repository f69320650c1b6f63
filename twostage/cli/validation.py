"""The commands that check a trained model on new images."""

from collections import Counter
from typing import Any

import click

from twostage import api
from twostage.cli import options, text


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
