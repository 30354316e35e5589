"""Estimating the outputs of a captured call: from its callable on the CPU in float64, or else from what it gave."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.judge.oracles.kernel_estimates import is_close_to, kernel_estimates, merged
from conformance.judge.oracles.op_estimates import op_estimates
from conformance.judge.oracles.question import Estimate, Estimates, Question
from conformance.session.planning.subject import CAPTURED_OUTPUTS
from conformance.spec.dtypes import FLOAT32, FLOAT64, DType, is_float, same_bits
from conformance.spec.errors import DefinitionError
from conformance.spec.op import Op

_Estimator = Callable[[Op, Question], Estimates]
_IN_OWN_DTYPE = "the CPU's outputs in the call's own dtypes"
# Bytes that are read as the wrong dtype give values that have nothing to do with the right ones.
_CORRELATED, _FEWEST_TO_CORRELATE = 0.7, 16


def truth_estimates(op: Op, question: Question, estimate: _Estimator) -> Estimates:
    """Estimate a captured call's outputs from its callable in a wider float, or else as a kernel's are estimated.

    The question gives what the callable gives on the CPU in this run, in the call's own dtypes.
    """
    (usual,) = estimate(replace(op, reference=None, reference_target=None), question)
    if not op.takes_floats:
        return [usual]
    is_unchanged = all(
        name in question.given and same_bits(each, question.given[name])
        for name, each in question.captured.items()
        if name not in question.unsteady
    )
    is_narrow = all(each.itemsize < 4 for tensor in op.tensors for each in tensor.dtypes if is_float(each))
    for widest in (FLOAT64, FLOAT32) if is_narrow and is_unchanged else (FLOAT64,):
        if (widened := _in(widest, op, question, estimate)) and _is_credible(op, question, widened, usual, widest):
            return [{name: _as_truth(widened[name], each) for name, each in usual.items()}]
    captured = {name: each for name, each in question.captured.items() if name in question.given}
    (estimates,) = kernel_estimates(op, replace(question, given={**question.given, **captured}), estimate)
    return [
        {
            name: replace(each, source=CAPTURED_OUTPUTS if name in captured else _IN_OWN_DTYPE)
            for name, each in estimates.items()
        }
    ]


def _in(widest: DType, op: Op, question: Question, estimate: _Estimator) -> dict[str, Estimate] | None:
    outputs = {name: array.dtype for name, array in question.given.items()}
    try:
        return estimate(replace(op, widest_float=widest), replace(question, given={}, output_dtypes=outputs))[0]
    except DefinitionError:
        return None


def _is_credible(
    op: Op, question: Question, widened: dict[str, Estimate], usual: dict[str, Estimate], widest: DType
) -> bool:
    """Return whether the results in a wider float can be believed.

    A native kernel may take float64 without a word, and read its bytes as float32.
    """
    doubted = [name for name, each in usual.items() if name not in widened or widened[name].shape != each.shape]
    if doubted:
        return False
    steady = [name for name in usual if name not in question.unsteady]
    doubted = [name for name in steady if not is_close_to(widened[name], usual[name], question)]
    doubted = [name for name in doubted if not _are_correlated(widened[name], usual[name])]
    if not doubted or widest != FLOAT64:
        return not doubted
    # A fault in a half type leaves float32 to bear float64 out.
    witness = _in(FLOAT32, op.forward, replace(question, needs_limits=False), op_estimates) or {}
    return all(name in witness and is_close_to(widened[name], witness[name], question) for name in doubted)


def _are_correlated(one: Estimate, other: Estimate) -> bool:
    assert one.value is not None and other.value is not None
    with np.errstate(all="ignore"):
        values = np.stack([each.astype(FLOAT64).reshape(-1) for each in (one.value, other.value)])
        return bool(one.value.size >= _FEWEST_TO_CORRELATE and np.abs(np.corrcoef(values)).min() > _CORRELATED)


def _as_truth(widened: Estimate, usual: Estimate) -> Estimate:
    """Return the widened estimate, with no alternative value.

    The CPU's own result is no second answer here, as it is often the very thing that is tested.
    """
    if widened.limit is None:
        return widened
    return replace(merged(widened, usual, is_truth=True), alternative=None)
