"""Cases with the sizes and values that models have. Kernels keep special paths for these."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from conformance.cases.fitting import USUAL_WORK, fitted_case, stretched_case, with_family
from conformance.cases.matches import steps_with_matches
from conformance.cases.same_tensors import steps_with_the_same_tensors
from conformance.cases.space import Space
from conformance.cases.stream import Stream
from conformance.spec.case import ADDED, ALL_GIVEN, DEFAULTS, DOMINANT, SMALL_SCALARS, VARIANT, ZERO_ROWS, Case

# Hidden sizes are aligned, and most are no power of two. The last is an odd number of blocks of 256.
_WIDTHS = (192, 768, 2560, 4096, 5120, 11008)
# Experts and how many are chosen, or heads and their groups.
_PAIRS = ((128, 8), (256, 8), (32, 8), (64, 6), (160, 6), (60, 4), (8, 2))
_LONG = 35_007
_MOST_PAIRS = 24
# The first that is affordable is taken.
_BOTH_LARGE = ((1030, 1100), (520, 300))
_MOST_LARGE_PAIRS, _MOST_LARGEST_PAIRS = 6, 3
_SMALL_WORK, _MOST_WORK, _MOST_LARGE_WORK = 1 << 15, 1 << 21, 1 << 22


def model_cases(space: Space) -> Iterator[Case]:
    kinds = (_widths, _pairs, _dominant_values, _small_scalars, _zero_rows, _two_extremes, _same_tensors, _matches)
    cases = (case for kind in kinds for case in kind(space) if case and case.work <= _MOST_WORK)
    for case in (*cases, *both_large(space, lambda sizes, work: exactly(space, sizes, most_work=work))):
        yield replace(case, tags=case.tags | {ADDED})


def _same_tensors(space: Space) -> Iterator[Case | None]:
    for steps in steps_with_the_same_tensors(space):
        fixed = {**with_family(space, "ordinary"), **steps}
        yield fitted_case(space, Stream(space.op.name, fixed), fixed, _SMALL_WORK, medium=True, tags=())


def _matches(space: Space) -> Iterator[Case | None]:
    return (exactly(space, steps) for steps in steps_with_matches(space))


def both_large(space: Space, case_with: Callable[[dict[str, int], int], Case | None]) -> Iterator[Case]:
    """Yield cases in which two sizes are large, starting with those of one tensor.

    A grid or a workspace may overflow only with the product of two sizes.
    """
    names = [name for name, size in space.sizes.items() if not size.only]
    together = [set(each.size_names) for each in space.op.named.values()]
    pairs = sorted(itertools.combinations(names, 2), key=lambda pair: not any(x.issuperset(pair) for x in together))
    for number, pair in enumerate(pairs[:_MOST_LARGE_PAIRS]):
        options = (dict(zip(pair, lengths, strict=True)) for lengths in _BOTH_LARGE[number >= _MOST_LARGEST_PAIRS :])
        yield from itertools.islice(filter(None, (case_with(each, _MOST_LARGE_WORK) for each in options)), 1)


def _two_extremes(space: Space) -> Iterator[Case | None]:
    """Yield cases with one long axis, and with huge values in a wide row.

    A long axis beside axes of 1 takes a path of its own, and huge values overflow sooner in a wide row.
    """
    for name in space.sizes:
        yield exactly(space, {**dict.fromkeys(space.sizes, 1), name: _LONG})
        if huge := with_family(space, "huge"):
            yield exactly(space, {name: _WIDTHS[1]}, {**_dtypes(space)[0], **huge})


def _widths(space: Space) -> Iterator[Case | None]:
    for name, width in itertools.product(space.sizes, _WIDTHS):
        yield exactly(space, {name: width})


def _pairs(space: Space) -> Iterator[Case | None]:
    """Yield cases with the pairs of sizes that models have.

    A special path may need an optional tensor too, or its absence.
    """
    has_optionals = any(tensor.optional for tensor in space.op.tensors)
    variants = [{VARIANT: ALL_GIVEN}, {}] if has_optionals else [{}]
    wanted = itertools.product(_PAIRS, itertools.permutations(space.sizes, 2), variants)
    cases = (exactly(space, dict(zip(names, pair, strict=True)), variant) for pair, names, variant in wanted)
    yield from itertools.islice(filter(None, cases), _MOST_PAIRS)


def _dominant_values(space: Space) -> Iterator[Case | None]:
    if "values" in space.choices:
        for dtype, medium in itertools.product(_dtypes(space), (False, True)):
            fixed = {**dtype, **with_family(space, "ordinary"), VARIANT: DOMINANT}
            yield fitted_case(space, Stream(space.op.name, fixed, medium), fixed, USUAL_WORK, medium, tags=())


def _zero_rows(space: Space) -> Iterator[Case | None]:
    if "values" not in space.choices:
        return
    for dtype in _dtypes(space):
        fixed = {**dtype, **with_family(space, "ordinary"), VARIANT: ZERO_ROWS}
        yield fitted_case(space, Stream(space.op.name, fixed), fixed, USUAL_WORK, tags=())


def _small_scalars(space: Space) -> Iterator[Case | None]:
    """Yield cases with small or default float scalars.

    An epsilon matters only beside values that are tiny, or all alike.
    """
    floats = [each for each in space.op.arguments if each.scalar_type is float and not (each.choices or each.equals)]
    if not floats:
        return
    for dtype in _dtypes(space):
        fixed = {**dtype, **with_family(space, "tiny"), VARIANT: SMALL_SCALARS}
        yield fitted_case(space, Stream(space.op.name, fixed), fixed, USUAL_WORK, tags=())
        if DEFAULTS not in space.tags:
            continue
        for family in ("ordinary", "tiny", "tied"):
            fixed = {**dtype, **with_family(space, family)}
            yield fitted_case(space, Stream(space.op.name, fixed, DEFAULTS), fixed, USUAL_WORK, tags=[DEFAULTS])


def exactly(
    space: Space, steps: Mapping[str, Any], variant: Mapping[str, Any] = {}, most_work: int = _MOST_WORK
) -> Case | None:
    """Return an affordable case in which the sizes among `steps` have just those lengths."""
    case = stretched_case(space, {**steps, **with_family(space, "ordinary"), **variant})
    return case if case and case.work <= most_work and steps.items() <= case.params.items() else None


def _dtypes(space: Space) -> list[dict[str, str]]:
    return [{"dtype": dtype} for dtype in space.choices.get("dtype", ())] or [{}]
