"""Comparisons that judge each element on its own."""

import numpy as np

from conformance.comparison.verdict import PASSED, Verdict
from conformance.model.dtypes import FLOAT64, Array, DType, bits, convert, float_format, is_float, same_bits


def compare_form(actual: Array, shape: tuple[int, ...], dtype: DType) -> Verdict:
    if actual.shape != shape:
        return Verdict(problem=f"The shape is {list(actual.shape)}, expected {list(shape)}.")
    if actual.dtype != dtype:
        return Verdict(problem=f"The dtype is {actual.dtype}, expected {dtype}.")
    return PASSED


def compare_exactly(actual: Array, expected: Array, unspecified: Array | None = None) -> Verdict:
    if same_bits(actual, expected):
        return PASSED
    wrong = bits(actual) != bits(expected)
    if is_float(actual.dtype):
        with np.errstate(invalid="ignore"):
            wrong = wrong & ~(np.isnan(actual) & np.isnan(expected))
    if unspecified is not None:
        wrong = wrong & ~unspecified
    return Verdict(shares=np.where(wrong, np.inf, 0.0), expected=expected) if wrong.any() else PASSED


def compare_within(actual: Array, expected: Array, limit: Array, unspecified: Array | None = None) -> Verdict:
    """`expected` may be more precise than `actual`. NaN and infinity match only where it has them."""
    shares = error_shares(actual, expected, limit)
    if unspecified is not None:
        shares = np.where(unspecified, 0.0, shares)
    worst = float(shares.max(initial=0.0))
    return Verdict(worst) if worst <= 1 else Verdict(worst, None, shares, expected, limit)


def compare_rounded(actual: Array, unrounded: Array, limit: Array, unspecified: Array | None = None) -> Verdict:
    """Integers must be the rounding of some value within `limit` of `unrounded`."""
    ends = np.iinfo(actual.dtype)
    with np.errstate(all="ignore"):
        past_boundary = np.abs(actual - np.clip(unrounded, ends.min - 0.5, ends.max + 0.5)) - 0.5
        saturation = np.maximum(unrounded - ends.max - 0.5, ends.min - 0.5 - unrounded).clip(min=0)
        shares = np.where(past_boundary <= 0, 0.0, (past_boundary + saturation) / limit)
    shares = np.where(False if unspecified is None else unspecified, 0.0, np.where(np.isnan(shares), np.inf, shares))
    worst = float(shares.max(initial=0.0))
    return Verdict(worst) if worst <= 1 else Verdict(worst, None, shares, convert(unrounded, actual.dtype))


def error_shares(actual: Array, expected: Array, limit: Array) -> Array:
    with np.errstate(all="ignore"):
        wide_actual, wide_expected = actual.astype(FLOAT64), expected.astype(FLOAT64, copy=False)
        shares = np.asarray(np.abs(wide_actual - wide_expected) / limit)
        if np.isfinite(shares).all():
            return shares
        matches = (wide_actual == wide_expected) | (np.isnan(wide_actual) & np.isnan(wide_expected))
        if is_float(actual.dtype) and expected.dtype != actual.dtype:
            # A true value past the dtype's range rounds to infinity, or to NaN in a dtype that has none.
            overflow = convert(np.copysign(np.inf, wide_expected), actual.dtype).astype(FLOAT64)
            overflowed = (wide_actual == overflow) | (np.isnan(wide_actual) & np.isnan(overflow))
            matches |= overflowed & (np.abs(wide_expected) + limit > float_format(actual.dtype).largest)
        return np.where(matches, 0.0, np.where(np.isnan(shares), np.inf, shares))
