"""Working a tolerance out from the reference alone. `docs/tolerance.md` gives the rule and its margins."""

import math
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from conformance.model.dtypes import FLOAT32, FLOAT64, Array, DType, bits, float_format

#: Gives that many random bytes.
RandomBytes = Callable[[int], Array]

# The limit, in units, by the size in bytes of the coarsest float in the call.
_UNITS = {1: 2.0, 2: 4.0, 4: 64.0, 8: 64.0}
# A float32 sum of n terms, taken in order, can drift by about n / 4 units.
_TERMS_PER_UNIT = 4
_FEWEST_RUNS, _MOST_RUNS, _SAMPLES_PER_ROW = 3, 12, 24
_CHUNK = 1 << 16


def coarsest(dtypes: Iterable[DType]) -> DType:
    return min(dtypes, key=lambda dtype: float_format(dtype).mantissa_bits, default=FLOAT32)


def nudged_runs(shapes: Iterable[tuple[int, ...]]) -> int:
    """Short rows pool few samples of the noise, so they get more runs."""
    shortest = min((max(shape[-1], 1) if shape else 1 for shape in shapes), default=_SAMPLES_PER_ROW)
    return min(max(math.ceil(_SAMPLES_PER_ROW / shortest), _FEWEST_RUNS), _MOST_RUNS)


def sum_allowance(dtype: DType, longest: int) -> float:
    """How much wider than usual a limit must be, where a call may add up `longest` terms in `dtype`."""
    return 1.0 if dtype.itemsize < 4 else max(1.0, longest / _TERMS_PER_UNIT / _UNITS[4])


def calibrated_limit(truth: Array, noisy: Iterable[Array], dtype: DType, precision: DType, longest: int) -> Array:
    """Per element, how far from `truth` an output of `dtype` may be. `precision` is the call's coarsest float."""
    with np.errstate(all="ignore"):
        noise = np.zeros(truth.shape)
        for run in noisy:
            deviation = np.abs(run - truth)
            np.maximum(noise, deviation, out=noise, where=np.isfinite(deviation))
        if noise.ndim and noise.size:
            noise = np.maximum(noise, np.sqrt(np.square(noise).mean(axis=-1, keepdims=True)))
        unit = noise + half_ulp(truth, precision) + float_format(dtype).smallest_subnormal
        return np.asarray(unit * (_UNITS[precision.itemsize] * sum_allowance(precision, longest)))


def half_ulp(values: Array, dtype: DType) -> Array:
    """Half the spacing of `dtype` at each value, as if it had no subnormals."""
    ordinary = np.isfinite(values) & (values != 0)
    exponents = np.frexp(np.where(ordinary, values, 1.0))[1]
    return np.where(ordinary, np.ldexp(1.0, exponents - float_format(dtype).mantissa_bits - 2), 0.0)


def widen(array: Array, dtype: DType) -> Array:
    """An exact copy in a wider float."""
    if array.itemsize == 2 and array.size > _CHUNK:
        return _lookup(_widened_table(array.dtype, dtype), array, None)
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def nudge(array: Array, dtype: DType, random_bytes: RandomBytes, precision: DType | None = None) -> Array:
    """A copy in `dtype`, with each element moved up or down by half an ulp of `precision`, its own by default."""
    precision = precision or array.dtype
    if array.itemsize == 2 and array.size > _CHUNK and precision == array.dtype:
        return _lookup(_nudged_table(array.dtype, dtype), array, random_bytes)
    upward = np.unpackbits(random_bytes(-(-array.size // 8)), count=array.size).reshape(array.shape)
    return _moved(widen(array, dtype), upward, precision)


def _moved(wide: Array, upward: Array, precision: DType) -> Array:
    spare_bits = float_format(wide.dtype).mantissa_bits - float_format(precision).mantissa_bits
    step = 1 << max(spare_bits - 1, 0)
    raw = wide.view(f"i{wide.itemsize}")
    moved = np.asarray(raw + (upward.astype(raw.dtype) * (2 * step) - step)).astype(raw.dtype, copy=False)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(wide) & (wide != 0), moved.view(wide.dtype), wide)


@cache
def _widened_table(narrow: DType, wide: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(narrow).astype(wide)


@cache
def _nudged_table(narrow: DType, wide: DType) -> Array:
    """Indexed by a value's bits and then one random bit."""
    return _moved(np.repeat(_widened_table(narrow, wide), 2), np.tile(np.array([0, 1]), 1 << 16), narrow)


def _lookup(table: Array, array: Array, random_bytes: RandomBytes | None) -> Array:
    """NumPy converts half types one element at a time, and a table is several times as fast."""
    codes = bits(array).reshape(-1)
    result = np.empty(codes.size, table.dtype)
    for start in range(0, codes.size, _CHUNK):
        index = codes[start : start + _CHUNK].astype(np.intp)
        if random_bytes is not None:
            index <<= 1
            index |= np.unpackbits(random_bytes(_CHUNK // 8), count=index.size)
        table.take(index, out=result[start : start + _CHUNK], mode="wrap")
    return result.reshape(array.shape)


def nudging_dtype(precision: DType) -> DType:
    """float32 has bits to spare for the half types, and is faster."""
    return FLOAT32 if precision.itemsize < 4 else FLOAT64
