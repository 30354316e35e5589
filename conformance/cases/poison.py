"""What an out tensor holds before the call, so that an unwritten element shows."""

from functools import cache
from typing import Any

import numpy as np

from conformance.spec.argument import Argument, Role
from conformance.spec.call import Arguments, Fill
from conformance.spec.dtypes import Array, DType, float_format, is_float
from conformance.spec.op import Op


@cache
def poison_value(dtype: DType, fill: Fill) -> Any:
    """Return the value that an out tensor is filled with.

    There are two poisons, because any one value may be the right answer, and `max` and comparisons swallow NaN.
    """
    is_other = fill is Fill.OTHER_POISON
    if fill is Fill.ZEROS:
        return 0
    if dtype.kind == "b":
        return is_other
    if is_float(dtype):
        return np.array(float_format(dtype).largest * 0.7 if is_other else np.nan).astype(dtype)[()]
    return np.frombuffer((b"\x5a" if is_other else b"\xa5") * dtype.itemsize, dtype)[0]


def poisoned(shape: tuple[int, ...], dtype: DType, fill: Fill = Fill.POISON) -> Array:
    return np.full(shape, poison_value(dtype, fill), dtype)


def poisoned_as(tensor: Argument, shape: tuple[int, ...], dtype: DType, fill: Fill = Fill.POISON) -> Array:
    array = poisoned(shape, dtype, fill)
    return tensor.packing.wrapped(array) if tensor.packing else array


def refilled(op: Op, arguments: Arguments, fill: Fill) -> Arguments:
    """The arguments, with their out tensors filled anew."""
    outs = [tensor.name for tensor in op.tensors if tensor.role is Role.OUT and arguments.get(tensor.name) is not None]
    if fill is Fill.AS_GIVEN or not outs:
        return arguments
    return {
        **arguments,
        **{name: poisoned_as(op.named[name], arguments[name].shape, arguments[name].dtype, fill) for name in outs},
    }
