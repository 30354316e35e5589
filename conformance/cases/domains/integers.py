"""Domains of integers: indices, lengths, offsets and tables."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from conformance.cases.domains.base import BaseDomain, Drawing, expressions_among, require_bounds
from conformance.spec.domain import Domain
from conformance.spec.dtypes import Array
from conformance.spec.errors import DefinitionError, NoRoom

_WIDEST_SCALAR = (0, 100)
_LARGEST = 2**63 - 1


@dataclass(frozen=True, repr=False)
class Ints(BaseDomain):
    """The domain of integers from `low` to `high`, with both included.

    - A bound is a number, or an expression of sizes, other arguments and `name.shape[i]`. If it is a tensor, each
      element has a bound of its own. Without a bound, the dtype sets it. In `check`, the guess does.
    - With `distinct`, no two values are equal. With `distinct="rows"`, that holds within each row.
    - With `sorted`, each row rises.
    - `pad` is a value that may stand at the end of a row, such as -1. The other rules do not apply to it.
    """

    low: int | str | None = None
    high: int | str | None = None
    _: KW_ONLY
    distinct: bool | Literal["rows"] = False
    sorted: bool = False
    pad: int | str | None = None

    def __post_init__(self) -> None:
        require_bounds(self, Integral, self.low, self.high)
        require_bounds(self, Integral, self.pad, None)
        if self.distinct not in (False, True, "rows"):
            raise DefinitionError(f'distinct must be True, False or "rows", not {self.distinct!r}')

    def expressions(self) -> Iterator[str]:
        return expressions_among(self.low, self.high, self.pad)

    def draw(self, drawing: Drawing) -> Array:
        values = self.unpadded(drawing)
        return values if self.pad is None else self._padded(values, drawing, drawing.source.flags(0.25))

    def unpadded(self, drawing: Drawing) -> Array:
        (low, high), source = self.ends(drawing), drawing.source
        if self.distinct:
            values = self._distinct(drawing, int(np.max(low)), int(np.min(high)))
        else:
            values = source._between(low, high)
            # A long length, or the last row of a table, is what a size is made large for.
            if values.size and drawing.call < 2 and drawing.axes is not None:
                place = source.pick(range(values.size))
                values.flat[place] = np.broadcast_to(high, values.shape).flat[place]
        return self._arranged(values, drawing)

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        edges = ["padded"] if self.pad is not None and is_tensor else []
        if is_tensor and getattr(usual, "sorted", False) and not self.sorted:
            edges.append("unsorted")
        if self.distinct:
            return edges if isinstance(usual, Ints) else [*edges, "new"]
        return [*edges, "new", "lowest", "highest", *(["repeats", "equal", "growing"] if is_tensor else [])]

    def step(self, edge: str, values: Array, drawing: Drawing) -> Array:
        if not values.size:
            return values
        (low, high), source, chosen = self.ends(drawing), drawing.source, drawing.some()
        if edge == "padded":
            return self._padded(values, drawing, chosen)
        if edge == "unsorted":
            return np.flip(values, -1)
        if self.distinct:
            return self.draw(drawing)
        one = values.flat[source.pick(range(values.size))]
        if edge == "growing":
            # A kernel may keep a plan that it made for its first lengths.
            moved, chosen = np.asarray(high if drawing.call else np.maximum(low, np.minimum(high, 1))), chosen | True
        elif edge == "equal":
            moved, chosen = np.clip(one, low, high), chosen | True
        elif edge.isdigit():  # a constant of the source
            moved = np.clip(int(edge), low, high)
        elif edge == "repeats":
            moved = np.clip(np.roll(values, 1) if drawing.call else one, low, high)
        else:
            moved = source.integers(low, high) if edge == "new" else np.asarray(low if edge == "lowest" else high)
        if self.pad is not None:
            chosen &= values != drawing.bound(self.pad, None)
        return self._arranged(np.where(chosen, moved, values), drawing)

    def edited(self, values: Array, drawing: Drawing) -> Array:
        """Apply the edits of the search, which may go as far as this domain does, whatever the usual values are."""
        if self.distinct:
            return values
        edited = drawing.source._edited(values, *self.ends(drawing))
        is_padding = False if self.pad is None else values == drawing.bound(self.pad, None)
        return self._arranged(np.where(is_padding, values, edited), drawing)

    def ends(self, drawing: Drawing) -> tuple[Any, Any]:
        limits = np.iinfo(drawing.dtype)
        lowest, highest = _WIDEST_SCALAR if drawing.axes is None else drawing.source._integer_ends()
        low = np.maximum(np.asarray(drawing.bound(self.low, lowest), np.int64), limits.min)
        high = np.asarray(drawing.bound(self.high, max(highest, int(np.max(low, initial=0)))), np.int64)
        high = np.minimum(high, min(limits.max, _LARGEST))
        if high.ndim:
            # An idle slot bounds a length by zero.
            low = np.where(high == 0, np.minimum(low, 0), low)
        if (low > high).any():
            raise NoRoom(f"{drawing.name} has no value in {self!r}")
        return (low if low.ndim else int(low)), (high if high.ndim else int(high))

    def _distinct(self, drawing: Drawing, low: int, high: int) -> Array:
        count = drawing.shape[-1] if self.distinct == "rows" and drawing.shape else math.prod(drawing.shape)
        if count > high - low + 1:
            raise NoRoom(f"{drawing.name} has no {count} values in {self!r}")
        return drawing.source.distinct(low, high, by_row=self.distinct == "rows").astype(np.int64)

    def _padded(self, values: Array, drawing: Drawing, chosen: Array) -> Array:
        return self._arranged(np.where(chosen, drawing.bound(self.pad, None), values), drawing)

    def _arranged(self, values: Array, drawing: Drawing) -> Array:
        is_vector = values.ndim > 0 and values.size == len(values)
        if not values.ndim or not (self.sorted or (self.pad is not None and not is_vector)):
            return values
        rows = values.reshape(1, -1) if is_vector else values
        is_pad = rows == drawing.bound(self.pad, None) if self.pad is not None else np.zeros(rows.shape, bool)
        order = np.lexsort([rows, is_pad]) if self.sorted else np.argsort(is_pad, kind="stable")
        return np.take_along_axis(rows, order, axis=-1).reshape(values.shape)


@dataclass(frozen=True, repr=False)
class Apart(BaseDomain):
    """The domain of distinct indices that another tensor does not have, as with the destinations of a copy.

    `ids` gives their range, and `other` names that tensor. The two may still agree in the same place.
    """

    ids: Ints
    other: str

    def expressions(self) -> Iterator[str]:
        yield from (*self.ids.expressions(), self.other)

    def draw(self, drawing: Drawing) -> Array:
        low, high = self.ids.ends(drawing)
        taken = np.unique(drawing.known[self.other])
        taken = taken[(taken >= low) & (taken <= high)]
        if high - len(taken) < low:
            raise NoRoom(f"{self.other} leaves no value for {drawing.name}")
        drawn = Ints(low, high - len(taken), distinct=True).draw(drawing)
        # Each value steps over those that are taken below it.
        return np.asarray(drawn + np.searchsorted(taken - np.arange(len(taken)), drawn, side="right"))

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        return ["in-place", *(["padded"] if self.ids.pad is not None else [])]

    def step(self, edge: str, values: Array, drawing: Drawing) -> Array:
        if edge == "padded":
            return self.ids.step(edge, values, drawing)
        other = drawing.known[self.other]
        return np.where(drawing.some(), other, values) if other.shape == values.shape else values


@dataclass(frozen=True, repr=False)
class Offsets(BaseDomain):
    """The domain of running sums, such as `cu_seqlens`. `lengths` is the domain of the steps between them.

    The first value is 0. With `from_zero=False`, it is the first length. Give the total a size: `"cu_seqlens[-1]"`.
    """

    lengths: Domain
    from_zero: bool = True

    @property
    def high(self) -> Any:
        return self.lengths.high

    def expressions(self) -> Iterator[str]:
        return self.lengths.expressions()

    def draw(self, drawing: Drawing) -> Array:
        return self._summed(self.lengths.draw(self._of_lengths(drawing)), drawing)

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        return self.lengths.edges(getattr(usual, "lengths", usual), is_tensor)

    def step(self, edge: str, values: Array, drawing: Drawing) -> Array:
        lengths = np.diff(values.reshape(-1), prepend=0)[int(self.from_zero) :]
        return self._summed(self.lengths.step(edge, lengths, self._of_lengths(drawing)), drawing)

    def _of_lengths(self, drawing: Drawing) -> Drawing:
        source = drawing.source.shaped(math.prod(drawing.shape) - self.from_zero)
        return replace(drawing, source=source, axes=tuple(axis.removesuffix(" + 1") for axis in drawing.axes or ())[:1])

    def _summed(self, lengths: Array, drawing: Drawing) -> Array:
        return np.cumsum(np.append(0, lengths))[int(not self.from_zero) :].reshape(drawing.shape)


@dataclass(frozen=True, repr=False)
class BlockTable(BaseDomain):
    """The domain of a table whose rows are filled only as far as they are used.

    `ids` gives the entries and their `pad`. `used` is an expression for the number of entries in each row, such as
    `"ceil_div(seq_lens, block_size)"`.
    """

    ids: Ints
    used: str

    def expressions(self) -> Iterator[str]:
        yield from (*self.ids.expressions(), self.used)

    def draw(self, drawing: Drawing) -> Array:
        is_used, table = self._is_used(drawing), np.full(drawing.shape, drawing.bound(self.ids.pad, -1))
        if self.ids.distinct is not True:
            return np.where(is_used, self.ids.unpadded(drawing), table)
        table[is_used] = self.ids.unpadded(replace(drawing, source=drawing.source.shaped(int(is_used.sum()))))
        return table

    def edges(self, usual: Any, is_tensor: bool) -> Sequence[str]:
        return [] if self.ids.distinct else ["repeats"]

    def step(self, edge: str, values: Array, drawing: Drawing) -> Array:
        return np.where(self._is_used(drawing), self.ids.step(edge, values, drawing), values)

    def _is_used(self, drawing: Drawing) -> Array:
        used = drawing.bound(self.used, None)
        if np.max(used, initial=0) > drawing.shape[-1]:
            raise NoRoom(f"the rows of {drawing.name} are shorter than {self.used}")
        return np.broadcast_to(np.arange(drawing.shape[-1]) < used, drawing.shape)
