"""What an exception from a kernel says about the launch, and about the device after it."""

import re

from conformance.spec.errors import is_raised_explicitly
from conformance.spec.target import Target

# How torch, Triton, Paddle and CuPy pass on an error of the runtime or the driver.
_FROM_THE_RUNTIME = re.compile(r"\b(CUDA|HIP|XPU|ACL) error\b|\bTriton Error \[|\bcudaError[A-Z]|\bCUDA_ERROR_")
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
