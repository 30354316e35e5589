"""Comparing with a stated tolerance: the user's own, or a default where no reference can calibrate one."""

from collections.abc import Iterator

import numpy as np

from conformance.judge.comparison.elementwise import compare_exactly, compare_form, compare_within, error_shares
from conformance.judge.comparison.verdict import PASSED, Verdict
from conformance.spec.comparisons import Tolerance
from conformance.spec.dtypes import FLOAT64, Array, DType, float_format, is_float
from conformance.spec.kind import Kind

DEFAULT_RTOL = {
    "float64": 2.0**-36,
    "float32": 2.0**-15,
    "float16": 2.0**-9,
    "bfloat16": 2.0**-6,
    "float8_e4m3fn": 2.0**-3,
    "float8_e5m2": 2.0**-2,
}
_CHUNK = 1 << 16
_SAMPLE = 1 << 14
_SHORTEST_ROW = 16
# A few huge elements, such as masked logits, must not loosen the limit for the rest of their row.
_ROW_SCALE_CAP = 16


def stated_limit(expected: Array, dtype: DType, tolerance: Tolerance | None, typical: float | None = None) -> Array:
    """By default, `rtol * (|expected| + scale)`, where the scale is the usual magnitude in that row."""
    with np.errstate(all="ignore"):
        magnitude = np.abs(expected.astype(FLOAT64))
    magnitude = np.where(np.isfinite(magnitude), magnitude, 0.0)
    if tolerance is not None:
        return np.asarray(tolerance.atol + tolerance.rtol * magnitude)
    scale = _scale(magnitude, _typical_magnitude(expected) if typical is None else typical)
    return np.asarray(DEFAULT_RTOL[dtype.name] * (magnitude + scale) + float_format(dtype).smallest_subnormal)


def compare_stated(actual: Array, expected: Array, tolerance: Tolerance | None) -> Verdict:
    """Passing takes little memory, whatever the size. Only a failure is gone over whole."""
    if not (form := compare_form(actual, expected.shape, expected.dtype)).passed:
        return form
    if not is_float(expected.dtype):
        if tolerance is None or not (tolerance.rtol or tolerance.atol):
            return compare_exactly(actual, expected)
    elif _all_close(actual, expected, tolerance):
        return PASSED
    return compare_within(actual, expected, stated_limit(expected, expected.dtype, tolerance))


def compare_across_dtypes(actual: Array, expected: Array, tolerance: Tolerance | None) -> Verdict:
    """`expected` may be a wider float, or another integer. The limit is that of the dtype of `actual`."""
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
    return len(shape) > 1 and _SHORTEST_ROW <= shape[-1] <= _CHUNK


def _scale(magnitude: Array, typical: float) -> Array | float:
    if not _has_rows(magnitude.shape):
        return typical
    means = np.einsum("...i->...", magnitude)[..., None] / magnitude.shape[-1]
    return np.asarray(np.minimum(means, _ROW_SCALE_CAP * typical))


def _all_close(actual: Array, expected: Array, tolerance: Tolerance | None) -> bool:
    typical = _typical_magnitude(expected) if tolerance is None else 0.0
    return all(
        error_shares(part, wanted, stated_limit(wanted, expected.dtype, tolerance, typical)).max(initial=0.0) <= 1
        for part, wanted in zip(_chunks(actual), _chunks(expected), strict=True)
    )


def _chunks(array: Array) -> Iterator[Array]:
    """Pieces that fit the processor's cache, and that keep rows whole."""
    row = array.shape[-1] if _has_rows(array.shape) else 1
    step = _CHUNK // row * row
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, step):
        piece = flat[start : start + step]
        yield piece.reshape(-1, row) if row > 1 else piece
