"""The numbers in the source of a kernel or a reference, as steps to take. Kernels go wrong at their own constants."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from conformance.cases.domains.integers import Ints
from conformance.cases.space import Space
from conformance.spec.case import edge_param
from conformance.spec.expressions import names_in

_LEAST, _MOST_PLACINGS = 3, 6


@dataclass(frozen=True)
class Constants:
    """Of one kernel or reference."""

    #: For each branch, the values that take it: one for each comparison in its test, and in the tests around it.
    branches: tuple[tuple[int, ...], ...] = ()
    tested: tuple[int, ...] = ()  # the numbers that a branch compares with
    others: tuple[int, ...] = ()


def steps_at(constants: Constants, space: Space, sizes: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield the likeliest first. `sizes` are those that may change."""
    tested, others = ([each for each in numbers if each >= _LEAST] for numbers in (constants.tested, constants.others))
    for values in constants.branches:
        yield from _placings(space, sizes, values) if len(values) > 1 else ()
    for number in tested:
        yield from ({name: length} for length in (number, number + 1) for name in sizes)
        yield from _as_an_element(space, number)
    for number in others:
        yield from ({name: length} for length in (number, number + 1) for name in sizes)
    for number in (*tested, *others):
        yield from ({name: length} for length in (2 * number + 1, number - 1) for name in sizes)


def _placings(space: Space, sizes: Sequence[str], values: Sequence[int]) -> list[dict[str, Any]]:
    """Which size a branch tests is not known. One whose usual length is near the value is the likeliest."""

    def distance(steps: dict[str, int]) -> float:
        return sum(abs(math.log(max(length, 1) / max(space.usual[name], 1))) for name, length in steps.items())

    options = (dict(zip(names, values, strict=True)) for names in itertools.permutations(sizes, len(values)))
    return sorted(options, key=distance)[:_MOST_PLACINGS]


def _as_an_element(space: Space, number: int) -> Iterator[dict[str, Any]]:
    for name, domain in space.op.domains.items():
        if isinstance(domain, Ints) and not domain.distinct and edge_param(name) in space.choices:
            bounds = names_in(domain.high) if isinstance(domain.high, str) else ()
            room = {size: number + 2 for size in bounds if size in space.sizes and space.usual[size] <= number}
            yield {edge_param(name): str(number), **room}
