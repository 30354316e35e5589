"""Which rows of their examples the `RowsOf` tensors of one call take. Tensors that share a size take the same ones."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.cases.domains.integers import Offsets
from conformance.cases.domains.listed import RowsOf
from conformance.cases.draw import Draw
from conformance.cases.states.joining import rows_of_slots
from conformance.spec.case import ALIKE, LONE, SLOTS
from conformance.spec.dtypes import Array
from conformance.spec.expressions import evaluate, names_in
from conformance.spec.op import Op


def slot_size(op: Op) -> str | None:
    """Return the size that most `RowsOf` tensors have as their first axis, if two or more do."""
    firsts = [each.shape[0] for each in op.tensors if each.shape and isinstance(op.usual_domain(each.name), RowsOf)]
    counts = Counter(size for size in firsts if size in op.sizes and len(op.sizes[size].only) != 1)
    return next((size for size, count in counts.most_common(1) if count > 1), None)


class Slots:
    def __init__(self, op: Op, draw: Draw, known: Mapping[str, Any]) -> None:
        self._op, self._draw, self._known = op, draw, known
        self._rows: dict[tuple[str, int], Array] = {}

    def rows(self, axis: str, in_example: int) -> Array:
        if (axis, in_example) not in self._rows:
            self._rows[axis, in_example] = self._chosen(axis, in_example)
        return self._rows[axis, in_example]

    def _chosen(self, axis: str, in_example: int) -> Array:
        length, slots = evaluate(axis, self._known), slot_size(self._op)
        source = self._draw[f"rows of {axis}"].shaped(length, dtype=np.int64)
        rows, edge = source.choice(np.arange(in_example)), self._draw.params.get(SLOTS)
        if axis == slots and edge in (ALIKE, LONE):
            others = rows.copy()
            rows[:] = source.pick(range(in_example))
            if edge == LONE and length:
                rows[source.pick(range(length))] = others[0]
        elif slots and axis in self._op.sizes and self._op.sizes[axis].max == slots:
            # The slots in use are the first of those that there are.
            return np.asarray(self.rows(slots, (self._op.around or {}).get(slots, in_example))[:length] % in_example)
        elif axis != slots or not self._draw.call:
            # The order within an axis may have a meaning, so the example's own comes first.
            items = self._items(axis)
            first = np.arange(in_example) if items is None else np.append(items[0], np.arange(items[1], in_example))
            rows[: len(first)] = first[:length]
        return rows

    def _items(self, axis: str) -> tuple[Array, int] | None:
        """For a size that sums the lengths of slots: the items of the chosen slots, and how many the example has."""
        for name in names_in(self._op.measured.get(axis, "0")):
            domain = self._op.usual_domain(name)
            if isinstance(lengths := domain.lengths if isinstance(domain, Offsets) else domain, RowsOf):
                counts = np.ravel(lengths.example)
                slots = self.rows((self._op.named[name].shape or ("1",))[0].removesuffix(" + 1"), len(counts))
                return rows_of_slots(counts, slots), int(counts.sum())
        return None
