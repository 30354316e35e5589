"""The values of the arguments that are neither tensors nor sizes. Each is one that the reference has taken."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from conformance.cases.domains.listed import OneOf
from conformance.infer.guess import Guess
from conformance.judge.oracles.vetting import Answer
from conformance.session.runner.vetter import same_results
from conformance.spec.call import Arguments
from conformance.spec.dtypes import float_format, is_float
from conformance.spec.expressions import ceil_div
from conformance.spec.leaves import flatten, rebuilt

# A round number times this is not exact in float16 or bfloat16.
ODD_SCALE = 0.7313
# A smaller float only keeps a divisor away from zero.
_EPSILON = 2.0**-10
_SMALL_INTEGERS = (1, 2, 3, 5, 16, 65)
_SHORTEST_BLOCK = 8
_MOST_GROWTH, _FEW_ELEMENTS = 16, 64


@dataclass(frozen=True)
class Setting:
    """A scalar argument, or one item of a short list such as a stride for each axis."""

    guess: Guess
    name: str
    item: str | None = None  # its path, such as `[1][0]`

    def value_in(self, call: Arguments) -> Any:
        return call[self.name] if self.item is None else flatten("", call[self.name])[self.item]

    @property
    def value(self) -> Any:
        return self.value_in(self.guess.example)

    def at(self, value: Any) -> dict[str, Any]:
        given = self.guess.given[self.name]
        if self.item is None:
            return {self.name: type(given)(value)}
        return {self.name: rebuilt("", given, {self.item: value})}


def state_scalars(guess: Guess, is_state: bool) -> None:
    for name, size in list(guess.scalars.items()):
        if size not in guess.free_sizes() or guess.is_read(size) or list(guess.scalars.values()).count(size) > 1:
            continue
        value, is_ignored = guess.example[name], _is_ignored(guess, name)
        is_a_switch = {0, -1} & set(guess.hints.compared.get(name, ())) and not is_a_block(guess, value)
        if is_ignored and name not in guess.hints.compared and (product := _product_that_is(guess, size)):
            guess.sizes[size], guess.reasons[size] = product, "as in the examples"
        elif is_ignored or name in guess.hints.choices or is_a_switch or _ends_a_dtype(guess, value):
            guess.drop_size(size)
    for name, value in guess.example.items():
        if name not in {*guess.tensors, *guess.scalars, *guess.domains} and isinstance(value, int | float | str):
            others = [] if is_state and type(value) is not bool else other_values(Setting(guess, name))
            guess.state(name, OneOf(guess.given[name], *others))


def is_a_block(guess: Guess, value: float) -> bool:
    """Return whether one tensor has an entry for each block of this length in another, as its scales do."""
    shapes = [array.shape for array in guess.tensors.values()]
    pairs = (pair for one, other in permutations(shapes, 2) for pair in zip(one[::-1], other[::-1], strict=False))
    return (
        type(value) is int and value >= _SHORTEST_BLOCK and any(1 < few == ceil_div(many, value) for many, few in pairs)
    )


def _ends_a_dtype(guess: Guess, value: float) -> bool:
    """Return whether a number is an end of an output's 8-bit range. Such a bound must stay whole, and within it."""
    narrow = [each for each in guess.vetter.usual.dtypes.values() if each.itemsize == 1 and each.kind != "b"]
    tops = [float_format(each).largest if is_float(each) else np.iinfo(each).max for each in narrow]
    return any(value in (top, -top, -top - 1) for top in tops)


