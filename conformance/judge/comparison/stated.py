"""Comparing with a stated tolerance: the user's own, or a default where no reference can calibrate one."""

from collections.abc import Iterator

import numpy as np

from conformance.judge.comparison.calibration import widen
from conformance.judge.comparison.elementwise import compare_exactly, compare_form, compare_within, error_shares
from conformance.judge.comparison.pieces import PIECE
from conformance.judge.comparison.verdict import PASSED, Verdict
from conformance.spec.comparisons import Tolerance
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType, bits, float_format, is_float, same_bits
from conformance.spec.kind import Kind

DEFAULT_RTOL = {
    "float64": 2.0**-36,
    "float32": 2.0**-15,
    "float16": 2.0**-9,
    "bfloat16": 2.0**-6,
    "float8_e4m3fn": 2.0**-3,
    "float8_e5m2": 2.0**-2,
}
_SAMPLE = 1 << 14
_SHORTEST_ROW = 16
# A few huge elements, such as masked logits, must not loosen the limit for the rest of their row.
_ROW_SCALE_CAP = 16
# Below this, a row whose float32 sum overflows has the cap as its scale anyway.
_LARGEST_SUMMABLE = 1e30


def stated_limit(expected: Array, dtype: DType, tolerance: Tolerance | None, typical: float | None = None) -> Array:
    """Return each element's limit under `tolerance`.

    With none, it is `rtol * (|expected| + scale)`, where the scale is the usual magnitude in that row.
    """
    with np.errstate(all="ignore"):
        magnitude = np.abs(expected.astype(FLOAT64))
    magnitude = np.where(np.isfinite(magnitude), magnitude, 0.0)
    if tolerance is not None:
        return np.asarray(tolerance.atol + tolerance.rtol * magnitude)
    scale = _scale(magnitude, _typical_magnitude(expected) if typical is None else typical)
    return np.asarray(DEFAULT_RTOL[dtype.name] * (magnitude + scale) + float_format(dtype).smallest_subnormal)


def compare_stated(actual: Array, expected: Array, tolerance: Tolerance | None) -> Verdict:
    """Compare two arrays under `tolerance`, or else under the default limit of their dtype.

    Passing takes little memory, whatever the size. Only a failure is gone over whole.
    """
    if not (form := compare_form(actual, expected.shape, expected.dtype)).passed:
        return form
    if not is_float(expected.dtype):
        if tolerance is None or not (tolerance.rtol or tolerance.atol):
            return compare_exactly(actual, expected)
    elif _all_close(actual, expected, tolerance):
        return PASSED
    return compare_within(actual, expected, stated_limit(expected, expected.dtype, tolerance))


def are_close(one: object, other: object) -> bool:
    """Return whether both are arrays, and agree within the default limit. No time goes into saying how they differ."""
    if not (isinstance(one, np.ndarray) and isinstance(other, np.ndarray)):
        return False
    if not compare_form(one, other.shape, other.dtype).passed:
        return False
    return _all_close(one, other, None) if is_float(other.dtype) else same_bits(one, other)


def compare_across_dtypes(actual: Array, expected: Array, tolerance: Tolerance | None) -> Verdict:
    """Like `compare_stated`, where `expected` may be a wider float or another integer. `actual` sets the limit."""
    if actual.shape != expected.shape or actual.dtype == expected.dtype:
        return compare_stated(actual, expected, tolerance)
    if is_float(actual.dtype) and is_float(expected.dtype) and expected.itemsize > actual.itemsize:
        return compare_within(actual, expected, stated_limit(expected, actual.dtype, tolerance))
    if actual.dtype.kind not in "iu" or expected.dtype.kind not in "iu":
        return Verdict(
            problem=f"The dtype is {actual.dtype}; {expected.dtype} is no wider float, nor another integer.",
            kind=Kind.DTYPE,
        )
    ends = np.iinfo(actual.dtype)
    if expected.size and (int(expected.min()) < ends.min or int(expected.max()) > ends.max):
        return Verdict(
            problem=f"The expected values, from {expected.min()} to {expected.max()}, do not fit {actual.dtype}."
        )
    return compare_stated(actual, expected.astype(actual.dtype), tolerance)


