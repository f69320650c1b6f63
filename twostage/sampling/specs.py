"""From what a user types, such as `smote:k=5:ratio=0.5` or `augment+focal`, to techniques."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial, reduce
from typing import Any

from twostage.errors import TwostageError
from twostage.sampling import samplers
from twostage.sampling.techniques import BY_NAME, TECHNIQUES, Family, Technique, options_of

_PARTS = ("sampler", "loss", "decision")
_RANGES = {"ratio": (0.001, 1), "k": (1, 100), "m": (1, 100), "members": (1, 100)}
_OTHER_RANGE = (0, 5)
_SETS = {"all": list(TECHNIQUES), "paper": [technique for technique in TECHNIQUES if technique.in_study]}


def _value(technique: Technique, key: str, text: str) -> Any:
    if key not in technique.options:
        choice = f"Its options are {', '.join(technique.options)}." if technique.options else "It takes none."
        raise TwostageError(f'{technique.name} has no option "{key}". {choice}')
    kind = type(technique.options[key])
    low, high = _RANGES.get(key, _OTHER_RANGE)
    try:
        value = {"true": True, "false": False}[text] if kind is bool else kind(text)
        if low <= value <= high:
            return value
    except KeyError, ValueError:
        pass
    wanted = "true or false" if kind is bool else f"a {'whole ' * (kind is int)}number from {low} to {high}"
    raise TwostageError(f'{technique.name}: {key} must be {wanted}, not "{text}".')


def _single(text: str) -> Technique:
    name, *settings = (piece.strip() for piece in text.split(":"))
    name = name.replace("_", "-")
    if name not in BY_NAME:
        guess = "".join(f" Did you mean {close}?" for close in get_close_matches(name, BY_NAME, 1))
        raise TwostageError(f'there is no technique "{name}".{guess} `twostage techniques` lists them.')
    technique, values = BY_NAME[name], {}
    for setting in settings:
        key, _, value = (piece.strip() for piece in setting.partition("="))
        if key in values:
            raise TwostageError(f"{name}: {key} is set twice.")
        values[key] = _value(technique, key, value)
    changes: dict[str, Any] = {"members": values.get("members", technique.members)}
    for part in _PARTS:
        if own := {key: values[key] for key in options_of(getattr(technique, part)) if key in values}:
            changes[part] = partial(getattr(technique, part), **own)
    name += "".join(f":{key}={value}".lower().removesuffix(".0") for key, value in sorted(values.items()))
    return replace(technique, name=name, **changes)


def _combined(first: Technique, second: Technique) -> Technique:
    for part in _PARTS:
        if getattr(first, part) and getattr(second, part):
            raise TwostageError(
                f"{first.name} and {second.name} both set the {part}. Combine one sampler, one loss and `threshold`."
            )
    if (first.loss and second.decision) or (first.decision and second.loss):
        raise TwostageError(f"{first.name} and {second.name} would correct for the same class counts twice.")
    return replace(
        second if second.sampler else first,
        name=f"{first.name}+{second.name}",
        family=Family.COMBINED,
        strength=f"{first.strength} {second.strength}",
        weakness=f"{first.weakness} {second.weakness}",
        in_study=False,
        **{part: getattr(first, part) or getattr(second, part) for part in _PARTS},
    )


def technique_from(spec: Any) -> Technique:
    """Return the technique for a SPEC, or for any object with `fit_resample`."""
    if isinstance(spec, Technique):
        return spec
    if isinstance(spec, str):
        return reduce(_combined, map(_single, spec.lower().split("+")))
    if hasattr(spec, "fit_resample") and not isinstance(spec, type):
        return Technique(
            name=type(spec).__name__,
            family=Family.CUSTOM,
            sampler=partial(samplers.apply_users_sampler, spec),
            copies=10,
            cost=10,
            strength="Your own sampler.",
            weakness="Not known.",
        )
    raise TwostageError(f"{spec!r} is neither the name of a technique nor an object with fit_resample.")


def techniques_from(specs: Any) -> dict[str, Technique]:
    """Return techniques by the name to show, for comma-separated SPECs, a list of SPECs and samplers, or a dict."""
    found: dict[str, Technique] = {}
    if isinstance(specs, Mapping):
        found = {str(name): technique_from(spec) for name, spec in specs.items()}
    else:
        for item in specs if isinstance(specs, Iterable) and not isinstance(specs, str) else [specs]:
            if isinstance(item, str):
                for text in filter(None, (piece.strip().lower() for piece in item.split(","))):
                    found |= {new.name: new for new in _SETS.get(text) or [technique_from(text)]}
            elif found.setdefault((new := technique_from(item)).name, new) is not new:
                raise TwostageError('two samplers have one name. Pass a dict, as in {"first": one, "second": other}.')
    if not found:
        raise TwostageError("no technique is named. `twostage techniques` lists them.")
    return found


def is_spec(technique: Technique) -> bool:
    """Return whether the technique's name is a SPEC that rebuilds it. That of a user's own sampler is not."""
    try:
        rebuilt = technique_from(technique.name)
    except TwostageError:
        return False
    return repr(rebuilt) == repr(technique)
