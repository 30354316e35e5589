"""Choosing the cases that vary an op's examples."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from conformance.inputs.fitting import stretched_case, with_family
from conformance.inputs.plan import plan_cases
from conformance.inputs.space import Space
from conformance.model.case import ADDED, VARIANT, Case
from conformance.model.expressions import names_in
from conformance.model.pattern import FLAGS, GROWING, INTEGERS, LONGEST, MIXED, Pattern

_MOST_WORK, _USUAL_WIDTH = 1 << 21, 768
# By a flag tensor's number of axes: more slots than a byte can count, or more than one tile each way.
_MANY_FLAGS = {1: 700, 2: 140}
# Lengths past what 16 bits can count. Then shorter ones, beside another size that is past a usual tile.
_VERY_LONG, _LONG, _PAST_A_TILE = 100_000, 4500, 2311


def plan_varied_cases(space: Space, pattern: Pattern, level: str) -> list[Case]:
    cases = [case for case in plan_cases(space, level) if level == "full" or _is_cheap(case)]
    if level != "quick":
        cases += filter(
            None,
            [
                *_near_the_example(space, pattern),
                *_with_many_flags(space, pattern),
                *_with_long_lengths(space, pattern),
            ],
        )
    return list({case.id: case for case in cases}.values())


def _is_cheap(case: Case) -> bool:
    """Nobody has said what a varied case costs. The largest wait for the full level, and so do the sizes of models."""
    is_of_a_model = ADDED in case.tags and VARIANT not in case.params and _USUAL_WIDTH not in case.params.values()
    return case.work <= _MOST_WORK and not is_of_a_model


def _near_the_example(space: Space, pattern: Pattern) -> Iterator[Case | None]:
    """A kernel is tuned for the example's sizes, and may take no others. So these stay close to it."""
    usual: dict[str, Any] = {name: values[0] for name, values in space.choices.items()}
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

        def reaching(length: int, others: Mapping[str, Any], factors: list[str] = factors) -> Case | None:
            sizes = {**dict.fromkeys(space.sizes, 2), **dict.fromkeys(factors, math.isqrt(length))}
            fixed = {**sizes, **others, INTEGERS: LONGEST}
            case = stretched_case(space, fixed)
            return case if case and case.work <= _MOST_WORK else None

        for family in ("ordinary", "rising", "tied"):
            yield reaching(_VERY_LONG, with_family(space, family))
        for size in (size for size in space.sizes if size not in factors):
            yield reaching(_LONG, {size: _PAST_A_TILE, **with_family(space, "ordinary")})
