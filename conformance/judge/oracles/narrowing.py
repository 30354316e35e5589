"""Running a reference as if each of its steps were in float32, although it casts its inputs to float64.

Where large terms cancel, the rounding of those terms is a kernel's error. No nudge of an input shows it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison.calibration import half_ulp
from conformance.judge.oracles.instrumenting import framework_of, with_arrays_as, within, wrapping
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType
from conformance.spec.op import Op

_RUNS = 2
# In half-ulps. Among many elements, some would otherwise hardly move in either run.
_LEAST_MOVE = 0.25


def narrowed(op: Op) -> list[tuple[Op, DType]]:
    """Return the op for each such run, and the dtype of the floats that it must get."""
    if op.reference is None or op.reference_is_kernel:
        return []
    if framework_of(op) == "torch":
        # A reference that casts to float32 has that rounding itself, which a run in float64 shows.
        return [(within(partial(_one_float, each), op), each) for each in (FLOAT32, FLOAT64)]
    return [(with_arrays_as(_rounded_array(Stream("narrowed", run)), op), FLOAT64) for run in range(_RUNS)]


def _rounded_array(stream: Stream) -> type[Any]:
    class Rounded(np.ndarray[Any, Any]):
        def __array_wrap__(self, array: Any, context: Any = None, *_: Any) -> Any:
            values = array.view(np.ndarray)
            if values.dtype == FLOAT64:
                shares = stream.signed_fractions(values.shape)
                moves = half_ulp(values, FLOAT32) * np.copysign(np.maximum(np.abs(shares), _LEAST_MOVE), shares)
                np.add(values, moves, out=values, where=_is_inexact(values, context))
            return array.view(Rounded) if array.ndim else values[()]

    return Rounded


def _is_inexact(result: Array, context: tuple[np.ufunc, tuple[Any, ...], int] | None) -> Array:
    """Return where float32 would round a step. An exact step must stay so, or an input would leave its threshold.

    30 times 0.1 is whole in float64, and is not exact.
    """
    operands = context[1] if context and context[0] in (np.multiply, np.divide) else ()
    floats = [each for each in map(np.asarray, (result, *operands)) if each.dtype == FLOAT64]
    return np.asarray(reduce(np.logical_or, (each.astype(FLOAT32) != each for each in floats)) & (result != 0))


@contextmanager
def _one_float(dtype: DType) -> Iterator[None]:
    """Make torch's names for float32 and for float64 all mean this one."""
    torch = sys.modules["torch"]
    meant, cast = (torch.float32, torch.Tensor.float) if dtype == FLOAT32 else (torch.float64, torch.Tensor.double)
    with (
        wrapping(lambda _: meant, torch, "float32", "float", "float64", "double"),
        wrapping(lambda _: cast, torch.Tensor, "float", "double"),
    ):
        yield
