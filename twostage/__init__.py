"""Compare class-balancing techniques on cached image features, quickly and without leaks."""

from typing import TYPE_CHECKING, Any

from twostage.api import (
    audit,
    balance_all,
    demo,
    embed,
    export,
    fetch,
    finetune,
    import_features,
    info,
    predict,
    train,
)
from twostage.errors import TwostageError
from twostage.formats.results import Results, read_results
from twostage.version import VERSION as __version__

if TYPE_CHECKING:
    from twostage.experiment.estimator import Head

__all__ = [
    "Head",
    "Results",
    "TwostageError",
    "__version__",
    "audit",
    "balance_all",
    "demo",
    "embed",
    "export",
    "fetch",
    "finetune",
    "import_features",
    "info",
    "predict",
    "read_results",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import scikit-learn, which takes most of a second, only for those who ask for the estimator."""
    if name == "Head":
        from twostage.experiment.estimator import Head

        return Head
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
