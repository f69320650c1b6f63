"""Telling a device's failures from other errors, and what to try after each. No backend is imported here."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple, Self

import numpy as np

from twostage._runtime.arrays import Floats
from twostage.errors import TwostageError

FLOAT16, BFLOAT16, FLOAT32 = "mixed_float16", "mixed_bfloat16", "float32"
"""Keras's dtype policies."""

_BACKEND_ERRORS = {"OpError", "XlaRuntimeError", "JaxRuntimeError", "OutOfMemoryError", "AcceleratorError"}
_BACKEND_WORDS = re.compile(r"cuda|cudnn|cublas|RESOURCE_EXHAUSTED|unable to find an engine|^Triton", re.IGNORECASE)
"""PyTorch raises plain RuntimeErrors too, and JAX ValueErrors."""
_NO_MEMORY = re.compile(
    r"out.of.memory|resource.?exhausted|\bOOM\b|ALLOC(ATION)?_FAILED|failed to allocate|Dst tensor is not initialized",
    re.IGNORECASE,
)
_NOT_A_CAUSE = re.compile(
    r"\s|$|Graph execution error|Detected at node|Exception encountered|\d+ root error|<stack trace|Traceback"
)
"""The lines with which TensorFlow and Keras say where an error arose."""
_LONGEST_CAUSE = 200


class Kind(Enum):
    """What went wrong, as a message words it."""

    MEMORY = "ran out of memory"
    OVERFLOW = "gave values that are not finite"
    OTHER = "could not compile or run the network"


class Fault(NamedTuple):
    """A failure that other settings, or another device, may avoid."""

    kind: Kind
    cause: str

    def __str__(self) -> str:
        return f"{self.kind.value} ({self.cause})"


def cause_of(error: BaseException) -> str:
    """Return the line of a backend's long message that says what went wrong."""
    text = re.sub(r"\x1b\[\d+m|\{\{.*?\}\} *|(?m:^ *\(\d+\) )", "", str(error))
    lines = text.rpartition("Original error: ")[2].splitlines()
    line = next((line for line in lines if not _NOT_A_CAUSE.match(line)), type(error).__name__).rstrip(" .:")
    return line if len(line) <= _LONGEST_CAUSE else f"{line[:_LONGEST_CAUSE]}..."


def fault_of(error: Exception) -> Fault | None:
    """Return the fault, if TensorFlow, JAX or PyTorch raised the error for its device, or `finite` did."""
    if isinstance(error, FloatingPointError):
        return Fault(Kind.OVERFLOW, str(error))
    if isinstance(error, TwostageError):
        return None
    is_backends = _BACKEND_ERRORS & {kind.__name__ for kind in type(error).__mro__}
    if not (is_backends or (isinstance(error, RuntimeError | ValueError) and _BACKEND_WORDS.search(str(error)))):
        return None
    return Fault(Kind.MEMORY if _NO_MEMORY.search(f"{type(error).__name__} {error}") else Kind.OTHER, cause_of(error))


def finite(features: Floats) -> Floats:
    """Return the features, or raise FloatingPointError."""
    if not np.isfinite(features).all():
        raise FloatingPointError("the features turned NaN")
    return features


@dataclass(frozen=True)
class Settings:
    """How a network is run on a device."""

    batch: int
    policy: str
    xla: bool

    def after(self, fault: Fault, *, least_batch: int, needs_xla: bool) -> Self | None:
        """Return the settings to try next, or None if no others would help."""
        if fault.kind is Kind.MEMORY:
            return replace(self, batch=max(self.batch // 2, least_batch)) if self.batch > least_batch else None
        if fault.kind is Kind.OVERFLOW:
            return replace(self, policy=FLOAT32) if self.policy == FLOAT16 else None
        return replace(self, xla=False) if self.xla and not needs_xla else None

    def change_from(self, earlier: Self) -> str:
        """Return what `after` changed, to follow a verb."""
        if self.batch != earlier.batch:
            return f"with a batch of {self.batch}"
        return "in float32" if self.policy != earlier.policy else "without XLA"
