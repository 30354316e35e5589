"""Comparisons that judge each element on its own."""

import numpy as np

from conformance.judge.comparison.pieces import PIECE, pieces_of
from conformance.judge.comparison.verdict import PASSED, Verdict
from conformance.spec.dtypes import FLOAT64, Array, DType, bits, convert, float_format, is_float, same_bits
from conformance.spec.kind import Kind


def compare_form(actual: Array, shape: tuple[int, ...], dtype: DType) -> Verdict:
    if actual.shape != shape:
        return Verdict(problem=f"The shape is {list(actual.shape)}, expected {list(shape)}.", kind=Kind.SHAPE)
    if actual.dtype != dtype:
        return Verdict(problem=f"The dtype is {actual.dtype}, expected {dtype}.", kind=Kind.DTYPE)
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


def compare_within(
    actual: Array, expected: Array, limit: Array, unspecified: Array | None = None, narrowest: DType | None = None
) -> Verdict:
    """Judge whether each element is within `limit` of `expected`, which may be more precise than `actual`.

    NaN and infinity match only where `expected` has them. `narrowest` is a float that the values may have passed
    through on their way to `actual`.
    """
    if actual.size > PIECE and unspecified is None and actual.shape == expected.shape == limit.shape:
        worst = max(float(error_shares(x, y, z, narrowest).max()) for x, y, z in pieces_of(actual, expected, limit))
        if worst <= 1:
            return Verdict(worst)
    shares = error_shares(actual, expected, limit, narrowest)
    if unspecified is not None:
        shares = np.where(unspecified, 0.0, shares)
    worst = float(shares.max(initial=0.0))
    return Verdict(worst) if worst <= 1 else Verdict(worst, None, shares, expected, limit)


def compare_between(actual: Array, expected: Array, low: Array, high: Array, unspecified: Array | None) -> Verdict:
    wrong = (actual < low) | (actual > high)
    if unspecified is not None:
        wrong = wrong & ~unspecified
    return Verdict(shares=np.where(wrong, np.inf, 0.0), expected=expected) if wrong.any() else PASSED


def compare_rounded(
    actual: Array, unrounded: Array, limit: Array, integers: DType, unspecified: Array | None = None
) -> Verdict:
    """Each element must be some value within `limit` of `unrounded`, rounded and saturated to `integers`."""
    ends = np.iinfo(integers)
    with np.errstate(all="ignore"):
        past_boundary = np.abs(actual - np.clip(unrounded, ends.min - 0.5, ends.max + 0.5)) - 0.5
        saturation = np.maximum(unrounded - ends.max - 0.5, ends.min - 0.5 - unrounded).clip(min=0)
        shares = np.where(past_boundary <= 0, 0.0, (past_boundary + saturation) / limit)
        shares = np.where(np.isnan(shares) | (convert(actual, integers) != actual), np.inf, shares)
    if unspecified is not None:
        shares = np.where(unspecified, 0.0, shares)
    worst = float(shares.max(initial=0.0))
    return Verdict(worst) if worst <= 1 else Verdict(worst, None, shares, convert(unrounded, integers))


def error_shares(actual: Array, expected: Array, limit: Array, narrowest: DType | None = None) -> Array:
    with np.errstate(all="ignore"):
        if actual.dtype.kind in "iu" and expected.dtype == actual.dtype:
            distance = _integer_distance(actual, expected)
            return np.where(distance == 0, 0.0, distance / limit)
        wide_actual, wide_expected = actual.astype(FLOAT64), expected.astype(FLOAT64, copy=False)
        shares = np.asarray(np.abs(wide_actual - wide_expected) / limit)
        if np.isfinite(shares).all():
            return shares
        matches = (wide_actual == wide_expected) | (np.isnan(wide_actual) & np.isnan(wide_expected))
        if is_float(actual.dtype) and expected.dtype != actual.dtype:
            # A true value past the dtype's range rounds to infinity, and any further arithmetic can make that NaN.
            narrowest = actual.dtype if narrowest is None else narrowest
            overflowed = (wide_actual == np.copysign(np.inf, wide_expected)) | np.isnan(wide_actual)
            overflowed &= np.isfinite(wide_expected)
            matches |= overflowed & (np.abs(wide_expected) + limit > float_format(narrowest).largest)
        return np.where(matches, 0.0, np.where(np.isnan(shares), np.inf, shares))


def _integer_distance(left: Array, right: Array) -> Array:
    """Return `abs(left - right)`, subtracted exactly where float64 would round a large int64.

    As unsigned numbers, the larger minus the smaller always fits.
    """
    larger, smaller = np.asarray(np.maximum(left, right)), np.asarray(np.minimum(left, right))
    return np.asarray(bits(larger) - bits(smaller)).astype(FLOAT64)
