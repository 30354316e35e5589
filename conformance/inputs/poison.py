"""What an out tensor holds before the call, so that an unwritten element shows."""

from functools import cache
from typing import Any

import numpy as np

from conformance.model.argument import Role
from conformance.model.call import Arguments
from conformance.model.dtypes import Array, DType, float_format, is_float
from conformance.model.op import Op


@cache
def poison_value(dtype: DType, kind: int) -> Any:
    """Two kinds, because any one value may be the right answer, and `max` and comparisons swallow NaN."""
    if dtype.kind == "b":
        return bool(kind)
    if is_float(dtype):
        return np.array(float_format(dtype).largest * 0.7 if kind else np.nan).astype(dtype)[()]
    return np.frombuffer((b"\x5a" if kind else b"\xa5") * dtype.itemsize, dtype)[0]


def poisoned(shape: tuple[int, ...], dtype: DType, kind: int = 0) -> Array:
    return np.full(shape, poison_value(dtype, kind), dtype)


def with_poison(op: Op, arguments: Arguments, kind: int | None) -> Arguments:
    """The arguments with their out tensors refilled. None leaves them as they are, and -1 zeroes them."""
    outs = [tensor.name for tensor in op.tensors if tensor.role is Role.OUT and arguments[tensor.name] is not None]
    if kind is None or not outs:
        return arguments
    refilled = dict(arguments)
    for name in outs:
        array = arguments[name]
        refilled[name] = np.zeros_like(array) if kind < 0 else poisoned(array.shape, array.dtype, kind)
    return refilled
