"""Working a tolerance out from the reference alone. `docs/tolerance.md` gives the rule and its margins."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np

from conformance.model.dtypes import FLOAT32, Array, DType, bits, float_format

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


class Noise:
    """Each element's largest deviation from the truth, over the runs added so far."""

    def __init__(self, truth: Array) -> None:
        self._truth, self._largest = truth, np.zeros(truth.shape)

    def add(self, run: Array) -> None:
        if run.shape == self._truth.shape:
            with np.errstate(all="ignore"):
                deviation = np.abs(run - self._truth)
            np.maximum(self._largest, deviation, out=self._largest, where=np.isfinite(deviation))

    def limit(self, dtype: DType, precision: DType, longest: int) -> Array:
        """How far from the truth an output of `dtype` may be. `precision` is the coarsest float in the call."""
        noise = self._largest
        with np.errstate(all="ignore"):
            if noise.ndim and noise.size:
                noise = np.maximum(noise, np.sqrt(np.square(noise).sum(axis=-1, keepdims=True) / noise.shape[-1]))
            unit = noise + half_ulp(self._truth, precision) + float_format(dtype).smallest_subnormal
            return np.asarray(unit * (_UNITS[precision.itemsize] * sum_allowance(precision, longest)))


def half_ulp(values: Array, dtype: DType) -> Array:
    """Half the spacing of `dtype` at each value, as if it had no subnormals."""
    ordinary = np.isfinite(values) & (values != 0)
    exponents = np.frexp(np.where(ordinary, values, 1.0))[1]
    return np.where(ordinary, np.ldexp(1.0, exponents - float_format(dtype).mantissa_bits - 2), 0.0)


def widen(array: Array, dtype: DType) -> Array:
    """An exact copy in a wider float."""
    if array.itemsize == 2 and array.size > _CHUNK:
        return _lookup(_widened_table(array.dtype, dtype), array, np.empty(array.shape, dtype))
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def nudges(array: Array, dtype: DType, precision: DType, runs: int, random_bytes: RandomBytes) -> Iterator[Array]:
    """Copies in `dtype`, with each element moved up or down by half an ulp of `precision`.

    Each may be overwritten by the next.
    """
    if array.itemsize == 2 and array.size > _CHUNK and precision == array.dtype:
        copy = np.empty(array.shape, dtype)
        yield from (_lookup(_nudged_table(array.dtype, dtype), array, copy, random_bytes) for _ in range(runs))
        return
    wide = widen(array, dtype)
    # NumPy's cost for a small array is all overhead, so its runs are made together.
    for batch in [runs] if array.size * runs <= _CHUNK else [1] * runs:
        upward = np.unpackbits(random_bytes(-(-array.size * batch // 8)), count=array.size * batch)
        moved = _moved(wide, upward.reshape(batch, *array.shape), precision)
        yield from (moved[run, ...] for run in range(batch))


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


def _lookup(table: Array, array: Array, result: Array, random_bytes: RandomBytes | None = None) -> Array:
    """NumPy converts half types one element at a time, and a table is several times as fast."""
    codes, flat = bits(array).reshape(-1), result.reshape(-1)
    for start in range(0, codes.size, _CHUNK):
        index = codes[start : start + _CHUNK].astype(np.intp)
        if random_bytes is not None:
            index <<= 1
            index |= np.unpackbits(random_bytes(_CHUNK // 8), count=index.size)
        table.take(index, out=flat[start : start + _CHUNK], mode="wrap")
    return result
