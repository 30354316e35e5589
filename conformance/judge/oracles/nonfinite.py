"""What is left of an op's contract in the rows that infinity or NaN has reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.judge.oracles.question import Estimate
from conformance.judge.oracles.unstable import Span
from conformance.spec.argument import Role
from conformance.spec.call import Arguments
from conformance.spec.dtypes import FLOAT64, Array, convert, is_float
from conformance.spec.op import Op


@dataclass(frozen=True)
class _Rows:
    """Some rows of a tensor. A row lies along the last axis, or is one element of a tensor with a single axis."""

    axes: Sequence[str]
    chosen: Array

    def among(self, axes: Sequence[str], shape: tuple[int, ...], if_unrelated: bool) -> Array:
        """The elements of another tensor that lie in these rows, judging by the leading axes that the two share."""
        shared = 0
        while shared < min(len(axes), self.chosen.ndim, len(self.axes)) and axes[shared] == self.axes[shared]:
            shared += 1
        if not shared or shape[:shared] != self.chosen.shape[:shared]:
            return np.full(shape, if_unrelated and self.chosen.any())
        rows = self.chosen.any(axis=tuple(range(shared, self.chosen.ndim)))
        return np.broadcast_to(np.reshape(rows, shape[:shared] + (1,) * (len(shape) - shared)), shape)


def with_rows_left_open(
    op: Op, arguments: Arguments, estimates: Mapping[str, Estimate], longest_axis: int
) -> dict[str, Estimate]:
    """Loosen the rows that infinity or NaN has reached: floats are unspecified, and indices need only be in range."""
    not_finite = {
        name: _rows(op, name, ~np.isfinite(estimate.value.astype(FLOAT64)))
        for name, estimate in estimates.items()
        if estimate.value is not None and is_float(estimate.value.dtype)
    }
    read = [tensor.name for tensor in op.tensors if tensor.role is not Role.OUT and arguments[tensor.name] is not None]
    unordered = [_without_an_order(op, name, arguments[name]) for name in read if is_float(arguments[name].dtype)]
    result = {}
    for name, estimate in estimates.items():
        axes, shape = op.named[name].shape or (), estimate.shape
        is_open = np.zeros(shape, bool)
        for other, rows in not_finite.items():
            own_shape = rows.chosen.shape + (1,) * (len(shape) - rows.chosen.ndim)
            is_open |= rows.chosen.reshape(own_shape) if other == name else rows.among(axes, shape, if_unrelated=False)
        for rows in () if is_float(estimate.dtype) else unordered:
            is_open |= rows.among(axes, shape, if_unrelated=True)
        result[name] = _opened(estimate, is_open, longest_axis)
    return result


def _opened(estimate: Estimate, is_open: Array, longest_axis: int) -> Estimate:
    is_index = estimate.dtype.kind in "iu" and estimate.dtype.itemsize > 1 and estimate.rounded_to is None
    if not is_index or estimate.comparison is not None or estimate.value is None:
        if estimate.unspecified is None:
            return replace(estimate, unspecified=is_open)
        return replace(estimate, unspecified=is_open | estimate.unspecified)
    value = convert(estimate.value, estimate.dtype)
    span = estimate.span or Span(value, value)
    last = min(longest_axis - 1, np.iinfo(value.dtype).max)
    ends = (np.where(is_open, end, value).astype(value.dtype) for end in (0, last))
    return replace(estimate, span=span.including(next(ends)).including(next(ends)))


def _rows(op: Op, name: str, marked: Array) -> _Rows:
    return _Rows(op.named[name].shape or (), np.asarray(marked.any(axis=-1) if marked.ndim > 1 else marked))


def _without_an_order(op: Op, name: str, array: Array) -> _Rows:
    """Rows of an input whose softmax, and so whose ranking, is not defined."""
    with np.errstate(invalid="ignore"):
        values = array.astype(FLOAT64)
    marked = np.isnan(values) | (values == np.inf)
    if values.ndim:
        marked |= (values == -np.inf).all(axis=-1, keepdims=True)
    return _rows(op, name, marked)