def _typical_magnitude(expected: Array) -> float:
    # An odd step does not land on one column of a tensor whose rows are a power of two long.
    step = expected.size // _SAMPLE // 2 * 2 + 1
    with np.errstate(all="ignore"):
        sample = np.abs(expected.flat[::step].astype(FLOAT64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    if not sample.size:
        return 0.0
    # The first call of `np.median` imports masked arrays, which takes as long as comparing 200 MB.
    middle = [(sample.size - 1) // 2, sample.size // 2]
    low, high = np.partition(sample, middle)[middle]
    return float(low + (high - low) / 2)


def _has_rows(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and _SHORTEST_ROW <= shape[-1] <= PIECE


def _scale(magnitude: Array, typical: float) -> Array | float:
    if not _has_rows(magnitude.shape):
        return typical
    means = np.einsum("...i->...", magnitude)[..., None] / magnitude.shape[-1]
    return np.asarray(np.minimum(means, _ROW_SCALE_CAP * typical))


def _all_close(actual: Array, expected: Array, tolerance: Tolerance | None) -> bool:
    """Return whether every element is within its stated limit.

    The two quick tests settle nearly every piece that passes, about 25 times as fast as the exact one.
    """
    dtype = expected.dtype
    typical = _typical_magnitude(expected) if tolerance is None else 0.0
    rtol = DEFAULT_RTOL[dtype.name] if tolerance is None else tolerance.rtol
    # In a new process, each temporary array of this size would be given new pages, which costs more than the work.
    scratch = np.empty((2, min(expected.size, PIECE)), FLOAT64 if dtype == FLOAT64 else FLOAT32)
    with np.errstate(all="ignore"):
        for actual_part, expected_part in zip(_chunks(actual), _chunks(expected), strict=True):
            if dtype.itemsize == 2 and _within_ulps(actual_part, expected_part, rtol, tolerance):
                continue
            if typical < _LARGEST_SUMMABLE and _within_limit(
                actual_part, expected_part, rtol, typical, tolerance, scratch
            ):
                continue
            limit = stated_limit(expected_part, dtype, tolerance, typical)
            if error_shares(actual_part, expected_part, limit).max(initial=0.0) > 1:
                return False
    return True


def _chunks(array: Array) -> Iterator[Array]:
    """Pieces that fit the processor's cache, and that keep rows whole."""
    row = array.shape[-1] if _has_rows(array.shape) else 1
    step = PIECE // row * row
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, step):
        piece = flat[start : start + step]
        yield piece.reshape(-1, row) if row > 1 else piece


def _within_ulps(actual: Array, expected: Array, rtol: float, tolerance: Tolerance | None) -> bool:
    """A quick sufficient test for half types, on their bits: converting them is the slow part."""
    form = float_format(expected.dtype)
    # One step in the bits is at most 2**-mantissa of a normal value, and at most one subnormal of any other.
    subnormals = 1 if tolerance is None else tolerance.atol / form.smallest_subnormal
    steps = int(min(rtol * 2**form.mantissa_bits, subnormals, 2))
    # Unsigned subtraction wraps, so adding `steps` brings the distances from -steps to +steps into 0 to 2 * steps.
    distance = bits(actual) - bits(expected)
    distance += np.uint16(steps)
    if distance.max() > 2 * steps:
        return False
    # Without its sign bit, an infinity or a NaN has larger bits than the largest finite value.
    largest = bits(np.array(form.largest).astype(expected.dtype))
    return all((bits(side) & np.uint16(0x7FFF)).max() <= largest for side in (actual, expected))


def _within_limit(
    actual: Array, expected: Array, rtol: float, typical: float, tolerance: Tolerance | None, scratch: Array
) -> bool:
    """A quick sufficient test in the tensors' own precision. Any NaN or infinity makes it say no."""
    if expected.itemsize < 4:
        actual, expected = widen(actual, FLOAT32), widen(expected, FLOAT32)
    error, limit = (row[: expected.size].reshape(expected.shape) for row in scratch)
    np.subtract(actual, expected, out=error)
    np.abs(expected, out=limit)
    floor = rtol * _scale(limit, typical) if tolerance is None else tolerance.atol
    # Most errors are within the part of the limit that every element has.
    if max(error.max(), -error.min()) < np.min(floor):
        return True
    np.abs(error, out=error)
    limit *= rtol
    error -= limit
    error -= floor
    return bool(error.max() <= 0)
