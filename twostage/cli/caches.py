"""The commands that make and inspect caches."""

from typing import Any

import click

from twostage import api
from twostage.backbones.presets import DEFAULT_BACKBONE, PRESETS
from twostage.cli import options, text
from twostage.formats.cache import describe_cache


@options.command(api.fetch)
@click.argument("name", type=click.Choice(["isic2016", "isic2019", "ham10000"], case_sensitive=False))
@options.output("DIR", "data/NAME")
def fetch(**given: Any) -> None:
    """Download a public dataset from its publisher."""
    text.show("Next:", *api.fetch(**given))


@options.command(api.embed)
@click.argument("images", nargs=-1, required=True)
@options.tables
@options.keep_class
@click.option(
    "--backbone",
    metavar="NAME|FILE",
    help=f"{', '.join(PRESETS)}, timm:NAME, a .keras or .tflite file, or a model or cache whose backbone to use.  "
    f"[default: the cache's own, or {DEFAULT_BACKBONE}]",
)
@click.option(
    "--views", type=int, metavar="1|2|4|8", help="Turns and flips of each image.  [default: the cache's, or 1]"
)
@click.option("--precision", metavar="auto|float32", help="auto: the cache's own, or eight bits if the CPU suits them.")
@options.output("CACHE", "cache/NAME.h5")
@options.engine
@options.scheduler
@options.overwrite
def embed(**given: Any) -> None:
    """Run a frozen backbone over images, and cache the features.

    IMAGES are image files, folders, or zip, HDF5, .npz and Parquet files of images.
    A cache in their place is given other --labels, such as the corrections.csv of `audit -o`.
    """
    text.show(*text.cache_lines(describe_cache(api.embed(**given).path, check=False)))


@options.command(api.import_features)
@click.argument("file")
@options.tables
@options.keep_class
@click.option("--name", help="The model that made them. Caches of different names are never mixed.")
@options.output("CACHE", "cache/NAME.h5")
@options.overwrite
def import_features(**given: Any) -> None:
    """Make a cache from another model's features.

    FILE is a table, or an .npz with the keys features, ids, labels and groups.
    """
    text.show(*text.cache_lines(describe_cache(api.import_features(**given).path, check=False)))


@options.command(api.info)
@click.argument("file", metavar="[CACHE|MODEL]", required=False)
@options.as_json
def info(file: str | None, as_json: bool) -> None:
    """Describe a cache, or show a model's card."""
    card = api.info(file)
    if as_json:
        text.show_json(card)
    else:
        text.show(*(text.cache_lines if card["kind"] == "cache" else text.model_lines)(card))


@options.command(api.audit)
@options.cache
@click.option("--test", metavar="CACHE", help="A test set, checked for pictures, lesions and patients that it shares.")
@click.option("-o", "--output", metavar="DIR", help="Write a page of pictures, and a table of corrections to edit.")
@options.as_json
@options.overwrite
def audit(as_json: bool, **given: Any) -> None:
    """Find copies, overlap, thin classes and doubtful labels."""
    found = api.audit(**given)
    if as_json:
        text.show_json(found)
    else:
        text.show(*text.audit_lines(found))
