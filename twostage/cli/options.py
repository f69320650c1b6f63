"""Options that several commands share."""

from collections.abc import Callable
from functools import reduce
from inspect import signature
from typing import Any

import click

Decorator = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    """Return one decorator that adds the options in order."""
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


def command(function: Callable[..., Any]) -> Decorator:
    """Return a decorator that makes the command for a function of the API, with that function's name and defaults."""

    def make(callback: Callable[..., None]) -> click.Command:
        made = click.command(function.__name__.replace("_", "-"))(callback)
        parameters = signature(function).parameters
        for option in made.params:
            default = parameters[option.name].default if option.name in parameters else None
            if isinstance(default, str | int | float):
                option.default = default
        return made

    return make


def pairs(convert: Callable[[str], Any]) -> Callable[..., dict[str, Any]]:
    """Return a callback that reads repeated NAME=VALUE options."""

    def read(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
        found = {}
        for text in texts:
            name, _, value = (piece.strip() for piece in text.rpartition("="))
            try:
                if not name or not value or name in found:
                    raise ValueError
                found[name] = convert(value)
            except ValueError:
                raise click.BadParameter(f'"{text}" must be {option.metavar}, with each name given once.') from None
        return found

    return read


def output(metavar: str, default: str) -> Decorator:
    return click.option("-o", "--output", metavar=metavar, help=f"Where to write.  [default: {default}]")


cache = click.argument("cache", required=False)
test = click.option("--test", metavar="CACHE", help="A test set. Training rows that it shares are left out.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output even if other work is lost.")
seed = click.option("--seed", type=int, help="Seeds the split, the samplers and the weights.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
leaky = click.option("--leaky", is_flag=True, help="Also show what balancing before an ungrouped split would report.")
engine = click.option(
    "--engine",
    type=click.Choice(["auto", "litert", "compiled"], case_sensitive=False),
    help="LiteRT on a CPU, compiled on a GPU.",
)
labels = together(
    click.option("--labels", metavar="FILE", multiple=True, help="A label table. Repeatable.  [default: the folders]"),
    click.option("--id-column", metavar="C", help="The column of image ids, if it is not found."),
    click.option("--label-column", metavar="C", help="The column of labels, if it is not found."),
)
tables = together(
    labels,
    click.option(
        "--metadata", metavar="FILE", multiple=True, help="A table of patient ids, age and so on. Repeatable."
    ),
    click.option("--group-column", metavar="A,B", help="Further id columns. no:C says that column C is no id."),
)
keep_class = click.option(
    "--keep-class", metavar="CLASS", multiple=True, help="Take a label such as unknown for a class. Repeatable."
)
merge = click.option(
    "--merge", metavar="NAME=A,B", multiple=True, callback=pairs(str), help="Merge classes. Repeatable."
)
classes = together(
    click.option(
        "--positive", metavar="CLASS", help="The positive one of two classes.  [default: the malignant or rarer one]"
    ),
    merge,
    click.option("--drop-class", metavar="CLASS", multiple=True, help="Leave a class out. Repeatable."),
)
descent = together(
    click.option("--epochs", type=int, help="Change the recipe's epochs."),
    click.option("--lr", type=float, help="Change the recipe's learning rate."),
    click.option("--batch-size", type=int, help="Change the recipe's batch size."),
)
head = together(
    descent,
    click.option("--hidden", type=int, help="Change the head's hidden units."),
    seed,
    click.option("--jobs", type=int, help="Fits at once. It changes no number.  [default: every core]"),
)


recipe = click.option(
    "--recipe",
    type=click.Choice(["tuned", "paper"], case_sensitive=False),
    help="Our training settings, or the study's.",
)
