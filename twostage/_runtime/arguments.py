"""Checking the arguments of the public functions, and recording a call so that it can be repeated.

A parameter's name means the same in every function, so one table says how each is read.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from functools import wraps
from inspect import signature
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.open_files import let_go
from twostage._runtime.shell import quoted
from twostage.errors import ArgumentError

_TABLE = re.compile(r"\.(csv|tsv|txt|xls[xm]|jsonl?|ndjson|parquet)$", re.IGNORECASE)


def _checked(value: Any, kinds: Any) -> Any:
    if not isinstance(value, kinds) or isinstance(value, bool):
        raise TypeError
    return value


def _whole(value: Any) -> int:
    if not isinstance(_checked(value, Real), Integral) and not float(value).is_integer():
        raise TypeError
    return int(value)


def _real(value: Any) -> float:
    return float(_checked(value, Real))


def _flag(value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise TypeError
    return bool(value)


def _text(value: Any) -> str:
    return str(_checked(value, str))


def _word(value: Any) -> str:
    return _text(value).strip().lower()


def _name(value: Any) -> str:
    """Return a class or a column, which may be called by a number, or by True and False."""
    return str(value if isinstance(value, str | bool | np.bool_) else _whole(value))


def _path(value: Any) -> Path:
    if not (text := os.fsdecode(value)) or "\0" in text:
        raise TypeError
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on a file called ~draft)


def _is_single(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike) or not isinstance(value, Iterable)


def _in_order(value: Any) -> list[Any]:
    """Return one value or several as a list. A set is sorted, so that its order does not change between runs."""
    return [value] if _is_single(value) else sorted(value, key=str) if isinstance(value, Set) else list(value)


def _names(value: Any) -> list[str]:
    return list(map(_name, _in_order(value)))


def _paths(value: Any) -> list[Path]:
    if not (paths := list(map(_path, _in_order(value)))):
        raise TypeError
    return paths


def _tables(value: Any) -> list[Path]:
    return list(map(_path, _in_order(value)))


def _merges(value: Any) -> dict[str, list[str] | str]:
    pairs = _checked(value, Mapping).items()
    return {_name(name): str(members) if isinstance(members, str) else _names(members) for name, members in pairs}


def _rates(value: Any) -> dict[str, float]:
    return {_name(name): _real(rate) for name, rate in _checked(value, Mapping).items()}


def _shares(value: Any) -> str:
    return _text(value) if _is_single(value) else "/".join(f"{_real(share):g}" for share in value)


def _techniques(value: Any) -> Any:
    return (
        value if _is_single(value) or isinstance(value, Mapping) or hasattr(value, "fit_resample") else _in_order(value)
    )


def _heads(value: Any) -> Any:
    """Return names and classifiers as a list, or a dict of them. An ensemble can be iterated, but is one classifier."""
    if isinstance(value, Mapping):
        return {_name(name): head for name, head in value.items()}
    heads = [value] if hasattr(value, "fit") else _in_order(value)
    return [head if hasattr(head, "fit") else _text(head) for head in heads]


class _Pairs(list[Any]):
    """Pairs of row numbers, which are too long for the record of a call."""

    def __repr__(self) -> str:
        return f"<{len(self)} pairs of row numbers>"


def _splitter(value: Any) -> Any:
    if isinstance(value, str | bytes | type):
        raise TypeError
    return value if hasattr(value, "split") else _whole(value) if _is_single(value) else _Pairs(value)


_KINDS: list[tuple[Callable[[Any], Any], str, str]] = [
    (_path, "a path", "backbone cache file from_report model output report source test"),
    (_paths, "one or more paths", "images inputs"),
    (_tables, "one or more paths", "labels metadata test_labels"),
    (_whole, "a whole number", "batch_size epochs folds hidden jobs repeats seed views"),
    (_real, "a number", "gamma lr specificity"),
    (_flag, "True or False", "all_rows leaky learning_curve overwrite"),
    (_text, "text", "name scheduler"),
    (_word, "text", "engine format head precision rank_by recipe unit"),
    (_name, "a name", "group_column id_column label_column positive split_column"),
    (_names, "one or more names", "by drop_class keep_class run"),
    (_heads, "names or scikit-learn classifiers", "heads"),
    (_splitter, "a scikit-learn splitter, such as GroupKFold(5), or pairs of row numbers", "cv"),
    (_merges, 'a dict such as {"malignant": ["MEL", "BCC"]}', "merge"),
    (_rates, 'a dict such as {"MEL": 0.95}', "sensitivity"),
    (_shares, 'shares such as "80/20"', "split"),
    (_techniques, "SPECs or samplers", "techniques"),
    (lambda value: value, "", "groups ids technique"),
]
_READERS = {name: (read, wanted) for read, wanted, names in _KINDS for name in names.split()}


def converted(name: str, value: Any, *, several: bool = False) -> Any:
    """Return an argument as plain Python values, or refuse it by name. None stays None."""
    read, wanted = _READERS["inputs" if several else name]
    try:
        return None if value is None else read(value)
    except TypeError:
        raise ArgumentError(f"it must be {wanted}, not {value!r:.80}.", name) from None


def _names_files(name: str, value: Any) -> bool:
    """Tell paths from data. Only `labels` may be several, and a list of them is known by its extensions."""
    if name != "labels" or not isinstance(value, list | tuple):
        return isinstance(value, str | bytes | os.PathLike)
    return all(isinstance(item, os.PathLike) or (isinstance(item, str) and _TABLE.search(item)) for item in value)


def command[**Parameters, Result](
    *, arrays: Iterable[str] = (), several: Iterable[str] = ()
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Make a function convert its arguments, and take None for any default.

    Those in `arrays` need not be paths, and those in `several` become lists of paths.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        parameters = signature(function)

        @wraps(function)
        def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            given = parameters.bind(*args, **kwargs)
            for name, parameter in parameters.parameters.items():
                if (value := given.arguments.get(name)) is None:
                    if parameter.default is parameter.empty:
                        raise ArgumentError("it is required, and cannot be None.", name)
                    value = parameter.default
                is_array = name in arrays and not _names_files(name, value)
                given.arguments[name] = value if is_array else converted(name, value, several=name in several)
            try:
                return function(*given.args, **given.kwargs)
            finally:
                let_go()

        return call

    return decorate


def _changed_options(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    options = [p for p in signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY and p.name != "overwrite"]
    return {p.name: given[p.name] for p in options if given[p.name] not in (converted(p.name, p.default), {}, [])}


def command_line(function: Callable[..., Any], paths: Iterable[Path], given: Mapping[str, Any]) -> str:
    """Return the shell command that repeats a call, with the options that differ from their defaults."""
    words = ["twostage", function.__name__.replace("_", "-"), *map(str, paths)]
    for name, value in _changed_options(function, given).items():
        if isinstance(value, Mapping):
            value = [f"{key}={','.join(_in_order(members))}" for key, members in value.items()]
        if name in ("techniques", "heads", "run"):
            value = ",".join(_in_order(value))
        for item in _in_order(value):
            words.append(f"--{'no-' * (item is False)}{name.replace('_', '-')}")
            if not isinstance(item, bool):
                words.append(str(item))
    return quoted(*words)


def python_call(function: Callable[..., Any], paths: list[Path], given: Mapping[str, Any]) -> str:
    """Return the Python that repeats a call, for arguments that no command line can express."""

    def plain(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], Path):
            return list(map(str, value)) if len(value) > 1 else str(value[0])
        return str(value) if isinstance(value, Path) else value

    options = (f"{name}={plain(value)!r}" for name, value in _changed_options(function, given).items())
    return f"twostage.{function.__name__}({', '.join([repr(plain(paths)), *options])})"
