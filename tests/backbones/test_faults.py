"""Errors as the backends raise them. Those that need a card are worded as in their trackers."""

import pytest

from twostage.backbones.faults import Kind, fault_of
from twostage.backbones.runtime import load_keras
from twostage.errors import TwostageError

JaxRuntimeError = type("JaxRuntimeError", (RuntimeError,), {})


@pytest.fixture(scope="module")
def tf():
    load_keras()
    return pytest.importorskip("tensorflow")


def raised(function, *arguments):
    with pytest.raises(Exception) as caught:
        function(*arguments)
    return caught.value


def test_tensorflows_own_errors_give_one_line_with_the_cause(tf):
    full = fault_of(raised(tf.function(lambda rows: tf.fill((rows, 2**28), 1.0), autograph=False), tf.constant(2**28)))
    assert full.kind is Kind.MEMORY and full.cause.startswith("OOM when allocating tensor")
    broken = fault_of(raised(tf.function(tf.strings.as_string, jit_compile=True, autograph=False), tf.constant(1)))
    assert broken.kind is Kind.OTHER and "unsupported operations" in broken.cause and "\n" not in broken.cause


@pytest.mark.parametrize(
    ("error", "kind", "cause"),
    [
        (
            JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."),
            Kind.MEMORY,
            "9 bytes",
        ),
        (ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes."), Kind.MEMORY, "9 bytes"),
        (JaxRuntimeError("INTERNAL: libdevice not found at ./libdevice.10.bc"), Kind.OTHER, "libdevice.10.bc"),
        (
            JaxRuntimeError(
                "UNKNOWN: Failed to determine best cudnn convolution algorithm for:\n%cudnn-conv = (f32[512])\n\n"
                "Original error: UNIMPLEMENTED: DNN library is not found.\n\nTo ignore this failure"
            ),
            Kind.OTHER,
            "DNN library is not found",
        ),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), Kind.MEMORY, "Create`"),
        (RuntimeError("CUDA error: no kernel image is available\nFor debugging"), Kind.OTHER, "is available"),
    ],
)
def test_errors_of_jax_and_pytorch(error, kind, cause):
    fault = fault_of(error)
    assert fault.kind is kind and fault.cause.endswith(cause)


@pytest.mark.parametrize("error", [ValueError("shapes differ"), OSError("cuda/a.jpg"), TwostageError("out of memory")])
def test_other_errors_are_no_faults(error):
    assert fault_of(error) is None
