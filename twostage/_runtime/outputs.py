"""The one guard against overwriting. Each command supplies the check that says whether an output is its own."""

from collections.abc import Callable, Iterable
from pathlib import Path

from twostage._runtime.files import StrPath
from twostage.errors import ArgumentError, TwostageError


def protect_inputs(output: Path, inputs: Iterable[StrPath | None]) -> None:
    """Refuse an output file that is a folder, or that is one of the inputs under any name."""
    if not output.exists():
        return
    if output.is_dir():
        raise ArgumentError(f"the output {output} is a folder. Name a file with -o.", "output")
    for source in inputs:
        if source and Path(source).exists() and output.samefile(source):
            raise ArgumentError(f"the output {output} is also an input. Choose another output with -o.", "output")


def require_replaceable[Found](output: Path, check: Callable[[Path], Found], *, overwrite: bool) -> Found | None:
    """Return what `check` finds in an existing output.

    `check` raises a TwostageError that says what would be lost. That stops the command, unless `overwrite` is set.
    """
    if not output.exists():
        return None
    try:
        return check(output)
    except TwostageError as error:
        if overwrite:
            return None
        advice = "Choose another output with -o, or replace it with --overwrite."
        raise ArgumentError(f"{error} {advice}", "output") from error
