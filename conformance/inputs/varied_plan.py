"""Choosing the cases that vary an op's examples."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from conformance.inputs.fitting import stretched_case, with_family
from conformance.inputs.plan import plan_cases
from conformance.inputs.space import Space
from conformance.model.case import ADDED, VARIANT, Case
from conformance.model.expressions import names_in
from conformance.model.pattern import (
    EXAMPLE,
    FLAG_SETTINGS,
    FLAGS,
    GROWING,
    INTEGERS,
    LONGEST,
    MIXED,
    ROWS,
    SCALARS,
    Pattern,
)

_MOST_WORK, _USUAL_WIDTH = 1 << 21, 768
# By a flag tensor's number of axes: more slots than a byte can count, or more than one tile each way.
_MANY_FLAGS = {1: 700, 2: 140}
# Lengths past what 16 bits can count. Then shorter ones, beside another size that is past a usual tile.
_VERY_LONG, _LONG, _PAST_A_TILE = 100_000, 4500, 2311


def choices_of(pattern: Pattern) -> Mapping[str, list[Any]]:
    """The parameters of a varied case other than its sizes."""
    first = {name: value for name, value in pattern.examples[0].items() if name not in pattern.kept}
    flags = [name for name in pattern.axes if name in first and first[name].dtype == bool and first[name].size > 1]
    large = [f"large:{name}" for name, form in pattern.integers.items() if form.large]
    growing = [GROWING] if any(form.bounds and not form.is_index for form in pattern.integers.values()) else []
    has_integers = any(name not in pattern.floats for name in pattern.axes)
    choices: dict[str, list[Any]] = {
        EXAMPLE: list(range(len(pattern.examples))),
        **{name: [value, not value] for name, value in first.items() if type(value) is bool},
        FLAGS: [None, *(f"{name}:{setting}" for name in flags for setting in FLAG_SETTINGS)],
        INTEGERS: [ROWS, MIXED, *growing, *large] if has_integers else [],
        SCALARS: [None, "other"] if any(type(value) is float and 0 < value < 1 for value in first.values()) else [],
    }
    # A case picks among a choice's values evenly, and most cases should be of the usual kind.
    choices[FLAGS] += [None] * len(choices[FLAGS])
    choices[INTEGERS] += [MIXED] * (1 + len(large)) if has_integers else []
    return {name: values for name, values in choices.items() if len(set(values)) > 1}


def plan_varied_cases(space: Space, pattern: Pattern, level: str) -> list[Case]:
    cases = [case for case in plan_cases(space, level) if level == "full" or _is_cheap(case)]
    if level != "quick":
        for more in (_near_the_example, _with_many_flags, _with_long_lengths):
            cases += filter(None, more(space, pattern))
    return list({case.id: case for case in cases}.values())


def _is_cheap(case: Case) -> bool:
    """Nobody has said what a varied case costs. The largest wait for the full level, and so do the sizes of models."""
    is_of_a_model = ADDED in case.tags and VARIANT not in case.params and _USUAL_WIDTH not in case.params.values()
    return case.work <= _MOST_WORK and not is_of_a_model


def _near_the_example(space: Space, pattern: Pattern) -> Iterator[Case | None]:
    """A kernel is tuned for the example's sizes, and may take no others. So these stay close to it."""
    usual = space.plainest_choices()
    usual |= {size: pattern.lengths[size] for size in space.sizes}
    usual |= {INTEGERS: MIXED} if INTEGERS in usual else {}
    changes: list[Mapping[str, Any]] = [{"values": family} for family in space.choices.get("values", ())]
    changes += [{size: usual[size] + step} for size in space.sizes for step in (1, -1)]
    # A tail that is padded with zeros shows where all the real values lie on one side of zero.
    one_more = {size: usual[size] + 1 for size in space.sizes}
    changes += [one_more | with_family(space, family) for family in ("same-signed", "huge-negative")]
    changes += [{INTEGERS: GROWING}] if GROWING in space.choices.get(INTEGERS, ()) else []
    for change in changes:
        yield space.case({**usual, **change}, pinned=change)


def _with_many_flags(space: Space, pattern: Pattern) -> Iterator[Case | None]:
    for setting in dict.fromkeys(filter(None, space.choices.get(FLAGS, ()))):
        axes = [size for size in pattern.axes[setting.rpartition(":")[0]] if size][-2:]
        sizes = [name for name, size in space.sizes.items() if name in axes or (size.max and size.max in axes)]
        fixed = {name: _MANY_FLAGS[len(axes)] for name in sizes}
        yield stretched_case(space, {**fixed, **with_family(space, "ordinary"), FLAGS: setting})


def _with_long_lengths(space: Space, pattern: Pattern) -> Iterator[Case | None]:
    for name in pattern.lengths_of_tables:
        factors = pattern.integers[name].bounds[0].split(" * ")
        if not set(names_in(" * ".join(factors))) <= space.sizes.keys() or "1" in factors:
            continue
        for family in ("ordinary", "rising", "tied"):
            yield _reaching(space, factors, _VERY_LONG, with_family(space, family))
        for size in space.sizes:
            if size not in factors:
                yield _reaching(space, factors, _LONG, {size: _PAST_A_TILE, **with_family(space, "ordinary")})


def _reaching(space: Space, factors: list[str], length: int, others: Mapping[str, Any]) -> Case | None:
    """A case in which the product of the two `factors` is about `length`."""
    sizes = {**dict.fromkeys(space.sizes, 2), **dict.fromkeys(factors, math.isqrt(length))}
    case = stretched_case(space, {**sizes, **others, INTEGERS: LONGEST})
    return case if case and case.work <= _MOST_WORK else None
