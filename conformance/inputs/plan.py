"""Choosing the cases of a level. The choice never depends on the seed, so case ids are stable."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from conformance.inputs.space import Space
from conformance.inputs.stream import Stream
from conformance.model.case import COLUMNS, DEFAULTS, OFFSET, PRODUCTION, STRIDED, Case
from conformance.model.dtypes import as_dtype, is_float

# Tiles, warps and blocks are powers of two, so faults sit on and around them.
_BOUNDARIES = (1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96, 127, 128, 129, 255, 256, 257, 512, 513)
_LONG = (1024, 1025, 1300)
# From the longest down, each far enough past a power of two for its tail to move a result, and odd, so that
# every split leaves a remainder.
_LONG_SUMS = (4207, 1303, 303)
_VERY_LONG = (70_007, 35_007, 9007, 2311)
_QUICK = (17, 70)
_SMALL = (2, 3, 5, 4, 6, 7, 9, 1)
_MEDIUM = (10, 11, 13, 16, 19, 24, 32, 37, 48, 70)

_USUAL_WORK = 1 << 17
_MOST_WORK = {"quick": 1 << 18, "standard": 1 << 23, "full": 1 << 23}
_FEWEST_CASES = {"quick": 12, "standard": 120, "full": 240}
_MIXED_CASES = {"quick": 2, "standard": 30, "full": 100}
# Past this length, normalised float16 weights go subnormal, and correct kernels that round them drift.
_LONGEST_FLOAT16 = 8192
_RARE_TAGS = (STRIDED, OFFSET, DEFAULTS)


def plan_cases(space: Space, level: str) -> list[Case]:
    cases: dict[str, Case] = {}
    for case in _quick(space) if level == "quick" else itertools.chain(_quick(space), _standard(space)):
        if case is not None:
            cases.setdefault(case.id, case)
    wanted = max(len(cases) + _MIXED_CASES[level], _FEWEST_CASES[level])
    for number in range(wanted * 3):
        if len(cases) >= wanted:
            break
        if case := _mixed(space, number, cases):
            cases[case.id] = case
    if level == "full":
        dense = [case for case in cases.values() if COLUMNS in space.tags and case.tags.isdisjoint({STRIDED, OFFSET})]
        columns = (space.case(case.params, {*case.tags, COLUMNS}) for case in dense[::8])
        production = space.op.production
        names = [PRODUCTION + (f"-{number + 1}" if len(production) > 1 else "") for number in range(len(production))]
        stated = map(space.stated_case, production, names)
        cases |= {case.id: case for case in (*columns, *stated) if case is not None}
    return list(cases.values())


def fuzz_cases(space: Space, seed: int) -> Iterator[Case]:
    """An endless search, which ends only where the limits leave nothing to find."""
    misses = 0
    for number in itertools.count(1):
        stream = Stream(space.op.name, "fuzz", seed, number)
        stretched = [name for name in space.sizes if stream.number(len(space.sizes)) == 0]
        fixed = {name: 1 + stream.number(2 << stream.number(stream.pick((7, 10, 17)))) for name in stretched}
        case = _fit(space, stream, {**fixed, "draw": number}, _MOST_WORK["standard"] // 4, medium=True)
        misses = 0 if case else misses + 1
        if misses > 1000:
            return
        if case:
            yield case


def _quick(space: Space) -> Iterator[Case | None]:
    plainest = {name: values[0] for name, values in space.choices.items()}
    yield space.case({**plainest, **dict.fromkeys(space.sizes, 0)})
    for name, value in itertools.product(space.sizes, _QUICK):
        yield _stretched(space, {name: value}, "quick")
    for name, values in space.choices.items():
        for value in values:
            yield _fit(space, Stream(space.op.name, name, value), {name: value}, _USUAL_WORK)
    for tag in _everyday_tags(space):
        yield _fit(space, Stream(space.op.name, tag), {}, _USUAL_WORK, tags=[tag])


def _standard(space: Space) -> Iterator[Case | None]:
    # Ordinary values spread what matters evenly over a large case. These two pile it up.
    for stated, family in itertools.product(space.op.cases, ("ordinary", "rising", "tied")):
        yield space.stated_case({**_family(space, family), **stated})
    # The last is the one that can hold the longest sums.
    by_width = sorted(
        space.choices.get("dtype", []),
        key=lambda name: (as_dtype(name).itemsize, name != "float16", is_float(as_dtype(name))),
    )
    dtypes = [{"dtype": dtype} for dtype in by_width] or [{}]
    for name, size in space.sizes.items():
        ends = [
            bound + step for bound, step in ((size.min, 0), (size.max, -1), (size.max, 0)) if isinstance(bound, int)
        ]
        for value in size.only or sorted({*_BOUNDARIES, *_LONG, *ends}):
            yield _stretched(space, {name: value})
        yield from _long_cases(space, name, dtypes)
    # Some faults need two sizes to be large at once, with or without the op's features, or need them to be equal.
    features = [tag for tag in _everyday_tags(space) if tag not in _RARE_TAGS]
    for first, second in itertools.combinations(space.sizes, 2):
        yield _stretched(space, {first: 67, second: 131}, tags=features)
        yield _stretched(space, {first: 140, second: 70}, tags=())
        yield _stretched(space, {first: 16, second: 16})
    # A kernel may look at one tensor's layout and assume it of the rest.
    for tensor in space.op.tensors if STRIDED in space.tags else ():
        large = dict.fromkeys(tensor.size_names, 9)
        yield _stretched(space, {**large, **_family(space, "ordinary"), "transposed": tensor.name}, tags=[STRIDED])
    others = [(name, value) for name, values in space.choices.items() if name != "dtype" for value in values]
    for dtype, (name, value), medium in itertools.product(dtypes, others, (False, True)):
        fixed = {**dtype, name: value}
        yield _fit(space, Stream(space.op.name, fixed, medium), fixed, _USUAL_WORK, medium=medium)


def _long_cases(space: Space, name: str, dtypes: list[dict[str, str]]) -> Iterator[Case]:
    """A long sum shows a narrow accumulator only when its terms share a sign, a lost tail when the tail counts most,
    and a few lost terms when the rest cancel."""
    for dtype in dtypes:
        yield from _longest(space, name, _LONG_SUMS, {**dtype, **_family(space, "same-signed")})
    yield from _longest(space, name, _VERY_LONG, {**dtypes[-1], **_family(space, "rising")})
    is_reduced_over = not any(name in output.size_names for output in space.op.outputs)
    if space.op.takes_floats and is_reduced_over:
        half = {"dtype": "bfloat16"} if {"dtype": "bfloat16"} in dtypes else {}
        yield from _longest(space, name, _VERY_LONG, {**half, **_family(space, "same-signed")})
        yield from _longest(space, name, _LONG_SUMS, {**dtypes[-1], **_family(space, "ordinary")})


def _family(space: Space, family: str) -> dict[str, str]:
    return {"values": family} if family in space.choices.get("values", ()) else {}


def _longest(space: Space, name: str, lengths: tuple[int, ...], fixed: Mapping[str, Any]) -> Iterator[Case]:
    cases = (_stretched(space, {name: length, **fixed}) for length in lengths)
    yield from itertools.islice(filter(None, cases), 1)


def _mixed(space: Space, number: int, taken: Mapping[str, Case]) -> Case | None:
    case = _fit(space, Stream(space.op.name, "mixed", number), {}, _USUAL_WORK * 2, medium=True)
    if case is not None and case.id in taken:
        return space.case({**case.params, "draw": number + 1}, case.tags)
    return case


def _stretched(
    space: Space, fixed: Mapping[str, Any], level: str = "standard", tags: Sequence[str] | None = None
) -> Case | None:
    """A case with the `fixed` sizes and small others. Sizes past their range give no case."""
    case = _fit(space, Stream(space.op.name, fixed), fixed, _MOST_WORK[level], tags=tags)
    if case is None or any(case.params[name] * 2 < fixed[name] for name in fixed.keys() & space.sizes.keys()):
        return None
    return case


def _fit(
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
    enough = min(most_work, 2 * _USUAL_WORK if medium else _USUAL_WORK)
    case = space.case(wanted, tags, pinned=fixed)
    while case and case.work > enough:
        # Free sizes stop at 2 while the case is affordable, because a size of 1 hides mixed-up axes.
        floor = 2 if case.work <= min(most_work, _USUAL_WORK * 8) else 1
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
    if wanted.get("dtype") == "float16" and any(wanted[name] > _LONGEST_FLOAT16 for name in space.sizes):
        others = [dtype for dtype in space.choices["dtype"] if dtype != "float16"]
        wanted |= {"dtype": others[-1]} if others else _family(space, "ordinary")
    return wanted


def _everyday_tags(space: Space) -> list[str]:
    """`[n, 1]` is the same memory as `[n]`, so it tests a wrapper and not a kernel, and waits for the full level."""
    return [tag for tag in space.tags if tag != COLUMNS]


def _pick_tags(space: Space, stream: Stream) -> list[str]:
    tags = [tag for tag in _everyday_tags(space) if stream.number(6 if tag in _RARE_TAGS else 2) == 0]
    return [tag for tag in tags if tag != OFFSET or STRIDED not in tags]
