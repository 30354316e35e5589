"""Where the tensors of a given call lie in memory, and how to lay them out like that again."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from conformance.spec.call import Setup
from conformance.spec.dtypes import Array
from conformance.spec.leaves import Leaf, flatten, rebuilt
from conformance.spec.placeholders import COMPLEX, Constant, Window, dense_strides

#: Arguments that overlap are views of one tensor, with a name such as `memory[src,dst]`.
SHARED_MEMORY = "memory"
#: How a layout starts that lists the axes from the outermost in memory to the innermost.
ORDER = "order="
# No device asks for more alignment, so a tensor's start is kept only up to this.
_ALIGNMENT = 512


@dataclass(frozen=True)
class Memory:
    """Where one tensor lies in memory. Counts other than `address` and `itemsize` are in elements."""

    place: str
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    start: int = 0  # in its allocation

    @property
    def ends(self) -> tuple[int, int]:
        """Its lowest address, and the one after its highest."""
        before, after = reach(self.shape, self.strides)
        return self.address - before * self.itemsize, self.address + (after + 1) * self.itemsize

    def overlaps(self, other: "Memory") -> bool:
        (low, high), (other_low, other_high) = self.ends, other.ends
        if self.place != other.place or 0 in (*self.shape, *other.shape) or high <= other_low or other_high <= low:
            return False
        anchor, origin = np.zeros(1, np.uint8), min(low, other_low)
        return bool(np.shares_memory(self._stand_in(anchor, origin), other._stand_in(anchor, origin)))

    def _stand_in(self, anchor: Array, origin: int) -> Array:
        """Return a view with the same bytes, counted from `anchor`. It must not be read.

        NumPy cannot view a device's memory, so overlaps are worked out on such views.
        """
        first = as_strided(anchor, (2,), (self.address - origin,))[1:]
        return as_strided(first, (*self.shape, self.itemsize), (*(step * self.itemsize for step in self.strides), 1))


@dataclass(frozen=True)
class Placement:
    """What is kept of a tensor's memory. Counts are in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # None where it is dense
    start: int = 0  # after an aligned address
    group: int | None = None  # of the tensors that overlap
    offset: int = 0  # in its group's memory


def reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """Return how many elements a tensor reaches before its first one, and after it."""
    steps = [(length - 1) * step for length, step in zip(shape, strides, strict=True)]
    return -sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)


def placements_of(tensors: Mapping[str, Memory]) -> dict[str, Placement]:
    groups = _overlapping(tensors)
    numbers = {name: number for number, names in enumerate(groups) for name in names}
    origins = [min(tensors[name].ends[0] for name in names) for names in groups]
    placements = {}
    for name, each in tensors.items():
        axes = zip(each.shape, each.strides, dense_strides(each.shape), strict=True)
        is_dense = 0 in each.shape or all(length == 1 or step == dense for length, step, dense in axes)
        group = numbers.get(name)
        placements[name] = Placement(
            shape=each.shape,
            strides=None if is_dense else each.strides,
            start=each.start % (_ALIGNMENT // each.itemsize),
            group=group,
            offset=0 if group is None else (each.address - origins[group]) // each.itemsize,
        )
    return placements


def _overlapping(tensors: Mapping[str, Memory]) -> list[list[str]]:
    """Return the groups that share memory. In the order of addresses, a tensor meets only those that reach it."""
    groups: list[list[str]] = []
    reaching: list[tuple[int, list[str]]] = []  # each with its end
    for (low, high), name in sorted((each.ends, name) for name, each in tensors.items()):
        own, others = [name], []
        for end, group in reaching:
            if end <= low:
                groups.append(group)
            elif any(_overlap(tensors[each], tensors[name]) for each in reversed(group)):
                group += own
                own, high = group, max(high, end)
            else:
                others.append((end, group))
        reaching = [*others, (high, own)]
    return [group for group in (*groups, *(group for _, group in reaching)) if len(group) > 1]


def _overlap(one: Memory, other: Memory) -> bool:
    """Return whether two tensors share memory.

    The columns of one matrix all reach each other, so they are told apart without NumPy's solver.
    """
    steps = (
        step * each.itemsize for each in (one, other) for step, n in zip(each.strides, each.shape, strict=True) if n > 1
    )
    period = math.gcd(*steps)
    if period and one.itemsize <= (other.address - one.address) % period <= period - other.itemsize:
        return False
    return one.overlaps(other)


def mixing_dtypes(placements: Mapping[str, Placement], arrays: Mapping[str, Array]) -> list[str]:
    """Return the tensors that overlap one of another dtype. No window can stand for those."""
    dtypes = {(each.group, arrays[name].dtype) for name, each in placements.items() if each.group is not None}
    counts = Counter(group for group, _ in dtypes)
    return [name for name, each in placements.items() if each.group is not None and counts[each.group] > 1]


def windows_of(placements: Mapping[str, Placement], groups: Collection[int | None]) -> dict[str, Window]:
    windows = {}
    for name, each in placements.items():
        if each.group is not None and each.group in groups:
            members = ",".join(other for other in placements if placements[other].group == each.group)
            strides = each.strides or dense_strides(each.shape)
            windows[name] = Window(f"{SHARED_MEMORY}[{members}]", each.offset, each.shape, strides)
    return windows


def setup_of(placements: Mapping[str, Placement], windows: Collection[str]) -> Setup:
    own = {name: each for name, each in placements.items() if name not in windows}
    return Setup(
        strides={name: each.strides for name, each in own.items() if each.strides},
        starts={name: each.start for name, each in own.items() if each.start},
    )


def in_shared_memory(arrays: Mapping[str, Array], windows: Mapping[str, Window]) -> dict[str, Array]:
    """Return the arrays, with those that are windows written into the tensors that they view."""
    result = {name: array for name, array in arrays.items() if name not in windows}
    for name, window in windows.items():
        dtype, members = arrays[name].dtype, [each for each in windows.values() if each.base == window.base]
        length = 1 + max(each.offset + reach(each.shape, each.strides)[1] for each in members)
        base = result.setdefault(window.base, np.zeros(length, dtype))
        strides = [step * dtype.itemsize for step in window.strides]
        np.ndarray(window.shape, dtype, base, window.offset * dtype.itemsize, strides)[...] = arrays[name]
    return result


def with_windows(name: str, value: Any, windows: Mapping[str, Window]) -> Any:
    """Return an argument with its window in the place of each leaf that has one."""

    def replaced(part: Any) -> Any:
        if isinstance(part, Constant) and part.kind == COMPLEX:
            return Constant(COMPLEX, replaced(part.value))
        return windows.get(part.name, part) if isinstance(part, Leaf) else part

    return rebuilt(name, value, {path: replaced(part) for path, part in flatten(name, value).items()})


def axis_orders(strides: Mapping[str, tuple[int, ...]]) -> dict[str, str]:
    """Return a layout for each tensor whose axes lie in another order than usual. It fits any other shape too."""
    orders = {name: np.argsort(-np.abs(each), kind="stable").tolist() for name, each in strides.items() if all(each)}
    return {name: ORDER + ",".join(map(str, order)) for name, order in orders.items() if order != sorted(order)}
