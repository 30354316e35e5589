"""The values of the arguments that are neither tensors nor sizes. Each is one that the reference has taken."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from conformance.cases.domains.listed import OneOf
from conformance.infer.guess import Guess
from conformance.judge.oracles.vetting import Answer
from conformance.session.runner.vetter import same_results

# A round number times this is not exact in float16 or bfloat16.
_ODD_SCALE = 0.7313
# A smaller float only keeps a divisor away from zero.
_EPSILON = 2.0**-10
_SMALL_INTEGERS = (1, 2, 3, 5, 16, 65)
_MOST_GROWTH, _FEW_ELEMENTS = 16, 64


def state_scalars(guess: Guess, is_state: bool) -> None:
    for name, size in list(guess.scalars.items()):
        if size not in guess.free_sizes() or guess.is_read(size) or list(guess.scalars.values()).count(size) > 1:
            continue
        value = guess.example[name]
        is_ignored = not guess.has_effect({name: 2 * value}) and not guess.has_effect({name: max(value // 2, 1)})
        if is_ignored and name not in guess.hints.compared and (product := _product_that_is(guess, size)):
            guess.sizes[size], guess.reasons[size] = product, "as in the examples"
        elif is_ignored or name in guess.hints.choices or {0, -1} & set(guess.hints.compared.get(name, ())):
            guess.drop_size(size)
    for name, value in guess.example.items():
        if name not in {*guess.tensors, *guess.scalars, *guess.domains} and isinstance(value, int | float | str):
            others = [] if is_state and type(value) is not bool else _other_values(guess, name)
            guess.state(name, OneOf(*map(type(guess.given[name]), (value, *others))))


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


def _other_values(guess: Guess, name: str) -> list[Any]:
    value = guess.example[name]
    hinted = [*(call[name] for call in guess.calls), *guess.hints.compared.get(name, ())]
    hinted = [
        type(value)(each) for each in hinted if type(each) is type(value) or (type(value), type(each)) == (float, int)
    ]
    if type(value) is bool:
        wanted = [not value]
    elif isinstance(value, str) or name in guess.hints.choices:
        wanted = hinted
    else:
        wanted = [*(_floats(value) if isinstance(value, float) else _integers(guess, name)), *hinted]
    taken: dict[Any, Answer] = {value: guess.vetter.usual}
    for each in dict.fromkeys(wanted):
        if each not in taken and keeps_results(guess, {name: each}, answer := guess.run({name: each})):
            # The plan counts the work of sizes alone, and a stride or a dilation can multiply that.
            if _elements_of(answer) > _MOST_GROWTH * max(_elements_of(guess.vetter.usual), _FEW_ELEMENTS):
                continue
            # A small integer that gives nothing new is past the end of some list of modes.
            is_new = not any(same_results(guess.given, answer, guess.given, other) for other in taken.values())
            if is_new or type(value) is not int or value > 1 or each in hinted or name in guess.hints.unused:
                taken[each] = answer
    return list(taken)[1:]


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
        yield from (0.5, _ODD_SCALE / 8)
        return
    factors = [_ODD_SCALE, 1 / 8]
    if abs(value) >= 1:
        factors = [
            _ODD_SCALE if abs(value) * _ODD_SCALE > 1 or abs(value) == 1 else 1.1,
            2.5,
            *([1 / 8] if abs(value) > 16 else []),
        ]
    elif abs(value) < _EPSILON:
        factors.append(1000.0 if abs(value) * 1000 < 1 else 100.0)
    else:
        factors.append(min(4.0, (1 + abs(value)) / 2 / abs(value)))
    yield from (float(f"{value * each:.4g}") for each in factors)
    yield from [math.copysign(1.0, value)] if abs(value) >= _EPSILON else []


def _integers(guess: Guess, name: str) -> Iterator[int]:
    value, rank = guess.example[name], max((each.ndim for each in guess.tensors.values()), default=0)
    if value > 1:
        yield from (2 * value, 4 * value, value // 2)
        is_used = guess.has_effect({name: 2 * value}) or guess.has_effect({name: value // 2})
        yield from (*_SMALL_INTEGERS, value + 1, value - 1) if is_used or value & (value - 1) else ()
        return
    is_an_axis = (
        -rank <= value < rank and guess.run({name: rank + 1}).rejection and guess.run({name: -rank - 2}).rejection
    )
    if is_an_axis:
        yield from range(-rank, rank) if value < 0 else range(rank)
    elif value >= -1:
        yield from _SMALL_INTEGERS
        # A flag may be cleared. A stride or a dilation may not.
        yield from [0] if value == 1 and not guess.has_effect({name: 2}) else []
