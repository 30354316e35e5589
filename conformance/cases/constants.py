"""The numbers in the source of a kernel or a reference, as steps to take. Kernels go wrong at their own constants."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from conformance.cases.domains.integers import Ints
from conformance.cases.space import Space
from conformance.spec.argument import Role
from conformance.spec.case import ADDED, FROM_SOURCE, HOLDS, VARIANT, Case, edge_param
from conformance.spec.expressions import names_in

_MOST_CASES = {"quick": 0, "standard": 30, "full": 150}
_LEAST, _MOST_PLACINGS = 3, 6
# Any size that bounds a smaller value has this length in some other case.
_LARGE_ELEMENT = 64
#: The largest size that a constant gives. One that is no axis of an input counts as no work, yet may size a result.
LARGEST_SIZE = 1 << 23

Steps = dict[str, Any]


@dataclass(frozen=True)
class Constants:
    """The constants in the source of one kernel or reference."""

    #: For each branch, the values that take it: one for each comparison in its test, and in the tests around it.
    branches: tuple[tuple[int, ...], ...] = ()
    tested: tuple[int, ...] = ()  # the numbers that a branch compares with
    others: tuple[int, ...] = ()
    variables: tuple[str, ...] = ()  # those of the environment that it reads


def cases_at(
    sources: Iterable[Constants],
    space: Space,
    level: str,
    planned: Sequence[Case],
    case_with: Callable[[Steps], Case | None],
) -> list[Case]:
    """Return new cases at the constants of each source.

    Each source has a share of its own, so the reference's cases are the same beside any kernel.
    """
    known = {case.id for case in planned}
    lengths = {(name, case.params[name]) for case in planned for name in space.sizes}
    cases: dict[str, Case] = {}
    for constants in sources:
        wanted = (steps for steps in _steps_at(constants, space) if len(steps) > 1 or lengths.isdisjoint(steps.items()))
        wanted = (steps for steps in wanted if all(steps.get(name, 0) <= LARGEST_SIZE for name in space.sizes))
        made = (case for case in map(case_with, _distinct(wanted)) if case and case.id not in known)
        for case in itertools.islice(made, _MOST_CASES[level]):
            cases[case.id] = replace(case, tags=case.tags | {ADDED, FROM_SOURCE})
    return list(cases.values())


def _distinct(wanted: Iterable[Steps]) -> Iterable[Steps]:
    return {frozenset(steps.items()): steps for steps in wanted}.values()


def _steps_at(constants: Constants, space: Space) -> Iterator[Steps]:
    """Yield steps that put a constant in a size or in an element, the likeliest first."""
    sizes = space.open_sizes
    tested, others = ([x for x in numbers if abs(x) >= _LEAST] for numbers in (constants.tested, constants.others))

    def as_sizes(*lengths: int) -> Iterator[Steps]:
        return ({name: length} for length in lengths if length > 0 for name in sizes)

    # The usual cases have the powers of two, and so a stranger number comes first.
    for number in sorted(tested, key=lambda each: each & (each - 1) == 0):
        yield from as_sizes(number)
        yield from _as_an_element(space, sizes, number)
    for values in constants.branches:
        yield from _placings(space, sizes, values) if len(values) > 1 else ()
    for number in tested:
        yield from as_sizes(number + 1)
    for number in others:
        yield from as_sizes(number, number + 1)
    for number in (*tested, *others):
        yield from as_sizes(2 * number + 1, number - 1, 3 * number)


def _placings(space: Space, sizes: Sequence[str], values: Sequence[int]) -> list[Steps]:
    """Return ways to give a branch's values to sizes, as it is not known which it tests.

    The nearest to the usual lengths come first.
    """

    def distance(steps: Mapping[str, int]) -> float:
        return sum(abs(math.log(max(length, 1) / max(space.usual[name], 1))) for name, length in steps.items())

    options = (dict(zip(names, values, strict=True)) for names in itertools.permutations(sizes, len(values)))
    return sorted(options, key=distance)[:_MOST_PLACINGS]


def _as_an_element(space: Space, sizes: Sequence[str], number: int) -> Iterator[Steps]:
    op = space.op
    if op.around is None:
        read = [each for each in op.arguments if each.role is not Role.OUT and not (each.equals or each.choices)]
        if any(each.scalar_type is int or any(dtype.kind in "iu" for dtype in each.dtypes) for each in read):
            # A size may bound the integers, as the vocabulary bounds a token.
            for room in ({}, *({name: number + 2} for name in sizes if number >= _LARGE_ELEMENT)):
                yield {VARIANT: f"{HOLDS}={number}", **room}
        return
    for name, domain in op.domains.items():
        if isinstance(domain, Ints) and not domain.distinct and edge_param(name) in space.choices and number > 0:
            bounds = names_in(domain.high) if isinstance(domain.high, str) else ()
            room = {size: number + 2 for size in bounds if size in space.sizes and space.usual[size] <= number}
            yield {edge_param(name): str(number), **room}
