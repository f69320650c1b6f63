"""Users' text in the tables that we write."""

import re

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def without_formula(text: str) -> str:
    """Return the text with an apostrophe before it, if a spreadsheet would otherwise run it as a formula."""
    return "'" + text if text.startswith(_FORMULA) and not re.fullmatch(r"[+-]\d*\.?\d+", text) else text


def csv_cell(text: str) -> str:
    """Return text as a CSV cell that a spreadsheet shows as text."""
    text = without_formula(text)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
