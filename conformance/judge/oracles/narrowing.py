"""Running a reference as if each of its steps were in float32, although it casts its inputs to float64.

Where large terms cancel, the rounding of those terms is a kernel's error. No nudge of an input shows it.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison.calibration import half_ulp
from conformance.session.planning.subject import NUMPY
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType
from conformance.spec.leaves import mapped
from conformance.spec.op import Op

_Function = Callable[..., Any]
_RUNS = 2
# In half-ulps. Among many elements, some would otherwise hardly move in either run.
_LEAST_MOVE = 0.25


def narrowed(op: Op) -> list[tuple[Op, DType]]:
    """Return the op for each such run, and the dtype of the floats that it must get."""
    if op.reference is None or op.reference_is_kernel:
        return []
    if op.reference_target in (None, NUMPY):
        streams = (Stream("narrowed", run) for run in range(_RUNS))
        return [(replace(op, reference=_rounding_each_step(op.reference, each)), FLOAT64) for each in streams]
    is_torch = op.reference_target is not None and op.reference_target.backend == "torch"
    return [(replace(op, reference=_without_double(op.reference)), FLOAT32)] if is_torch else []


def _rounding_each_step(reference: _Function, stream: Stream) -> _Function:
    class Rounded(np.ndarray[Any, Any]):
        def __array_wrap__(self, array: Any, context: Any = None, *_: Any) -> Any:
            values = array.view(np.ndarray)
            if values.dtype == FLOAT64:
                shares = stream.signed_fractions(values.shape)
                moves = half_ulp(values, FLOAT32) * np.copysign(np.maximum(np.abs(shares), _LEAST_MOVE), shares)
                np.add(values, moves, out=values, where=_is_inexact(values, context))
            return array.view(Rounded) if array.ndim else values[()]

    def as_rounded(array: Array) -> Array:
        return array.view(Rounded)

    def run(**arguments: Any) -> Any:
        return mapped(reference(**mapped(arguments, np.ndarray, as_rounded)), Rounded, np.asarray)

    return run


def _is_inexact(result: Array, context: tuple[np.ufunc, tuple[Any, ...], int] | None) -> Array:
    """Return where float32 would round a step. An exact step must stay so, or an input would leave its threshold.

    30 times 0.1 is whole in float64, and is not exact.
    """
    operands = context[1] if context and context[0] in (np.multiply, np.divide) else ()
    floats = [each for each in map(np.asarray, (result, *operands)) if each.dtype == FLOAT64]
    return np.asarray(reduce(np.logical_or, (each.astype(FLOAT32) != each for each in floats)) & (result != 0))


def _without_double(reference: _Function) -> _Function:
    """Return a torch reference for which `float64` and `double` mean float32.

    The reference has run before, so no cache of its own is filled while the names mean float32.
    """
    from unittest.mock import patch  # it imports asyncio, which would slow the start of every run

    def run(**arguments: Any) -> Any:
        torch = sys.modules["torch"]
        with (
            patch.multiple(torch, float64=torch.float32, double=torch.float32),
            patch.object(torch.Tensor, "double", torch.Tensor.float),
        ):
            return reference(**arguments)

    return run
