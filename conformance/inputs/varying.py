"""The arguments of a varied case.

Each size has one map from its places to the example's, which all tensors share. So a row of a case is a whole row of
the example, and whatever holds within those rows still holds. Values are changed after that.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from conformance.inputs.draw import Draw, Source
from conformance.inputs.relations import with_relations_kept
from conformance.inputs.varied_floats import varied_floats
from conformance.inputs.varied_integers import NoRoom, Room, enlarged, in_dtype_of, varied_integers, with_dtype_ends
from conformance.inputs.varied_masks import with_same_triangles
from conformance.model.dtypes import Array
from conformance.model.errors import Rejected
from conformance.model.expressions import ceil_div, evaluate, names_in
from conformance.model.pattern import (
    EXAMPLE,
    FLAGS,
    GROWING,
    INTEGERS,
    LONGEST,
    ROWS,
    SCALARS,
    Owners,
    Pattern,
)

_MOST_ELEMENTS = 1 << 23
# A round number times this is not exact in float16 or bfloat16.
_OTHER_SCALE = 0.7313
_SAME_SIGNED = ("same-signed", "huge-negative")
_SHORT = 8


def varied_arguments(pattern: Pattern, draw: Draw, scale: float = 1.0) -> dict[str, Any]:
    """`scale` is for the floats. Raises `Rejected` where the case's sizes leave no room for what the examples show."""
    return _Builder(pattern, draw, scale).arguments()


