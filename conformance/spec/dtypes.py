"""Element types, and small facts about arrays of them."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
_FLOATS = frozenset(
    {FLOAT16, BFLOAT16, FLOAT32, FLOAT64, np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)}
)
_BITS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
_SMALL_BYTES = 1 << 18


class FloatFormat(NamedTuple):
    mantissa_bits: int
    smallest_subnormal: float
    largest: float


def as_dtype(spec: Any) -> DType:
    dtype: DType = np.dtype(spec)
    return dtype


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def float_arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    return {name: each for name, each in values.items() if isinstance(each, np.ndarray) and is_float(each.dtype)}


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or is_float(dtype)


@cache
def float_format(dtype: DType) -> FloatFormat:
    info = ml_dtypes.finfo(dtype)
    return FloatFormat(int(info.nmant), float(info.smallest_subnormal), float(info.max))


def bits(array: Array) -> Array:
    """The same memory, as unsigned integers."""
    return array.view(_BITS[array.itemsize])


def same_bits(left: Array, right: Array) -> bool:
    if left.shape != right.shape or left.dtype != right.dtype:
        return False
    if left.nbytes <= _SMALL_BYTES:
        return left.tobytes() == right.tobytes()
    left, right = bits(left).reshape(-1), bits(right).reshape(-1)
    return all(
        np.array_equal(left[start : start + _SMALL_BYTES], right[start : start + _SMALL_BYTES])
        for start in range(0, left.size, _SMALL_BYTES)
    )


def convert(array: Array, dtype: DType) -> Array:
    """Convert values to `dtype`. Floats round to the nearest integer and saturate."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        if is_float(array.dtype) and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return np.asarray(np.clip(np.rint(array.astype(FLOAT64)), limits.min, limits.max)).astype(dtype)
        if is_float(dtype) and dtype.itemsize < 4 and dtype != FLOAT16:
            # ml_dtypes versions differ in how they round from float64, and agree from float32.
            return array.astype(FLOAT32).astype(dtype)
        return array.astype(dtype)
