"""The table of heads. Adding one takes a row here and a module with a class that follows the `Head` protocol."""

from collections.abc import Iterable

from twostage.errors import ArgumentError
from twostage.heads.mlp import Mlp
from twostage.heads.protocol import Head

HEADS: dict[str, Head] = {head.name: head for head in (Mlp(),)}
DEFAULT_HEAD = "mlp"


def heads_named(names: Iterable[str], parameter: str = "heads") -> list[Head]:
    """Return the heads for names in any letter case, which may be separated by commas."""
    keys = dict.fromkeys(name.strip().lower() for item in names for name in item.split(","))
    if (unknown := keys.keys() - HEADS.keys()) or not keys:
        raise ArgumentError(
            f'there is no head "{min(unknown, default="")}". Choose from {", ".join(HEADS)}.', parameter
        )
    return [HEADS[key] for key in keys]
