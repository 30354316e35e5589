"""Working a tolerance out from the reference alone. The appendix of `docs/architecture.md` gives the rule."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial

import numpy as np

from conformance.judge.comparison.pieces import PIECE, in_pieces, pieces_of
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType, bits, float_format

#: Gives that many random bytes.
RandomBytes = Callable[[int], Array]

#: What lies this far below the largest value is lost in any float32 sum with it, twice over.
NEGLIGIBLE = 2.0**-46

# The limit, in units, by the size in bytes of the coarsest float in the call.
_UNITS = {1: 2.0, 2: 4.0, 4: 64.0, 8: 64.0}
# A float32 sum of n terms, taken in order, can drift by about n / 4 units.
_TERMS_PER_UNIT = 4
# A half-precision sum soon stops growing, and then loses every further term whole.
_TERMS_PER_NARROW_UNIT = 2
_FLOAT32_RANGE = 1e38
_FEWEST_RUNS, _USUAL_MOST_RUNS, _SPARE_RUNS, _SAMPLES_PER_ROW = 3, 12, 5, 24
# A step is a deviation of this many half-ulps, and this many times what the slope explains.
_STEP_HALF_ULPS, _STEEPER = 64, 16
_FAINT_BITS, _BITS_THAT_FLOAT32_RESOLVES = 43, 17
# By a random byte, a nudge in 256ths of an ulp. Sizes vary a little, or two equal inputs would often move as one.
_MOVES = np.array([sign * (96 + step // 2) for sign in (1, -1) for step in range(128)], np.int16)
# A mask is at least this large, and this many times the largest other value.
LEAST_MASK, _MASK_GAP = 1e3, 128


def coarsest(dtypes: Iterable[DType]) -> DType:
    return min(dtypes, key=lambda dtype: float_format(dtype).mantissa_bits, default=FLOAT32)


def nudged_runs(shapes: Iterable[tuple[int, ...]]) -> int:
    return max((_runs_for(shape) for shape in shapes), default=_FEWEST_RUNS)


def has_short_rows(shape: tuple[int, ...]) -> bool:
    return _runs_for(shape) > _FEWEST_RUNS


def _runs_for(shape: tuple[int, ...]) -> int:
    """Return how many nudged runs an output needs. Short rows pool few samples of the noise, so they get more."""
    length = max(shape[-1], 1) if shape else 1
    # Two nudges cancel in half of the runs. Among many rows, some would see them cancel every time.
    most = max(_USUAL_MOST_RUNS, math.prod(shape[:-1]).bit_length() + _SPARE_RUNS)
    return min(max(math.ceil(_SAMPLES_PER_ROW / length), _FEWEST_RUNS), most)


def sum_allowance(dtype: DType, sum_length: int, narrow_accumulator: bool = False) -> float:
    """How much wider than usual a limit must be, for a sum of `sum_length` terms where a call works in `dtype`."""
    if dtype.itemsize >= 4:
        return max(1.0, sum_length / _TERMS_PER_UNIT / _UNITS[4])
    return max(1.0, sum_length / _TERMS_PER_NARROW_UNIT / _UNITS[2]) if narrow_accumulator else 1.0


def flushed_below(dtype: DType) -> float:
    """Return the absolute error to allow for a device that flushes subnormals of `dtype` to zero.

    It is 0 for float16, whose subnormals are ordinary numbers in float32, and are kept.
    """
    has_range_of_float32 = float_format(dtype).largest > _FLOAT32_RANGE
    return (
        4 * float_format(dtype).smallest_subnormal * 2.0 ** float_format(dtype).mantissa_bits
        if has_range_of_float32
        else 0.0
    )


def relative_to_float32(dtype: DType) -> float:
    """The size of its ulp, where float32's is 1."""
    return 2.0 ** (float_format(FLOAT32).mantissa_bits - float_format(dtype).mantissa_bits)


