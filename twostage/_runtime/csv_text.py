"""Users' text in the tables that we write."""

import re

_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def csv_cell(text: str) -> str:
    """Return text as a CSV cell that a spreadsheet shows as text: what could start a formula gets an apostrophe."""
    if text.startswith(_FORMULA) and not re.fullmatch(r"[+-]\d*\.?\d+", text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
