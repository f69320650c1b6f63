"""Compare class-balancing techniques on cached image features, quickly and without leaks."""

from typing import TYPE_CHECKING, Any

from twostage.api import (
    audit,
    balance_all,
    demo,
    embed,
    evaluate,
    explain,
    export,
    fetch,
    finetune,
    import_features,
    info,
    predict,
    read_results,
    redraw,
    train,
)
from twostage.errors import ArgumentError, TwostageError
from twostage.formats.results import Results
from twostage.version import VERSION as __version__

if TYPE_CHECKING:
    from twostage.experiment.estimator import Head

__all__ = [
    "ArgumentError",
    "Head",
    "Results",
    "TwostageError",
    "__version__",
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


def __getattr__(name: str) -> Any:
    """Import scikit-learn, which takes most of a second, only for those who ask for the estimator."""
    if name == "Head":
        from twostage.experiment.estimator import Head

        return Head
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