class Noise:
    """Each element's largest deviation from the truth. `precision` is the coarsest float in the call."""

    def __init__(self, truth: Array, precision: DType) -> None:
        self._truth, self._precision = truth, precision
        self._smooth = np.zeros(truth.shape)
        self._steps: Array | float = 0.0

    def add(self, run: Array) -> None:
        for smooth, one, truth in pieces_of(self._smooth, run, self._truth) if run.shape == self._truth.shape else ():
            np.maximum(smooth, _distance(one, truth), out=smooth)

    def may_hold_steps(self) -> bool:
        """Whether some deviation is so large that a threshold or a floor may have caused it."""
        return self._precision != FLOAT64 and bool((self._smooth > self._step_size).any())

    def drop_possible_steps(self) -> None:
        """Zero each deviation that may be a step. What is left is no more than `add_apart` keeps of the same runs."""
        self._smooth[self._smooth > self._step_size] = 0.0

    def add_apart(self, run: Array, slope_at: Callable[[float], Array], nudged_in: DType) -> None:
        """Like `add`, but keeping steps out of the noise.

        `slope_at` repeats the run with its nudges scaled by a factor, and gives the deviation divided by that factor.
        Rounding noise shrinks with its cause. A deviation that does not shrink comes from an input exactly on a step,
        where the reference's side is the right one. One that vanishes comes from an input beside a step, where a kernel
        that rounds may land on either side.
        """
        moved, faintness = deviation(run, self._truth), faintness_for(nudged_in)
        is_large, slope = moved > self._step_size, slope_at(faintness)
        on_step, beside_step = is_large & (slope * faintness > moved / 2), is_large & (moved > _STEEPER * slope)
        if beside_step.any():
            # It also vanishes where the reference casts its inputs to float32, which resolves only a coarser move.
            coarse_slope = slope_at(faintness_for(nudged_in, _BITS_THAT_FLOAT32_RESOLVES))
            beside_step &= (moved > _STEEPER * coarse_slope) | (coarse_slope > _STEEPER * moved)
        np.maximum(self._smooth, np.where(on_step, 0.0, np.where(beside_step, slope, moved)), out=self._smooth)
        self._steps = np.maximum(self._steps, np.where(beside_step, moved, 0.0))

    def limit(self, dtype: DType, widening: Array | float = 1.0) -> Array:
        """How far from the truth an output of `dtype` may be. `widening` is for elements that are long sums."""
        return self._limit(_with_row_floor(self._smooth, self._masked), dtype, widening)

    def own_limit(self, dtype: DType) -> Array:
        """Like `limit`, for values that are ranked: a small one must not borrow the noise of the large ones."""
        return self._limit(self._smooth.copy(), dtype, 1.0)

    def _limit(self, limit: Array, dtype: DType, widening: Array | float) -> Array:
        """Turn the noise in `limit` into the limit, in place, and return it."""
        with np.errstate(all="ignore"):
            limit += self._half_ulps
            limit += float_format(dtype).smallest_subnormal
            limit *= _UNITS[self._precision.itemsize] * widening
            limit += self._steps
        return limit

    @cached_property
    def _masked(self) -> Array | None:
        return masked_elements(self._truth)

    @cached_property
    def _half_ulps(self) -> Array:
        return half_ulp(self._truth, self._precision)

    @property
    def _step_size(self) -> Array:
        with np.errstate(all="ignore"):
            return _STEP_HALF_ULPS * _with_row_floor(self._half_ulps, self._masked)


def deviation(run: Array, truth: Array) -> Array:
    """Return each element's distance from the truth: zero where either is not finite, or if the shapes differ."""
    if run.shape != truth.shape:
        return np.zeros(truth.shape)
    return in_pieces(_distance, run, truth)


def _distance(one: Array, other: Array) -> Array:
    with np.errstate(all="ignore"):
        distance = np.abs(one - other)
    return np.where(np.isfinite(distance), distance, 0.0)


def projected_rounding(values: Array, dtype: DType) -> float:
    """How far the rounding of each element may move their sum with random signs. That sum is normally distributed."""
    rounding = half_ulp(values, dtype) + float_format(dtype).smallest_subnormal
    return 2 * _UNITS[dtype.itemsize] * float(np.linalg.norm(rounding))


def rounding_limit(values: Array, dtype: DType) -> Array:
    """The limit for values that are only rounded to `dtype`."""
    return Noise(values, dtype).limit(dtype)


def float32_limit(run: Array, truth: Array) -> Array:
    """The limit that one run in float32 gives."""
    return _UNITS[4] * _with_row_floor(deviation(run, truth), masked_elements(truth))


def masked_elements(truth: Array) -> Array | None:
    """Return where a huge value such as -1e9 stands far apart from all the others, or None.

    Such a mask is no measure of the values beside it, so its rounding must not widen their limits.
    """
    with np.errstate(all="ignore"):
        magnitudes = np.abs(truth)
        if (largest := magnitudes.max(initial=0.0, where=np.isfinite(magnitudes))) < LEAST_MASK:
            return None
        # Two masks may be added up.
        is_masked = np.asarray(magnitudes > largest / 4)
        others = magnitudes[~is_masked & (magnitudes > 0)]
    return is_masked if others.size > 1 and others.min() < others.max() < largest / _MASK_GAP else None