class _Builder:
    def __init__(self, pattern: Pattern, draw: Draw, scale: float) -> None:
        self._scale = scale
        self._pattern, self._draw, self._params = pattern, draw, draw.params
        self._example = pattern.examples[self._params.get(EXAMPLE, 0)]
        self._mode = self._params.get(INTEGERS, ROWS)
        self._flag, _, self._flag_setting = str(self._params.get(FLAGS)).rpartition(":")
        self._made: dict[str, Any] = {}
        self._maps: dict[tuple[str, str | None], Array] = {}

    def arguments(self) -> dict[str, Any]:
        related = dict.fromkeys(name for each in self._pattern.relations for name in (each.first, each.second))
        integers = self._pattern.integers
        if related:
            plain = {name: self._plain(name, is_mixed=False) for name in related}
            # Values that are distinct, or sorted, cannot be exchanged slot by slot.
            whole = [name for name in related if name in integers and integers[name].is_of_a_piece]
            varied = {name: plain[name] if name in whole else self._plain(name, self._mode != ROWS) for name in related}
            # What was made on the way may rest on values that are now replaced.
            self._made = with_relations_kept(self._pattern.relations, varied, plain, self._evaluate)
            if not all(np.array_equal(self._made[name], plain[name]) for name in whole):
                raise Rejected("two tensors cannot keep their relation")
        made = {name: self._value(name) for name in self._example}
        return made | {name: kind(made[name]) for name, kind in self._pattern.numpy_scalars.items()}

    def _value(self, name: str) -> Any:
        if name not in self._made:
            self._made[name] = self._make(name)
        return self._made[name]

    def _make(self, name: str) -> Any:
        pattern, given = self._pattern, self._example[name]
        if name in pattern.equals:
            number = self._evaluate(pattern.equals[name])
            return np.full_like(given, number) if isinstance(given, np.ndarray) else number
        if name in pattern.kept or not isinstance(given, np.ndarray):
            return self._scalar(name, given)
        if name in pattern.formulas:
            return self._by_formula(name)
        if name in pattern.floats and not pattern.floats[name].is_special:
            shape = self._shape(name)
            longest = max(range(len(shape)), key=shape.__getitem__, default=-1)
            source = self._source(name, given.dtype)
            values = varied_floats(source, self._draw.family, pattern.floats[name], given, longest, self._scale)
            return np.asarray(-values) if name == self._negated else values
        return self._plain(name, self._mode != ROWS)

    @cached_property
    def _negated(self) -> str | None:
        """Tensors of one sign have only positive products. So in some calls, one tensor has the other sign."""
        forms = self._pattern.floats
        free = [name for name, form in forms.items() if form.is_symmetric and not form.is_special]
        if len(free) < 2 or self._draw.family not in _SAME_SIGNED:
            return None
        parity = 1 if self._draw.family == "same-signed" else 0
        return free[0] if self._draw.call % 2 == parity else None

    @cached_property
    def _flags(self) -> Array:
        """The values of the flag tensor that the case sets."""
        source, setting = self._source(self._flag, bool), self._flag_setting
        flags = source.flags(0.875) if setting == "most" else np.full(source.shape, setting.startswith("all"))
        if setting in ("one", "all-but-one") and flags.size:
            place = source.pick(range(flags.size)) if self._draw.call else 0
            flags.flat[place] = not flags.flat[place]
        return flags

    def _scalar(self, name: str, given: Any) -> Any:
        if type(given) is bool:
            return self._params.get(name, given)
        is_scaled = self._params.get(SCALARS) and name not in self._pattern.kept
        return given * _OTHER_SCALE if is_scaled and type(given) is float and 0 < given < 1 else given

    def _plain(self, name: str, is_mixed: bool) -> Array:
        """Flags, integers, and floats that only take the example's values."""
        given = self._example[name]
        if name == self._flag:
            return self._flags
        taken = self._taken(name, is_mixed)
        if given.dtype == bool and given.size == 1:
            return self._source(name, bool).flags(0.5) if is_mixed else taken
        if (form := self._pattern.integers.get(name)) is None:
            return with_same_triangles(taken, given)
        source = self._source(name, np.int64)
        totals = (*self._pattern.measured.values(), *self._pattern.equals.values())
        if form.is_sorted and form.low == 0 and f"{name}[-1]" in totals:
            return self._offsets(name, source)
        if form.filled_by:
            lengths_name, block_size = form.filled_by
            lengths, block = self._value(lengths_name).reshape(-1, 1), self._evaluate(block_size)
            if ceil_div(int(lengths.max(initial=0)), block) > taken.shape[1]:
                raise Rejected("a table is too short for its lengths")
            taken = np.where(np.arange(taken.shape[1]) * block < lengths, form.high, form.sentinel or -1)
        try:
            values = varied_integers(source, taken, form, self._room(name), is_mixed or form.filled_by is not None)
        except NoRoom:
            raise Rejected(f"{name} has no room for values like the example's") from None
        if form.large and self._mode == f"large:{name}":
            values = enlarged(source, values, form.large)
        return in_dtype_of(values, given)

    def _room(self, name: str) -> Room:
        form, pattern = self._pattern.integers[name], self._pattern
        others = self._value(form.apart_from) if form.apart_from else None
        if not form.bounds:
            return Room(None, None, others)
        example_sizes = {**pattern.examples[0], **pattern.lengths}
        top = min(self._evaluate(bound) for bound in form.bounds)
        least = self._evaluate(form.least or "0")
        if self._mode == GROWING and not self._draw.call and not (form.is_index or form.is_of_a_piece):
            # A kernel may keep a plan that it made for its first lengths.
            top = min(top, max(least, _SHORT))
        top_in_example = max(min(evaluate(bound, example_sizes) for bound in form.bounds), form.high)
        if self._mode == LONGEST and name in pattern.lengths_of_tables:
            least = max(least, top - top // 16)
        return Room(min(top, np.iinfo(self._example[name].dtype).max), top_in_example, others, least)

    def _offsets(self, name: str, source: Source) -> Array:
        given, shape = self._example[name], self._shape(name)
        gaps = np.diff(given.reshape(-1).astype(np.int64))
        if not gaps.size:
            raise Rejected(f"{name} has no step to take from its example")
        steps = source.shaped(math.prod(shape) - 1)
        lengths = steps.choice(gaps) if self._mode == ROWS else steps.integers(min(gaps.min(), 1), 2 * gaps.max())
        if longest := self._pattern.integers[name].longest_gap:
            lengths = np.minimum(lengths, self._evaluate(longest))
        return in_dtype_of(np.append(0, lengths.cumsum()).reshape(shape), given)

    def _by_formula(self, name: str) -> Array:
        formula, shape = self._pattern.formulas[name], self._shape(name)
        lengths = self._value(formula.lengths).reshape(-1).astype(np.int64)
        if isinstance(formula, Owners):
            values = np.repeat(np.arange(len(lengths)), lengths)
        else:
            total = self._evaluate(formula.total or "0")
            if formula.total and (lengths > total).any():
                raise Rejected("a length is past the total that it is taken from")
            values = formula.of(lengths, total)
        if math.prod(shape) < len(lengths) or not len(values):
            raise Rejected("a running sum is shorter than its lengths")
        padded = np.append(values, np.full(math.prod(shape), values[-1]))
        return in_dtype_of(padded[: math.prod(shape)].reshape(shape), self._example[name])

    def _taken(self, name: str, on_its_own: bool) -> Array:
        """The example's elements in the case's shape. `on_its_own` picks rows apart from the other tensors."""
        given, shape = self._example[name], self._shape(name)
        if not given.size:
            return np.zeros(shape, given.dtype)
        if given.itemsize == 1 and given.dtype != bool and given.ndim > 1 and len(np.unique(given)) > 16:
            # Quantized data. Repeated rows would hide a read of the wrong one.
            return self._source(name, given.dtype).choice(with_dtype_ends(given, on_its_own))
        # The axes that shrink come first, so that the arrays in between stay small.
        growth = [length / example_length for length, example_length in zip(shape, given.shape, strict=True)]
        for axis in sorted(range(given.ndim), key=growth.__getitem__):
            if (size := self._pattern.axes[name][axis]) is not None:
                owner = name if on_its_own and axis == 0 else None
                given = given.take(self._map(size, given.shape[axis], owner), axis)
        return np.asarray(given)

    def _map(self, size: str, example_length: int, owner: str | None) -> Array:
        """For each place along a size, the example's place that it takes."""
        if (size, owner) not in self._maps:
            self._maps[size, owner] = self._new_map(size, example_length, owner)
        return self._maps[size, owner] % example_length

    def _new_map(self, size: str, example_length: int, owner: str | None) -> Array:
        pattern, length = self._pattern, self._evaluate(size)
        source = self._draw[f"{size} of {owner}"].shaped(length, dtype=np.int64)
        drawn = source.choice(np.arange(example_length))
        if self._has_a_flag_per_slot(size, example_length):
            # Each slot takes a row of the example whose flag is as wanted.
            given, wanted = self._example[self._flag].reshape(-1)[:example_length], self._flags.reshape(-1)[:length]
            for value in np.unique(given):
                drawn = np.where(wanted == value, source.choice(np.flatnonzero(given == value)), drawn)
        if all(axes[:1] != (size,) for axes in pattern.axes.values()):
            # Within a row the order has a meaning, so the example's own comes first.
            drawn[:example_length] = np.arange(min(length, example_length))
        for shorter, bounds in pattern.sizes.items():
            if bounds.max == size and owner is None and any(axes[:1] == (shorter,) for axes in pattern.axes.values()):
                tensor = next(name for name, axes in pattern.axes.items() if axes[:1] == (shorter,))
                used = self._map(shorter, len(self._example[tensor]), None)
                drawn[: len(used)] = used[:length]
        return drawn

    def _has_a_flag_per_slot(self, size: str, example_length: int) -> bool:
        flags, pattern = self._example.get(self._flag), self._pattern
        if flags is None or not flags.size == len(flags) >= example_length:
            return False
        slots = pattern.axes[self._flag][0]
        return slots is not None and (size == slots or (size in pattern.sizes and pattern.sizes[size].max == slots))

    def _source(self, name: str, dtype: Any) -> Source:
        return self._draw[name].shaped(*self._shape(name), dtype=dtype)

    def _shape(self, name: str) -> tuple[int, ...]:
        lengths = zip(self._pattern.axes[name], self._example[name].shape, strict=True)
        shape = tuple(length if size is None else self._evaluate(size) for size, length in lengths)
        if math.prod(shape) > max(_MOST_ELEMENTS, self._example[name].size):
            raise Rejected("a tensor would be too large")
        return shape

    def _evaluate(self, expression: str) -> int:
        return evaluate(expression, {name: self._named(name) for name in names_in(expression)})

    def _named(self, name: str) -> Any:
        pattern = self._pattern
        if name not in pattern.lengths and name not in self._params:
            return self._value(name)
        return self._evaluate(pattern.measured[name]) if name in pattern.measured else self._params[name]
