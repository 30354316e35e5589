"""Choosing the cases of a level. The choice never depends on the seed, so case ids are stable."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from conformance.cases.constants import Constants, cases_at
from conformance.cases.draws import draw_cases
from conformance.cases.fitting import (
    MOST_WORK,
    RARE_TAGS,
    USUAL_WORK,
    everyday_tags,
    fitted_case,
    stretched_case,
    with_family,
)
from conformance.cases.model_cases import exactly, model_cases
from conformance.cases.nearby import nearby_cases, random_nearby_case
from conformance.cases.probing import MASKED_START, parts_of, variants_of
from conformance.cases.space import Space
from conformance.cases.stream import Stream
from conformance.spec.case import ADDED, COLUMNS, OFFSET, PROBE_KINDS, PRODUCTION, STRIDED, VARIANT, Case
from conformance.spec.dtypes import as_dtype, is_float
from conformance.spec.errors import DefinitionError

# Tiles, warps and blocks are powers of two, so faults sit on and around them.
_BOUNDARIES = (1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96, 127, 128, 129, 255, 256, 257, 512, 513)
_LONG = (1024, 1025, 1300)
# From the longest down, each far enough past a power of two for its tail to move a result, and odd, so that
# every split leaves a remainder.
_LONG_SUMS = (4207, 1303, 303)
_VERY_LONG = (70_007, 35_007, 9007, 2311)
_QUICK = (17, 70)

_FEWEST_CASES = {"quick": 12, "standard": 120, "full": 240}
_MIXED_CASES = {"quick": 2, "standard": 30, "full": 100}


def plan_cases(space: Space, level: str, probe: bool = False, sources: Iterable[Constants] = ()) -> list[Case]:
    if space.op.around is not None:
        return [*nearby_cases(space, level, probe, sources), *draw_cases(space, level)]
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
        cases |= {case.id: case for case in (*columns, *production_cases(space)) if case is not None}
    # These come last, because the choice of the mixed cases depends on how many others there are.
    if level != "quick":
        for case in model_cases(space):
            cases.setdefault(case.id, case)
    cases |= {case.id: case for case in cases_at(sources, space, level, [*cases.values()], partial(exactly, space))}
    cases |= {case.id: replace(case, tags=case.tags | {ADDED}) for case in draw_cases(space, level)}
    for kind in PROBE_KINDS:
        if (probe or kind in (*space.op.tags, STRIDED, OFFSET)) and kind not in space.without:
            cases |= {case.id: case for case in _probe_cases(space, kind, level)}
    return list(cases.values())


def fuzz_cases(space: Space, seed: int) -> Iterator[Case]:
    """Yield random cases without end, unless the limits leave nothing to find."""
    misses = 0
    for number in itertools.count(1):
        stream = Stream(space.op.stream_key, "fuzz", seed, number)
        case = (_random_case if space.op.around is None else random_nearby_case)(space, stream, number)
        misses = 0 if case else misses + 1
        if misses > 1000:
            return
        if case:
            yield case


def _random_case(space: Space, stream: Stream, number: int) -> Case | None:
    stretched = [name for name in space.sizes if stream.number(len(space.sizes)) == 0]
    fixed = {name: 1 + stream.number(2 << stream.number(stream.pick((7, 10, 17)))) for name in stretched}
    return fitted_case(space, stream, {**fixed, "draw": number}, MOST_WORK["standard"] // 4, medium=True)


def _probe_cases(space: Space, kind: str, level: str) -> Iterator[Case]:
    rounds = (False,) if level == "quick" else (False, True)
    for variant, medium in itertools.product(variants_of(space.op, kind), rounds):
        fixed: dict[str, Any] = {**with_family(space, "ordinary"), VARIANT: variant}
        word, name = parts_of(fixed)
        if word == MASKED_START and medium:
            last_axis = [size for size in space.op.named[name].size_names[-1:] if size in space.sizes]
            for long in (each for size in last_axis for each in _longest(space, size, _VERY_LONG, fixed)):
                yield replace(long, tags=long.tags | {ADDED})
            continue
        # A shape may have no value where a size is zero.
        with suppress(DefinitionError):
            if case := fitted_case(space, Stream(space.op.name, variant, medium), fixed, USUAL_WORK, medium, tags=()):
                yield replace(case, tags=case.tags | {ADDED})


def _quick(space: Space) -> Iterator[Case | None]:
    plainest = space.plainest_choices()
    yield space.case({**plainest, **dict.fromkeys(space.sizes, 0)})
    for name, value in itertools.product(space.sizes, _QUICK):
        yield stretched_case(space, {name: value}, "quick")
    for name, values in space.choices.items():
        for value in values:
            yield fitted_case(space, Stream(space.op.name, name, value), {name: value}, USUAL_WORK)
    for tag in everyday_tags(space):
        yield fitted_case(space, Stream(space.op.name, tag), {}, USUAL_WORK, tags=[tag])


def _standard(space: Space) -> Iterator[Case | None]:
    # Ordinary values spread what matters evenly over a large case. These two pile it up.
    for stated, family in itertools.product(space.op.cases, ("ordinary", "rising", "tied")):
        yield space.stated_case({**with_family(space, family), **stated})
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
            yield stretched_case(space, {name: value})
        yield from _long_cases(space, name, dtypes)
    # Some faults need two sizes to be large at once, with or without the op's features, or need them to be equal.
    features = [tag for tag in everyday_tags(space) if tag not in RARE_TAGS]
    for first, second in itertools.combinations(space.sizes, 2):
        yield stretched_case(space, {first: 67, second: 131}, tags=features)
        yield stretched_case(space, {first: 140, second: 70}, tags=())
        yield stretched_case(space, {first: 16, second: 16})
    # A kernel may look at one tensor's layout and assume it of the rest.
    if STRIDED in space.tags:
        for tensor in space.op.tensors:
            large = {**dict.fromkeys(tensor.size_names, 9), **with_family(space, "ordinary")}
            yield stretched_case(space, {**large, "transposed": tensor.name}, tags=[STRIDED])
    others = [(name, value) for name, values in space.choices.items() if name != "dtype" for value in values]
    for dtype, (name, value), medium in itertools.product(dtypes, others, (False, True)):
        fixed = {**dtype, name: value}
        yield fitted_case(space, Stream(space.op.name, fixed, medium), fixed, USUAL_WORK, medium=medium)


def _long_cases(space: Space, name: str, dtypes: list[dict[str, str]]) -> Iterator[Case]:
    """Yield cases in which the size `name` is very long.

    A long sum shows a narrow accumulator only when its terms share a sign, a lost tail when the tail counts most, and a
    few lost terms when the rest cancel.
    """
    for dtype in dtypes:
        yield from _longest(space, name, _LONG_SUMS, {**dtype, **with_family(space, "same-signed")})
    yield from _longest(space, name, _VERY_LONG, {**dtypes[-1], **with_family(space, "rising")})
    is_reduced_over = not any(name in output.size_names for output in space.op.outputs)
    if space.op.takes_floats and is_reduced_over:
        half = {"dtype": "bfloat16"} if {"dtype": "bfloat16"} in dtypes else {}
        yield from _longest(space, name, _VERY_LONG, {**half, **with_family(space, "same-signed")})
        yield from _longest(space, name, _LONG_SUMS, {**dtypes[-1], **with_family(space, "ordinary")})


def _longest(space: Space, name: str, lengths: tuple[int, ...], fixed: Mapping[str, Any]) -> Iterator[Case]:
    cases = (stretched_case(space, {name: length, **fixed}) for length in lengths)
    yield from itertools.islice(filter(None, cases), 1)


def _mixed(space: Space, number: int, taken: Mapping[str, Case]) -> Case | None:
    case = fitted_case(space, Stream(space.op.name, "mixed", number), {}, USUAL_WORK * 2, medium=True)
    if case is not None and case.id in taken:
        return space.case({**case.params, "draw": number + 1}, case.tags)
    return case


def production_cases(space: Space) -> list[Case]:
    production = space.op.production
    names = [PRODUCTION + (f"-{number + 1}" if len(production) > 1 else "") for number in range(len(production))]
    return list(filter(None, map(space.stated_case, production, names)))
