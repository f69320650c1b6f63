"""One function for each command, with the same options and the same defaults.

Each imports its stage only when called, so that a quick command starts quickly. `@command` has converted the
arguments by the time that a body runs: paths are `Path`s, and one name or several is a list.
The examples follow `twostage.demo()`.
"""

from twostage.api.caches import audit, embed, fetch, import_features, info
from twostage.api.demonstration import demo
from twostage.api.finetuning import finetune
from twostage.api.models import export, predict, train
from twostage.api.sweeps import balance_all, read_results, redraw
from twostage.api.validation import evaluate, explain

__all__ = [
    "audit",
    "balance_all",
    "demo",
    "embed",
    "evaluate",
    "explain",
    "export",
    "fetch",
    "finetune",
    "import_features",
    "info",
    "predict",
    "read_results",
    "redraw",
    "train",
]
