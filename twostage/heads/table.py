"""The table of heads. Adding one takes a row here and a module with a class that follows the `Head` protocol."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

from twostage.errors import ArgumentError
from twostage.heads.classifiers import Classifier, is_classifier
from twostage.heads.linear import Linear
from twostage.heads.mlp import Mlp
from twostage.heads.protocol import Head

HEADS: dict[str, Head] = {head.name: head for head in (Mlp(), Linear())}
DEFAULT_HEAD = "mlp"


def _head(item: Any, parameter: str) -> Head:
    """Return the head for one name or classifier. A pipeline is named after its last step."""
    if isinstance(item, str):
        if (key := item.strip().lower()) not in HEADS:
            raise ArgumentError(f'there is no head "{key}". Choose from {", ".join(HEADS)}.', parameter)
        return HEADS[key]
    if not is_classifier(item):
        hint = f" Pass an instance, as in {item.__name__}()." if isinstance(item, type) else ""
        raise ArgumentError(f"{item!r} is neither the name of a head nor a scikit-learn classifier.{hint}", parameter)
    return Classifier(type(item.steps[-1][1] if hasattr(item, "steps") else item).__name__, item)


def _renamed(head: Head, name: str, parameter: str) -> Head:
    if not name.strip() or (name.strip().lower() in HEADS and name.strip().lower() != head.spec):
        raise ArgumentError(f'{head.name} cannot be called "{name}". Choose another name.', parameter)
    if name == head.name:
        return head
    head = copy(head)
    head.name = name
    return head


def heads_named(items: Any, parameter: str = "heads") -> list[Head]:
    """Return heads with unique names, for names, scikit-learn classifiers, a list of these or a dict of them by name.

    Names are in any letter case, and may be separated by commas. Classifiers of one class are numbered.
    """
    found: dict[str, Head] = {}
    if isinstance(items, Mapping):
        found = {str(name): _renamed(_head(item, parameter), str(name), parameter) for name, item in items.items()}
    else:
        # A fitted forest can be iterated too.
        is_list = isinstance(items, Iterable) and not isinstance(items, str) and not hasattr(items, "fit")
        for item in items if is_list else [items]:
            for head in (_head(one, parameter) for one in (item.split(",") if isinstance(item, str) else [item])):
                name, number = head.name, 1
                while not head.spec and (head.name in found or head.name.lower() in HEADS):
                    number += 1
                    head.name = f"{name}-{number}"
                found[head.name] = head
    if not found:
        raise ArgumentError(f"no head is named. Choose from {', '.join(HEADS)}.", parameter)
    return list(found.values())
