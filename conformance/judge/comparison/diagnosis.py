"""Telling which kind of error a failed comparison shows."""

from collections.abc import Iterable

import numpy as np

from conformance.judge.comparison.verdict import Verdict
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, bits, is_float
from conformance.spec.kind import Kind

# TF32 keeps 10 bits of the mantissa. These bound the size of the errors, relative to the size of the values.
_LEAST, _MOST = 2.0**-17, 2.0**-8
# An error in proportion to the values is a wrong factor, and no rounding.
_SPREAD = 0.25
# A few errors can have that size by chance.
_FEWEST_ELEMENTS = 4


def kind_of_error(actual: Array | None, verdict: Verdict, lookalikes: Iterable[Array] = ()) -> Kind:
    """Return the kind of a failure, such as wrong values, values that are not finite, or the errors of TF32.

    Wrong elements that equal a lookalike, such as a poison, were left there. They were not computed as NaN.
    """
    if actual is None or verdict.expected is None or verdict.shares is None or not is_float(actual.dtype):
        return verdict.kind
    wrong = np.asarray(verdict.shares > 1)
    with np.errstate(invalid="ignore"):
        if not np.isfinite(actual[wrong]).any():
            return Kind.VALUE if any(is_same_where(wrong, actual, each) for each in lookalikes) else Kind.NOT_FINITE
    return Kind.TF32 if _has_size_of_tf32(actual, verdict) else Kind.VALUE


def is_same_where(mask: Array, actual: Array, other: Array) -> bool:
    has_same_form = (other.shape, other.dtype) == (actual.shape, actual.dtype)
    return has_same_form and bool((bits(other[mask]) == bits(actual[mask])).all())


def _has_size_of_tf32(actual: Array, verdict: Verdict) -> bool:
    """Return whether the errors look like TF32's rounding: in most elements, small, and of differing amounts."""
    assert verdict.expected is not None and verdict.shares is not None
    if actual.dtype != FLOAT32:
        return False
    with np.errstate(all="ignore"):
        expected = verdict.expected.astype(FLOAT64)
        counts = np.isfinite(expected) & (expected != 0)
        expected, errors = expected[counts], (actual - expected)[counts]
        if errors.size < _FEWEST_ELEMENTS or (verdict.shares[counts] > 1).mean() < 0.25:
            return False
        ratios = errors / expected
        is_a_factor = ratios.std() < _SPREAD * abs(ratios.mean())
        return bool(_LEAST < np.linalg.norm(errors) / np.linalg.norm(expected) < _MOST and not is_a_factor)
