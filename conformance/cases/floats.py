"""The value families of float tensors."""

from collections.abc import Callable

import numpy as np

from conformance.cases.stream import Stream, normal_table, uniform_table
from conformance.spec.case import DOMINANT, ZERO_ROWS
from conformance.spec.dtypes import FLOAT16, FLOAT32, Array, DType, convert, float_format


def family_values(stream: Stream, family: str, shape: tuple[int, ...], dtype: DType, axis: int) -> Array:
    """Finite values of one family. `rising` values grow along `axis`."""
    if family == "rising":
        return _rising(stream, shape, dtype, axis)
    if family == DOMINANT:
        return _dominant(stream, shape, dtype)
    if family == ZERO_ROWS:
        return _with_zero_rows(stream, shape, dtype)
    tiny, huge = extreme_scales(dtype)
    step = 2.0 ** -float_format(dtype).mantissa_bits
    normal: dict[str, Callable[[Array], Array]] = {
        "ordinary": lambda values: values,
        "tiny": lambda values: values * tiny,
        "huge": lambda values: values * huge,
        # Quarters, with zero among them, add up exactly.
        "tied": lambda values: np.rint(values * 1.5) / 4,
    }
    uniform: dict[str, Callable[[Array], Array]] = {
        "same-signed": lambda values: 0.5 + values,
        "huge-negative": lambda values: -huge * (1 + values / 16),
        "nearly-tied": lambda values: 1 + np.floor(values * 4) * step,
    }
    if family in normal:
        return stream.sample(normal_table(), normal[family], shape, dtype)
    return stream.sample(uniform_table(), uniform[family], shape, dtype)


def extreme_scales(dtype: DType) -> tuple[float, float]:
    """Return the scales of tiny and of huge values.

    Huge values overflow `exp`, and in float16 their squares overflow too.
    """
    if dtype.itemsize == 1:
        return 2.0**-4, 2.0**5
    return (2.0**-9, 2.0**8) if dtype == FLOAT16 else (2.0**-14, 2.0**10)


def _rising(stream: Stream, shape: tuple[int, ...], dtype: DType, axis: int) -> Array:
    noise = stream.sample(normal_table(), lambda values: values / 8, shape, FLOAT32)
    if shape:
        ramp = (np.arange(shape[axis]) * 4 / max(shape[axis] - 1, 1) - 2).astype(FLOAT32)
        np.moveaxis(noise, axis, -1)[...] += ramp
    return convert(noise, dtype)


def _with_zero_rows(stream: Stream, shape: tuple[int, ...], dtype: DType) -> Array:
    values = stream.sample(normal_table(), lambda values: values, shape, dtype)
    if values.ndim > 1 and values.size:
        rows = values.reshape(-1, shape[-1])
        # Each zero keeps the sign of the value that it replaces.
        rows[stream.number(2) :: 2] *= 0
    return values


def _dominant(stream: Stream, shape: tuple[int, ...], dtype: DType) -> Array:
    """Ordinary values, with one in each row raised by 4 to 14: a confident prediction, or an outlier channel.

    It is often the first or the last, as generated indices are, so that a label often points at it.
    """
    values = stream.sample(normal_table(), lambda values: values, shape, FLOAT32)
    if values.ndim and values.size:
        rows = values.reshape(-1, shape[-1])
        anywhere = stream.words(len(rows), np.uint32).astype(np.int64) % shape[-1]
        kind = stream.words(len(rows), np.uint8) % 4
        columns = np.select([kind < 2, kind == 2], [0, shape[-1] - 1], anywhere)
        rows[np.arange(len(rows)), columns] += stream.words(len(rows), np.uint8) % 11 + 4
    return convert(values, dtype)
