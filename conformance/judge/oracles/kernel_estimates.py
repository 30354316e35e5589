"""Estimating the outputs of an op that has only a kernel, by running that kernel on the CPU in float64."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.judge.comparison.stated import stated_limit
from conformance.judge.oracles.op_estimates import centred_on
from conformance.judge.oracles.question import Estimate, Estimates, Question
from conformance.spec.dtypes import FLOAT32, FLOAT64, is_float
from conformance.spec.errors import DefinitionError, Unavailable
from conformance.spec.op import Op

# In a wider dtype, at least half of what a kernel writes must be within this share of what it usually writes.
_CLOSE = 0.1


def kernel_estimates(op: Op, question: Question, estimates: Callable[[Op, Question], Estimates]) -> Estimates:
    """Estimate the outputs by running the kernel in the widest float that works, or else with the default limits.

    The op's reference is the kernel, where it has one, and the question gives that kernel's usual outputs.
    """
    (stated,) = estimates(replace(op, reference=None, reference_target=None), question)
    if not op.takes_floats or not question.needs_limits:
        return [stated]
    for widest in (FLOAT64, FLOAT32, None) if op.reference else ():
        try:
            (widened,) = estimates(replace(op, widest_float=widest), replace(question, given={}))
        except DefinitionError:
            continue
        if all(name in widened and is_close_to(widened[name], usual, question) for name, usual in stated.items()):
            return [{name: merged(widened[name], usual, widest == FLOAT64) for name, usual in stated.items()}]
    if question.is_extreme:
        raise Unavailable("huge values need a calibrated limit, and the reference kernel gave none")
    return [stated]


def is_close_to(widened: Estimate, usual: Estimate, question: Question) -> bool:
    """Return whether a kernel's result in a wider float resembles its usual one.

    A native kernel may take float64 without a word, and read its bytes as float32.
    """
    if widened.shape != usual.shape:
        return False
    if widened.value is None or usual.value is None or usual.comparison is not None or not is_float(usual.dtype):
        return True
    with np.errstate(all="ignore"):
        given = usual.value.astype(FLOAT64)
        counts = np.isfinite(given)
        if isinstance(before := question.arguments.get(usual.owner.output), np.ndarray) and before.shape == given.shape:
            counts &= given != before.astype(FLOAT64)
        room = _CLOSE * np.abs(given) + stated_limit(usual.value, usual.dtype, None)
        is_close = np.abs(widened.value - given) <= room
    return bool(2 * (is_close & counts).sum() >= counts.sum())


def merged(widened: Estimate, usual: Estimate, is_truth: bool) -> Estimate:
    """Return one estimate from a kernel's widened result and its usual one.

    A result may be near the truth, or near the kernel's usual result. So the more accurate side is never blamed.
    """
    assert usual.value is not None
    if widened.limit is None or widened.rounded_to is not None or not is_truth:
        return centred_on(widened, usual.value, is_truth=False)
    return replace(widened, alternative=usual.value)
