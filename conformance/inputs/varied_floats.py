"""Floats of a value family that keep the properties of an example's."""

import numpy as np

from conformance.inputs.draw import Source
from conformance.model.dtypes import FLOAT64, Array, DType, convert, float_format
from conformance.model.pattern import Floats, Norm

# The families whose values are of about 1, and so can be brought to the size of the example's.
_UNSCALED = ("tiny", "huge", "huge-negative", "nearly-tied", "tied")


def varied_floats(source: Source, family: str, form: Floats, example: Array, axis: int, scale: float) -> Array:
    """`rising` values grow along `axis`."""
    values = source.floats(axis=axis).astype(FLOAT64) * scale
    if not values.size:
        return values.astype(example.dtype)
    if family not in _UNSCALED and form.norm is None and example.size:
        # Sampled, and rounded to a power of two, so that no machine's sums give another scale.
        usual = np.median(np.abs(example.reshape(-1)[:: 1 + example.size // 4096].astype(FLOAT64)))
        values *= 2.0 ** np.frexp(usual)[1]
    values = _normalised(values, form.norm, form) if form.norm else _within(values, form, example.dtype)
    return convert(np.asarray(np.sort(values) if form.is_sorted else values), example.dtype)


def _within(values: Array, form: Floats, dtype: DType) -> Array:
    if form.high <= 0:
        return -_within(values, Floats(0.0, -form.low, form.is_never_zero), dtype)
    if form.low >= 0:
        values = np.abs(values)
    if form.high == 1:
        values = values / max(np.abs(values).max(), 1.0)
    if form.low == 1:
        values = values + 1
    if form.low >= 0 and form.is_never_zero:
        # It may be a divisor, so it keeps well away from zero.
        smallest = float_format(dtype).smallest_subnormal * 2.0 ** float_format(dtype).mantissa_bits
        values = np.maximum(values, max(values.max() / 256, smallest) if values.any() else 0.25)
    return np.asarray(values)


def _normalised(values: Array, norm: Norm, form: Floats) -> Array:
    if norm is Norm.LOGARITHMS:
        shifted = values - values.max(axis=-1, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
    values = np.abs(values) if form.low >= 0 else values
    values = values + (values == 0).all(axis=-1, keepdims=True)
    if form.is_never_zero:
        values = np.where(values == 0, np.abs(values).max(axis=-1, keepdims=True) / 256, values)
    totals = (np.abs(values) if norm is Norm.SUM else values * values).cumsum(axis=-1)[..., -1:]
    return np.asarray(values / (totals if norm is Norm.SUM else np.sqrt(totals)))
