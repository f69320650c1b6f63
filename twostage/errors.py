"""The errors that a user can act on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class TwostageError(Exception):
    """A mistake in the input or the surroundings. The message names the place, the cause and the way out.

    Examples
    --------
    >>> try:
    ...     twostage.info("nowhere.h5")
    ... except twostage.TwostageError as error:
    ...     print(error)
    file: there is no cache or model at nowhere.h5.
    """


class ArgumentError(TwostageError, ValueError):
    """A bad argument. It is both a `TwostageError` and a `ValueError`.

    Parameters
    ----------
    message : str
        As the command line shows it.
    parameter : str, optional
        The Python parameter at fault. By default, it is that of the first option in the message.

    Examples
    --------
    >>> print(twostage.ArgumentError("--batch-size must be above 0."))
    batch_size (--batch-size) must be above 0.
    """

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message, parameter)
        option = re.search(r"--([a-z][a-z-]*)", message)
        self.message, self.parameter = message, parameter or (option[1].replace("-", "_") if option else "")

    def __str__(self) -> str:
        option = f"--{self.parameter.replace('_', '-')}"
        if self.message.startswith(f"{option} "):
            return self.message.replace(option, f"{self.parameter} ({option})", 1)
        return f"{self.parameter}: {self.message}"


@contextmanager
def blaming(parameter: str) -> Iterator[None]:
    """Turn any TwostageError raised inside into an ArgumentError for the given parameter."""
    try:
        yield
    except ArgumentError:
        raise
    except TwostageError as error:
        raise ArgumentError(str(error), parameter) from error
