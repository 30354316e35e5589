"""What an exception from a kernel says about the launch, and about the device after it."""

import re

from conformance.spec.errors import is_raised_explicitly
from conformance.spec.target import Target

_WORDS_OF_A_RUNTIME = (
    # As torch, Triton, Paddle and CuPy pass an error on.
    r"\b(CUDA|HIP|XPU|ACL) error\b|\bTriton Error \[|\bcudaError[A-Z]|\bCUDA_ERROR_",
    # As an extension does, which checks its own launch and adds the words of `cudaGetErrorString`.
    r"\b[Ll]aunch fail(ed|ure)\b|illegal memory access|invalid configuration argument|misaligned address",
    r"too many resources requested|device-side assert",
    # As torch_npu and Triton for Ascend do. An op's own check of its arguments has another code.
    r"error code is [15]07\d{3}\b|The Inner error is reported|grid should be less than",
)
_FROM_THE_RUNTIME = re.compile("|".join(_WORDS_OF_A_RUNTIME))
_CHECKS = (AssertionError, NotImplementedError, TypeError, ValueError)
# After an error that breaks the context, CUDA fails every later call.
_WITH_LASTING_ERRORS = (Target("torch", "cuda"), Target("paddle", "gpu"))


def is_a_failed_launch(error: BaseException) -> bool:
    """Return whether the device turned the work down, as it does a grid that is too large. That is no refusal."""
    return _FROM_THE_RUNTIME.search(str(error)) is not None


def leaves_no_hidden_damage(refusal: BaseException, target: Target) -> bool:
    """Return whether a device that still answers after this refusal can be trusted.

    After a failed launch, Ascend's queue drops all later work and reports no further error.
    """
    is_a_check_in_python = is_raised_explicitly(refusal) and isinstance(refusal, _CHECKS)
    return is_a_check_in_python or any(each.covers(target) for each in _WITH_LASTING_ERRORS)