def _is_ignored(guess: Guess, name: str) -> bool:
    value = guess.example[name]
    if guess.has_effect({name: 2 * value}) or guess.has_effect({name: max(value // 2, 1)}):
        return False
    # A model's window is far longer than the sequences of an example.
    small = guess.run({name: 2})
    return bool(small.rejection) or not guess.has_effect({name: 2}, small)


def _product_that_is(guess: Guess, size: str) -> str | None:
    """Return a product of two axes that equals this size, or None.

    A kernel may be told a count that the reference takes from the shapes.
    """
    pairs = [axes[start : start + 2] for axes in guess.axes.values() for start in {0, len(axes) - 2} if len(axes) > 1]
    is_a_tile = guess.lengths[size] & (guess.lengths[size] - 1) == 0 and size not in guess.hints.unused
    return next(
        (
            " * ".join(pair)
            for pair in pairs
            if not is_a_tile and "1" not in pair and guess.holds(f"{size} == ({pair[0]}) * ({pair[1]})")
        ),
        None,
    )


def other_values(setting: Setting) -> Iterator[Any]:
    """Yield the argument with each other value of the setting that the reference takes."""
    guess, name, value = setting.guess, setting.name, setting.value
    hinted = [*map(setting.value_in, guess.calls), *guess.hints.compared.get(name, ())]
    hinted = [
        type(value)(each) for each in hinted if type(each) is type(value) or (type(value), type(each)) == (float, int)
    ]
    wanted: list[Any]
    if type(value) is bool:
        wanted = [not value]
    elif isinstance(value, str):
        wanted = [*hinted, *_modes_of_the_kernel(setting, hinted)]
    elif name in guess.hints.choices:
        wanted = hinted
    elif _ends_a_dtype(guess, value):
        wanted = [type(value)(value // 2)]
    elif isinstance(value, int) and (axes := _axes(setting)):
        # An axis may be counted from either end, with the same result.
        wanted = hinted = [*hinted, *axes]
    else:
        near = list(_floats(value) if isinstance(value, float) else _integers(setting))
        wanted = [*near, *hinted] if setting.item is None else [*hinted, *near]
    taken: dict[Any, Answer] = {value: guess.vetter.usual}
    for each in dict.fromkeys(wanted):
        if each in taken or not keeps_results(guess, changes := setting.at(each), answer := guess.run(changes)):
            continue
        # The plan counts the work of sizes alone, and a stride or a dilation can multiply that.
        if _elements_of(answer) > _MOST_GROWTH * max(_elements_of(guess.vetter.usual), _FEW_ELEMENTS):
            continue
        # A small integer that gives nothing new is past the end of some list of modes. An item may repeat a shape.
        is_new = not any(same_results(guess.given, answer, guess.given, other) for other in taken.values())
        is_harmless = type(value) is not int or abs(value) > 1 or name in guess.hints.unused
        if is_new or each in hinted or (is_harmless and setting.item is None):
            taken[each] = answer
            yield changes[name]


def _modes_of_the_kernel(setting: Setting, known: Sequence[str]) -> list[str]:
    """Return the modes that only the kernel's source names, if the reference can be told to mean them too.

    It does if it rejects an unknown mode. If it has an `else` for all others, that can stand for only one.
    """
    modes = [each for each in setting.guess.hints.modes_of_kernel.get(setting.name, ()) if each not in known]
    return modes if len(modes) == 1 or (modes and setting.guess.run(setting.at("no such mode")).rejection) else []


def _elements_of(answer: Answer) -> int:
    return sum(map(math.prod, answer.shapes.values()))


def keeps_results(guess: Guess, changes: dict[str, Any], answer: Answer) -> bool:
    """Return whether the reference takes the changes, and gives results of the same names and dtypes.

    A declaration has only one list of results.
    """
    if answer.rejection:
        return False
    queries = [
        replace(guess.vetter.query(each), is_quick=True, is_native=True, returned_dtypes={})
        for each in (guess.given, {**guess.given, **changes})
    ]
    usual, other = (
        {name: dtype for name, dtype in each.dtypes.items() if name not in guess.tensors}
        for each in guess.vetter.ask(queries)
    )
    return usual == other


def _floats(value: float) -> Iterator[float]:
    """Yield other values to try for a float.

    A value keeps its sign, and a share stays at most 1. Kernels have short cuts for a factor of exactly 1.
    """
    if not value:
        yield from (0.5, ODD_SCALE / 8)
        return
    factors = [ODD_SCALE, 1 / 8]
    if abs(value) >= 1:
        factors = [
            ODD_SCALE if abs(value) * ODD_SCALE > 1 or abs(value) == 1 else 1.1,
            2.5,
            *([1 / 8] if abs(value) > 16 else []),
        ]
    elif abs(value) < _EPSILON:
        factors.append(1000.0 if abs(value) * 1000 < 1 else 100.0)
    else:
        factors.append(min(4.0, (1 + abs(value)) / 2 / abs(value)))
    yield from (float(f"{value * each:.4g}") for each in factors)
    yield from [math.copysign(1.0, value)] if abs(value) >= _EPSILON else []


def names_an_axis(guess: Guess) -> bool:
    """Return whether some integer argument is an axis."""
    return any(_axes(Setting(guess, name)) for name, value in guess.example.items() if type(value) is int)


def _axes(setting: Setting) -> range:
    """Return every axis if the setting is one, and otherwise nothing."""
    guess, rank = setting.guess, max((each.ndim for each in setting.guess.tensors.values()), default=0)
    if not -rank <= setting.value < rank or not all(guess.run(setting.at(x)).rejection for x in (rank + 1, -rank - 2)):
        return range(0)
    # Both ends name the same axis. A small count or a mode does not wrap around like that.
    other_end = setting.value + (rank if setting.value < 0 else -rank)
    return range(0) if guess.has_effect(setting.at(other_end)) else range(-rank, rank)


def _integers(setting: Setting) -> Iterator[int]:
    guess, value = setting.guess, setting.value
    if value > 1:
        yield from (2 * value, 4 * value, value // 2)
        is_used = guess.has_effect(setting.at(2 * value)) or guess.has_effect(setting.at(value // 2))
        yield from (*_SMALL_INTEGERS, value + 1, value - 1) if is_used or value & (value - 1) else ()
    elif value >= -1:
        yield from _SMALL_INTEGERS
        # A flag may be cleared, and so may a number whose bound is 1. A stride or a dilation may not.
        if value == 1 and ((two := guess.run(setting.at(2))).rejection or not guess.has_effect(setting.at(2), two)):
            yield 0
    elif guess.is_read(setting.name):
        yield 0  # a mark for padding may also be a real id
