"""Commands that the user can paste into this system's shell."""

import re
import shlex
import sys


def _for_windows(word: str) -> str:
    """cmd knows only double quotes. PowerShell and Git Bash take them too, and keep the backslashes of a path."""
    if re.fullmatch(r"[\w+=:,./-]+", word):
        return word
    # Backslashes are special only before a quote, the closing one included.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '\\"') + '"'


def quoted(*words: str) -> str:
    """Return the words as a command line, with quotes around those that need them."""
    return " ".join(map(_for_windows if sys.platform == "win32" else shlex.quote, words))