def _with_row_floor(values: Array, masked: Array | None) -> Array:
    if not (values.ndim and values.size):
        return values.copy()
    pooled, count = values, values.shape[-1]
    if masked is not None:
        pooled, count = np.where(masked, 0.0, values), np.maximum((~masked).sum(axis=-1, keepdims=True), 1)
    with np.errstate(all="ignore"):
        root_mean_square = np.sqrt(np.square(pooled).sum(axis=-1, keepdims=True) / count)
    return np.asarray(np.maximum(values, root_mean_square))


def faintness_for(precision: DType, bits: int = _FAINT_BITS) -> float:
    """Return a factor that makes a nudge so faint that it crosses a step only from an input exactly on that step.

    The nudge is still one that float64 resolves.
    """
    return 2.0 ** (float_format(precision).mantissa_bits - bits)


def half_ulp(values: Array, dtype: DType) -> Array:
    """Half the spacing of `dtype` at each value, as if it had no subnormals."""
    return in_pieces(partial(_half_ulp, dtype), values)


def _half_ulp(dtype: DType, values: Array) -> Array:
    ordinary = np.isfinite(values) & (values != 0)
    # frexp gives the power of two just above a value. The ulp is one place, plus the mantissa's bits, below that.
    exponents = np.frexp(np.where(ordinary, values, 1.0))[1]
    return np.where(ordinary, np.ldexp(1.0, exponents - float_format(dtype).mantissa_bits - 2), 0.0)


def widen(array: Array, dtype: DType) -> Array:
    """An exact copy in a wider float."""
    if array.itemsize == 2 and array.size > PIECE:
        return _lookup(_widened_table(array.dtype, dtype), array, np.empty(array.shape, dtype))
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def nudges(array: Array, dtype: DType, precision: DType, runs: int, random_bytes: RandomBytes) -> Iterator[Array]:
    """Copies in `dtype`, with each element moved up or down by about half an ulp of `precision`.

    Each may be overwritten by the next.
    """
    if array.itemsize == 2 and array.size > PIECE and precision == array.dtype:
        copy = np.empty(array.shape, dtype)
        yield from (_lookup(_nudged_table(array.dtype, dtype), array, copy, random_bytes) for _ in range(runs))
        return

    def moved(values: Array, random: Array) -> Array:
        return _moved(widen(values, dtype), _MOVES[random], precision)

    # NumPy's cost for a small array is all overhead, so its runs are made together.
    if array.size * runs <= PIECE:
        together = moved(array, random_bytes(array.size * runs).reshape(runs, *array.shape))
        yield from (together[run, ...] for run in range(runs))
    else:
        yield from (
            in_pieces(moved, array, random_bytes(array.size).reshape(array.shape), dtype=dtype) for _ in range(runs)
        )


def _moved(wide: Array, moves: Array, precision: DType) -> Array:
    """Return `wide` with each finite, nonzero value moved. `moves` are in 256ths of an ulp of `precision`."""
    # Adding 1 to a float's bits gives the next float, so a move is an integer addition.
    raw = wide.view(f"i{wide.itemsize}")
    spare_bits = float_format(wide.dtype).mantissa_bits - float_format(precision).mantissa_bits
    # One ulp of `precision` is this many steps of `wide`. With no spare bits, half an ulp is rounded up to one step.
    steps_per_ulp = 2 ** max(spare_bits, 1)
    moved = np.asarray(raw + moves.astype(raw.dtype) * steps_per_ulp // 256)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(wide) & (wide != 0), moved.view(wide.dtype), wide)


@cache
def _widened_table(narrow: DType, wide: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(narrow).astype(wide)


@cache
def _nudged_table(narrow: DType, wide: DType) -> Array:
    """Return each 16-bit value nudged down and up, indexed by the value's bits and then one random bit."""
    each_value_twice = np.repeat(_widened_table(narrow, wide), 2)
    down_then_up = np.tile(np.array([-128, 128]), 1 << 16)
    return _moved(each_value_twice, down_then_up, narrow)


def _lookup(table: Array, array: Array, result: Array, random_bytes: RandomBytes | None = None) -> Array:
    """Fill `result` with the table's entry for the bits of each element, and return it.

    NumPy converts half types one element at a time, and a table is several times as fast.
    """
    random_bits = None if random_bytes is None else random_bytes(math.ceil(array.size / 8))
    for number, (codes, out) in enumerate(pieces_of(bits(array), result)):
        index = codes.astype(np.intp)
        if random_bits is not None:
            # The table of nudges has two entries for each value, and a random bit picks one.
            index *= 2
            index += np.unpackbits(random_bits[number * PIECE // 8 :][: PIECE // 8], count=index.size)
        table.take(index, out=out, mode="wrap")
    return result
