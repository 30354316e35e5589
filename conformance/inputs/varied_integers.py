"""Integers that keep the properties of an example's, within the bounds that a case's sizes give."""

from dataclasses import dataclass

import numpy as np

from conformance.inputs.draw import Source
from conformance.model.dtypes import Array
from conformance.model.errors import Rejected
from conformance.model.expressions import ceil_div
from conformance.model.pattern import Integers


class NoRoom(Exception):
    """The bounds leave too few values."""


@dataclass(frozen=True)
class Room:
    """The values that a tensor may have in one case."""

    top: int | None  # None where nothing bounds it
    top_in_example: int | None
    others: Array | None = None  # values that it must leave to another tensor
    least: int = 0


def varied_integers(source: Source, taken: Array, form: Integers, room: Room, is_mixed: bool) -> Array:
    """`taken` holds elements of the example, already in the shape of the case."""
    values = taken.astype(np.int64)
    is_real = np.ones(values.shape, bool) if form.sentinel is None else values != form.sentinel
    if not is_real.any():
        return values
    low, top = _range(form, room)
    if form.is_distinct or form.has_distinct_rows or room.others is not None:
        fresh = _distinct(source, is_real, form, low, top, room.others)
    elif is_mixed and (room.top is not None or form.low < form.high):
        fresh = _fresh(source, values, form, low, top)
    elif room.top is not None and room.top_in_example:
        # Rounding up keeps what is not zero above zero.
        fresh = np.clip(ceil_div(values * room.top, room.top_in_example), low, top)
    else:
        fresh = values
    values = np.where(is_real, fresh, values)
    return _arranged(values, form) if values.ndim else values


def enlarged(source: Source, values: Array, large: int) -> Array:
    """Zeros and sentinels often have a meaning of their own, and stay."""
    return np.where((values > 0) & source.flags(0.75), values + large + source.integers(0, large // 2), values)


def with_dtype_ends(quantized: Array, is_mixed: bool) -> Array:
    """Values that fill most of their dtype may fill all of it. A symmetric quantizer never gives -128."""
    values, top = quantized.reshape(-1), np.iinfo(quantized.dtype).max if quantized.dtype.kind in "iu" else None
    if not is_mixed or top is None or values.max() <= top * 3 // 4:
        return values
    ends = [top, -top] if values.min() < -top * 3 // 4 else [top]
    return np.append(values, np.repeat(ends, 1 + values.size // 64)).astype(values.dtype)


def in_dtype_of(values: Array, example: Array) -> Array:
    fitted = values.astype(example.dtype)
    if not np.array_equal(fitted, values):
        raise Rejected("an integer does not fit its dtype")
    return fitted


def _range(form: Integers, room: Room) -> tuple[int, int]:
    if room.top is None:
        return form.low, form.high
    low = room.least or (0 if form.is_index else min(form.low, 1))
    if room.top < low:
        raise NoRoom
    return low, room.top


def _fresh(source: Source, values: Array, form: Integers, low: int, top: int) -> Array:
    fresh = source.integers(low if form.is_index or low < 0 else min(max(low, 1), top), top)
    if fresh.size and source.pick((True, True, False)):
        fresh.flat[source.pick(range(fresh.size))] = top
    return fresh if form.is_index or low < 0 else np.where(values == 0, 0, fresh)


def _distinct(source: Source, is_real: Array, form: Integers, low: int, top: int, others: Array | None) -> Array:
    by_row = not form.is_distinct and form.has_distinct_rows
    count = is_real.shape[-1] if by_row else int(is_real.sum())
    if not form.bounds:
        top = max(top, low + 2 * count)
    left_out = np.unique(others[(others >= low) & (others <= top)]) if others is not None else np.zeros(0, np.int64)
    top -= len(left_out)
    must_differ = form.is_distinct or by_row
    if top - low + 1 < (count if must_differ else 1):
        raise NoRoom
    if by_row:
        drawn = source.distinct(low, top, by_row=True)
    else:
        drawn, flat = np.zeros(is_real.shape, np.int64), source.shaped(count)
        drawn[is_real] = flat.distinct(low, top) if must_differ else flat.integers(low, top)
    # Each value steps over those that are left out below it.
    return np.asarray(drawn + np.searchsorted(left_out - np.arange(len(left_out)), drawn, side="right"))


def _arranged(values: Array, form: Integers) -> Array:
    rows = values.reshape(1, -1) if values.size == len(values) else values
    if form.is_padded or form.is_sorted:
        is_sentinel = rows == form.sentinel
        order = np.lexsort([rows, is_sentinel]) if form.is_sorted else np.argsort(is_sentinel, kind="stable")
        rows = np.take_along_axis(rows, order, axis=-1)
    return rows.reshape(values.shape)
