"""The Jinja environment of a page, in which users' text is shown and never run."""

import base64
import hashlib
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twostage.report.escaping import visible
from twostage.report.many_classes import MOST_CLASSES, class_counts

_LOADER = PackageLoader("twostage.report")


def _digest(source: str) -> str:
    """Return the token by which a Content-Security-Policy allows one inline script or style sheet."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _shown(value: Any) -> Any:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def environment() -> Environment:
    templates = Environment(
        loader=_LOADER,
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(digest=_digest, commas="{:,}".format, counted=class_counts)
    templates.globals.update(most_classes=MOST_CLASSES)
    return templates


def inline(templates: Environment, *names: str) -> Markup:
    """Return style sheets or scripts as one text, to put in a page."""
    return Markup("".join(_LOADER.get_source(templates, name)[0] for name in names))
