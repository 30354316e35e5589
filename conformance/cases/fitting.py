"""Filling in the rest of a case around the parameters that a plan wants."""

from collections.abc import Mapping, Sequence
from typing import Any

from conformance.cases.space import Space
from conformance.cases.stream import Stream
from conformance.spec.case import BROADCAST, COLUMNS, DEFAULTS, NONFINITE, OFFSET, STRIDED, Case

_SMALL = (2, 3, 5, 4, 6, 7, 9, 1)
_MEDIUM = (10, 11, 13, 16, 19, 24, 32, 37, 48, 70)

USUAL_WORK = 1 << 17
MOST_WORK = {"quick": 1 << 18, "standard": 1 << 23, "full": 1 << 23}
# Past this length, normalised float16 weights go subnormal, and correct kernels that round them drift.
LONGEST_FLOAT16 = 8192
RARE_TAGS = (STRIDED, OFFSET, DEFAULTS)


def with_family(space: Space, family: str) -> dict[str, str]:
    return {"values": family} if family in space.choices.get("values", ()) else {}


def stretched_case(
    space: Space, fixed: Mapping[str, Any], level: str = "standard", tags: Sequence[str] | None = None
) -> Case | None:
    """A case with the `fixed` sizes and small others. Sizes past their range give no case."""
    case = fitted_case(space, Stream(space.op.name, fixed), fixed, MOST_WORK[level], tags=tags)
    if case is None or any(case.params[name] * 2 < fixed[name] for name in fixed.keys() & space.sizes.keys()):
        return None
    return case


def fitted_case(
    space: Space,
    stream: Stream,
    fixed: Mapping[str, Any],
    most_work: int,
    medium: bool = False,
    tags: Sequence[str] | None = None,
) -> Case | None:
    """Fill in the other parameters, then halve the largest free size until the case is cheap enough."""
    wanted = _free_params(space, stream, fixed, medium)
    tags = _pick_tags(space, stream) if tags is None else tags
    free = [name for name in space.sizes if name not in fixed]
    enough = min(most_work, 2 * USUAL_WORK if medium else USUAL_WORK)
    case = space.case(wanted, tags, pinned=fixed)
    while case and case.work > enough:
        # Free sizes stop at 2 while the case is affordable, because a size of 1 hides mixed-up axes.
        floor = 2 if case.work <= min(most_work, USUAL_WORK * 8) else 1
        halved = [{**wanted, name: (wanted[name] + 1) // 2} for name in free if wanted[name] > floor]
        halved.sort(key=lambda params: sum(params[name] ** 2 for name in free))
        options = ((params, space.case(params, tags, pinned=fixed)) for params in halved)
        cheaper = next(
            ((params, option) for params, option in options if option and option.work < case.work * 0.9), None
        )
        if cheaper is None:
            break
        wanted, case = cheaper
    return case if case and case.work <= most_work else None


def _free_params(space: Space, stream: Stream, fixed: Mapping[str, Any], medium: bool) -> dict[str, Any]:
    wanted = {name: stream.pick(values) for name, values in space.choices.items()}
    if "values" in wanted and stream.number(2):
        wanted["values"] = space.choices["values"][0]
    wanted |= fixed
    for name, size in space.sizes.items():
        if name in fixed:
            continue
        if isinstance(size.max, str):
            bound = wanted[size.max]
            wanted[name] = stream.pick((bound, bound, bound - 1, 1 + stream.number(max(bound, 1)), bound * 3 // 4))
            continue
        pool = size.typical or size.only or (_MEDIUM if stream.number(4) < (3 if medium else 1) else _SMALL)
        # Sizes that all differ show two of them being mixed up.
        unused = [value for value in pool if value not in wanted.values()]
        wanted[name] = stream.pick(unused if unused and not size.typical else pool)
    if wanted.get("dtype") == "float16" and any(wanted[name] > LONGEST_FLOAT16 for name in space.sizes):
        others = [dtype for dtype in space.choices["dtype"] if dtype != "float16"]
        wanted |= {"dtype": others[-1]} if others else with_family(space, "ordinary")
    return wanted


def everyday_tags(space: Space) -> list[str]:
    """Return the tags that ordinary cases may have.

    `columns` waits for the full level: `[n, 1]` is the same memory as `[n]`, so it tests a wrapper and not a kernel.
    """
    # These two tags only promise that the op takes such inputs, unless its own `inputs` function reads them.
    promises = (BROADCAST, NONFINITE) if space.op.inputs is None else ()
    return [tag for tag in space.tags if tag != COLUMNS and tag not in promises]


def _pick_tags(space: Space, stream: Stream) -> list[str]:
    tags = [tag for tag in everyday_tags(space) if stream.number(6 if tag in RARE_TAGS else 2) == 0]
    return [tag for tag in tags if tag != OFFSET or STRIDED not in tags]
