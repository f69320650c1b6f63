"""Users' text, kept as text in each format that the report writes."""

import html
import re

from twostage._runtime.messages import printable

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_MARKDOWN = str.maketrans({c: f"\\{c}" for c in "\\`*_[]|~$#@^"} | _ENTITIES)
_LATEX_WORDS = {
    "\\": "backslash",
    "~": "asciitilde",
    "^": "asciicircum",
    "<": "less",
    ">": "greater",
    "|": "bar",
    "`": "asciigrave",
    "†": "dagger",
}
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"\\text{word}{{}}" for c, word in _LATEX_WORDS.items()}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {c: f"{{{c}}}" for c in "[*"}
)


def visible(text: str) -> str:
    """Return the text on one line, with control characters and undecodable bytes written as escapes."""
    return text if text.isprintable() else printable(text).replace("\n", "\\n")


def xml(text: str) -> str:
    return html.escape(visible(text))


def markdown(text: str) -> str:
    return visible(text).translate(_MARKDOWN)


def latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", visible(text).translate(_LATEX))


def slug(text: str) -> str:
    """Return the text as part of a file's name."""
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:40]
