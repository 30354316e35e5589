"""Telling the error that TF32 gives from other errors."""

import numpy as np

from conformance.comparison.verdict import Verdict
from conformance.model.dtypes import FLOAT32, FLOAT64, Array

TF32_SIZE = "The errors are of the size that TF32 gives."
# TF32 keeps 10 bits of the mantissa. These bound the size of the errors, relative to the size of the values.
_LEAST, _MOST = 2.0**-17, 2.0**-8
# An error in proportion to the values is a wrong factor, and no rounding.
_SPREAD = 0.25
# A few errors can have that size by chance.
_FEWEST_ELEMENTS = 4


def has_size_of_tf32(actual: Array, verdict: Verdict) -> bool:
    """Rounding touches most elements, each by a little, and by differing amounts."""
    if actual.dtype != FLOAT32 or verdict.expected is None or verdict.shares is None:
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
