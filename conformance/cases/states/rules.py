"""How the arguments of real calls belong to their slots. Each rule holds in every one of the calls."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array, same_bits

# With fewer numbers than this, any rule may hold by chance.
_FEWEST_NUMBERS = 4


class Form(Enum):
    LENGTHS = auto()
    OFFSETS = auto()  # a running sum from 0, with one more entry than there are slots
    ENDS = auto()  # without the first of those entries
    STARTS = auto()  # without the last


@dataclass(frozen=True)
class Segments:
    """A tensor that says how many rows each slot has in some others."""

    name: str
    form: Form
    width: int = 0  # if there is one, the tensor sums what each slot leaves of it, as `cum_offsets` does
    total: "Total | None" = None  # for STARTS, which do not show where the last slot ends

    def lengths(self, call: Arguments) -> Array:
        values = np.ravel(call[self.name]).astype(np.int64)
        if self.form is Form.LENGTHS:
            return values
        sums = np.append(0, values) if self.form is Form.ENDS else values
        offsets = self.width * np.arange(len(sums)) - sums if self.width else sums
        return np.diff(offsets, append=[self.total.of(call)] if self.total else np.zeros(0, np.int64))

    def values(self, lengths: Array) -> Array:
        sums = np.append(0, np.cumsum(self.width - lengths if self.width else lengths))
        return {Form.LENGTHS: lengths, Form.OFFSETS: sums, Form.ENDS: sums[1:], Form.STARTS: sums[:-1]}[self.form]


_MEASURES: dict[str, Callable[[Array], Any]] = {
    "length": len,
    "sum": np.sum,
    "nonzero": np.count_nonzero,
    "zeros": lambda values: values.size - np.count_nonzero(values),
    "largest": np.max,
}


@dataclass(frozen=True)
class Total:
    measure: str
    tensor: str

    def of(self, call: Arguments) -> int:
        return int(_MEASURES[self.measure](call[self.tensor]))


@dataclass(frozen=True)
class Rules:
    """How each argument belongs to the slots of a call. An argument with no rule belongs to the whole batch."""

    per_slot: Sequence[str]
    in_use: Sequence[str] = ()  # these have rows only for the first slots
    segments: Sequence[Segments] = ()
    items: Mapping[str, Segments] = field(default_factory=dict)
    lists: Mapping[str, str] = field(default_factory=dict)  # by tensor, the one that counts its entries in use
    slot_numbers: Sequence[str] = ()  # their values name slots
    totals: Mapping[str, Total] = field(default_factory=dict)
    # These never change either, so they may be equal by chance, as a block size of 8 is with 8 slots.
    doubtful_totals: Mapping[str, Total] = field(default_factory=dict)

    def slots_in(self, call: Arguments) -> int:
        return len(call[self.per_slot[0]])

    def used(self, call: Arguments, name: str) -> Array:
        """Return a tensor without its spare rows."""
        array: Array = call[name]
        if name in self.lists:
            return array[: number_in(call[self.lists[name]])]
        return array[: self.items[name].lengths(call).sum()] if name in self.items else array


def number_in(value: Any) -> int | None:
    """Return the integer that a scalar or a tensor of one element holds."""
    is_number = isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.dtype.kind in "iu"
    return int(value.item()) if is_number else value if type(value) is int else None


def rules_of(calls: Sequence[Arguments]) -> Rules | None:
    """Return the rules that hold in all the calls, or None if they have no axis of slots.

    The calls have the same tensors, with the same ranks.
    """
    by_lengths: dict[tuple[int, ...], list[str]] = {}
    for name, value in calls[0].items():
        if isinstance(value, np.ndarray) and value.ndim and any(len(call[name]) > 1 for call in calls):
            by_lengths.setdefault(tuple(len(call[name]) for call in calls), []).append(name)
    return _Learner(calls, by_lengths).rules() if by_lengths else None


class _Learner:
    def __init__(self, calls: Sequence[Arguments], by_lengths: Mapping[tuple[int, ...], list[str]]) -> None:
        self._calls, self._first = calls, calls[0]
        self._tensors = [name for names in by_lengths.values() for name in names]
        self._integers = [name for name in self._tensors if self._first[name].dtype.kind in "iu"]
        self._numbers = [name for name, value in self._first.items() if number_in(value) is not None]
        self._numbers = [name for name in self._numbers if name not in self._tensors]
        # Several tensors may have a row for each token, and few of those hold integers.
        self._with_slots = max(by_lengths.values(), key=lambda names: (sum(map(self._is_a_vector, names)), len(names)))

    def rules(self) -> Rules:
        lists = dict(filter(None, map(self._list, self._integers)))
        per_slot = [name for name in self._with_slots if name not in lists] or self._with_slots
        others = [name for name in self._tensors if name not in {*per_slot, *lists}]
        segments = [each for name in self._integers if name not in lists and (each := self._offsets(name, others))]
        others = [name for name in others if all(name != each.name for each in segments)]
        counts = [
            Segments(name, Form.LENGTHS) for name in per_slot if name in self._integers and self._is_a_vector(name)
        ]
        items = {name: each for name in others if (each := self._owner(name, segments, counts))}
        in_use = [name for name in others if name not in items and self._has_rows_in_use(name)]
        totals = {name: total for name in self._numbers if name not in lists.values() and (total := self._total(name))}
        doubtful = {name: each for name, each in totals.items() if not self._changes(name)}
        return Rules(
            per_slot=per_slot,
            in_use=in_use,
            segments=segments,
            items=items,
            lists=lists,
            slot_numbers=[name for name in self._integers if self._names_slots(name, lists, items)],
            totals={name: each for name, each in totals.items() if name not in doubtful},
            doubtful_totals={name: each for name, each in doubtful.items() if each.measure == "length"},
        )

    def _always(self, holds: Callable[[Arguments], Any]) -> bool:
        return all(map(holds, self._calls))

    def _slots(self, call: Arguments) -> int:
        return len(call[self._with_slots[0]])

    def _is_a_vector(self, name: str) -> bool:
        array = self._first[name]
        return array.dtype.kind in "iub" and array.shape[1:] in ((), (1,))

    def _changes(self, name: str) -> bool:
        return not self._always(lambda call: same_bits(np.asarray(call[name]), np.asarray(self._first[name])))

    def _list(self, name: str) -> tuple[str, str] | None:
        """Return the tensor with its count, if what comes after the counted entries is padding, or is stale."""

        def parts(call: Arguments, count: str) -> tuple[Array, Array]:
            return call[name].ravel()[: number_in(call[count])], call[name].ravel()[number_in(call[count]) :]

        def is_padded(count: str) -> bool:
            return all((used >= 0).all() and (rest < 0).all() for used, rest in (parts(x, count) for x in self._calls))

        def gives_to(other: str, count: str) -> bool:
            stale = []
            for call in self._calls:
                used, rest = parts(call, count)
                if np.isin(used, call[other]).any() or len(np.unique(used)) < len(used):
                    return False
                stale += [rest[0] in call[other] or rest[0] in used] if len(rest) else []
            return 2 * sum(stale) > len(stale)

        for count in filter(self._changes, self._numbers) if self._is_a_vector(name) else ():
            fits = all(0 <= (number_in(call[count]) or 0) <= len(call[name]) for call in self._calls)
            if fits and (is_padded(count) or any(gives_to(each, count) for each in self._integers if each != name)):
                return name, count
        return None

    def _offsets(self, name: str, others: Sequence[str]) -> Segments | None:
        def is_a_sum(call: Arguments) -> bool:
            return len(call[name]) - self._slots(call) in (0, 1) and (np.diff(call[name].ravel(), prepend=0) >= 0).all()

        if (
            not (self._is_a_vector(name) and self._always(is_a_sum))
            or sum(x[name].size for x in self._calls) < _FEWEST_NUMBERS
        ):
            return None
        starts_at_zero = self._always(lambda call: not call[name].ravel()[:1].any())
        if name not in self._with_slots:
            is_one_longer = self._always(lambda call: len(call[name]) == self._slots(call) + 1)
            return Segments(name, Form.OFFSETS) if starts_at_zero and is_one_longer else None
        vectors = [each for each in self._with_slots if each != name and self._is_a_vector(each)]
        scalars = [number_in(self._first[each]) for each in self._numbers if not self._changes(each)]
        widths = dict.fromkeys([*scalars, *(self._first[each].shape[-1] for each in self._with_slots)])
        widths = dict.fromkeys([0, *(each for each in widths if each and each > 1)])
        for width, lengths in itertools.product(widths, vectors):
            for form, total in ((Form.ENDS, None), (Form.STARTS, Total("sum", lengths))):
                found = Segments(name, form, width or 0, total)
                if all(np.array_equal(found.values(x[lengths].ravel()), x[name].ravel()) for x in self._calls):
                    return found if any(call[name].any() for call in self._calls) else None
        for width, rows in itertools.product(widths, others if starts_at_zero else ()):
            found = Segments(name, Form.STARTS, width or 0, Total("length", rows))
            every = list(map(found.lengths, self._calls))
            longest = max(each[:-1].max(initial=0) for each in every)
            if longest and all(each.min() >= 0 and each[-1] <= longest for each in every):
                return found
        return None

    def _owner(self, name: str, offsets: Sequence[Segments], counts: Sequence[Segments]) -> Segments | None:
        """Return the segments that share out this tensor's rows among the slots, or None.

        Offsets may also point into a buffer with rows to spare. A table that never changes is no such buffer.
        """
        for each in (*offsets, *counts):
            if all(len(call[name]) == each.lengths(call).sum() and call[each.name].min() >= 0 for call in self._calls):
                return each
        is_a_table = len(self._calls) > 1 and not self._changes(name) and len(np.unique(self._first[name])) > 1
        fitting = (each for each in offsets if all(len(x[name]) >= each.lengths(x).sum() for x in self._calls))
        return None if is_a_table else next(fitting, None)

    def _has_rows_in_use(self, name: str) -> bool:
        is_within = self._always(lambda call: len(call[name]) <= self._slots(call))
        return is_within and len({len(call[name]) for call in self._calls}) > 1

    def _names_slots(self, name: str, lists: Mapping[str, str], items: Mapping[str, Segments]) -> bool:
        def holds(call: Arguments) -> bool:
            values, slots = call[name].ravel(), self._slots(call)
            if name in lists:
                return len(values) == slots and values[: number_in(call[lists[name]])].max(initial=0) < slots
            owners = np.repeat(np.arange(slots), items[name].lengths(call)) if name in items else np.arange(slots)
            return np.array_equal(values[: len(owners)] if name in items else values, owners)

        is_shown = sum(call[name].size for call in self._calls) >= _FEWEST_NUMBERS
        return is_shown and self._is_a_vector(name) and self._always(holds)

    def _total(self, number: str) -> Total | None:
        return next(
            (x for x in self._totals() if all(x.of(call) == number_in(call[number]) for call in self._calls)), None
        )

    def _totals(self) -> Iterator[Total]:
        yield from (Total("length", name) for name in dict.fromkeys([*self._with_slots[:1], *self._tensors]))
        vectors = [name for name in self._with_slots if self._is_a_vector(name)]
        yield from itertools.starmap(Total, itertools.product(list(_MEASURES)[1:], vectors))
