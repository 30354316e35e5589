"""The cases of an op with `around`: steps away from a call that is known to be valid.

Most cases take one step. So a rule that nobody has stated costs few cases, and a failure names its own cause.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from conformance.cases.constants import Constants, cases_at
from conformance.cases.fitting import LONGEST_FLOAT16, with_family
from conformance.cases.matches import steps_with_matches
from conformance.cases.model_cases import both_large
from conformance.cases.probing import CHANNELS_LAST, variants_of
from conformance.cases.same_tensors import steps_with_the_same_tensors
from conformance.cases.space import Space
from conformance.cases.stream import Stream
from conformance.spec.case import ADDED, FORM, OFFSET, PROBE_KINDS, STRIDED, VARIANT, Case, edge_param, is_edge_param
from conformance.spec.errors import DefinitionError
from conformance.spec.expressions import names_in

_Steps = Mapping[str, Any]

# Tiles, warps and blocks are powers of two, so faults sit on and around them.
_QUICK = (1, 17, 70)
_RAGGED = (2, 3, 7, 33, 65, 129, 257, 513, 1025, 2311)
# Kernels keep special paths for the widths of models. A kernel that refuses ragged sizes still takes these.
_ALIGNED = (8, 16, 32, 64, 96, 128, 192, 256, 512, 768, 1024, 2048, 2560, 4096, 5120, 8192, 11008, 16384)
# Past what 12, 15 and 16 bits can count, and so far past that a lost tail outweighs the drift of a long sum.
_LONG_SUM, _LONG, _LONGEST = 4207, 35_007, 81_929
_ONE_LONG_ROW, _WHOLE_TILES = 1 << 15, 256
# Past 1,024 blocks of 1,024 threads.
_PAST_A_GRID = (1 << 20) + 7
# Many zeros crowd the other values out. A row that does not fill its warp or tile may take in its neighbour.
_WIDTHS_FOR_EDGES = {"sparse": (_LONG_SUM,), "uneven": (7, 65)}
_PAIRS = ((67, 131), (2, 300), (300, 2), (256, 256), (1, 1100), (1100, 1))
_MOST_PAIRS, _MOST_EQUAL, _MOST_FLAG_PAIRS, _MOST_EDGE_PAIRS, _MOST_MODE_CASES = 48, 12, 6, 12, 80
_MOST_AT_FULL_LENGTH = 16
_MIXED = {"quick": 3, "standard": 40, "full": 200}
_MIXED_SIZES = (1, 2, 3, 5, 8, 17, 24, 33, 48, 70, 96, 130, 256, 300, 640, 1100)
# Other sizes shrink while a case has more work than the first of these. It is left out past the second.
_ENOUGH_WORK, _MOST_WORK = 1 << 16, {"quick": 1 << 18, "standard": 1 << 21, "full": 1 << 23}
_SHORTEST_ROW, _USUAL_PAGE, _USUAL_ROW = 8, 16, 64


def nearby_cases(space: Space, level: str, probe: bool, sources: Iterable[Constants] = ()) -> list[Case]:
    """Return the cases of a level for an op with `around`, the cheapest first."""
    wanted = [*_quick(space), *_layouts_and_probes(space, probe, level), *_other_forms(space, level)]
    if level != "quick":
        wanted += [*_sizes(space), *_pairs(space), *_edges_at_other_sizes(space), *_flags_together(space)]
        wanted += _round_factors(space)
        wanted += itertools.islice(_settings_at_full_length(space, _MOST_WORK[level]), _MOST_AT_FULL_LENGTH)
        wanted += itertools.islice(_padding_with_other_integers(space), _MOST_EDGE_PAIRS)
        wanted += itertools.islice(_modes_with_each_size(space), _MOST_MODE_CASES)
        wanted += [*steps_with_the_same_tensors(space), *steps_with_matches(space)]
    wanted += [_mixed(space, Stream("mixed", number)) for number in range(_MIXED[level])]
    cases: dict[str, Case] = {}
    for case in filter(None, (_case_within_limits(space, steps, _MOST_WORK[level]) for steps in wanted)):
        # Only a few also repeat their calls.
        cases.setdefault(case.id, replace(case, tags=case.tags | {ADDED}) if len(cases) % 8 else case)
    for case in both_large(space, partial(_case_within_limits, space)) if level != "quick" else ():
        cases.setdefault(case.id, replace(case, tags=case.tags | {ADDED}))
    within_limits = partial(_case_within_limits, space, most_work=_MOST_WORK[level])
    for case in cases_at(sources, space, level, [*cases.values()], within_limits):
        cases[case.id] = case
    return sorted(cases.values(), key=lambda case: max(case.work, _ENOUGH_WORK // 2).bit_length())


def _case_within_limits(space: Space, steps: _Steps, most_work: int) -> Case | None:
    case = case_with(space, steps, most_work)
    return case if case and case.tags.isdisjoint(space.without) else None


def random_nearby_case(space: Space, stream: Stream, number: int) -> Case | None:
    return case_with(space, {**_mixed(space, stream), "draw": number}, _MOST_WORK["standard"])


def case_with(space: Space, steps: _Steps, most_work: int) -> Case | None:
    """Return the case with these steps, in which the other sizes shrink as far as they must."""
    wanted = {**space.usual, **steps}
    free = [name for name in space.sizes if name not in steps]
    outer = [name for name in free if not _is_inner(space, name)]
    try:
        case = space.case(wanted, pinned=steps)
        # A kernel is tuned for its pages and heads, and more so for the width of its rows and for its scalars.
        for names, floor, work in (
            ([name for name in outer if not _is_a_middle_axis(space, name)], 2, _ENOUGH_WORK),
            (outer, _USUAL_PAGE, _ENOUGH_WORK),
            (free, _USUAL_ROW, 4 * _ENOUGH_WORK),
            (outer, 1, 8 * _ENOUGH_WORK),
            (free, _SHORTEST_ROW, most_work // 2),
            (free, 1, most_work),
        ):
            while case and case.work > work and (cheaper := _halved(space, case, wanted, steps, names, floor)):
                wanted, case = cheaper
    except DefinitionError:  # a shape may have no value where a size is zero
        return None
    if case is None or any(case.params[name] * 2 < steps[name] for name in steps.keys() & space.sizes.keys()):
        return None
    if all(case.params[name] <= space.usual[name] for name in space.sizes):
        return case
    is_longest = _LONGEST in steps.values() or _PAST_A_GRID in steps.values()
    return case if case.work <= most_work * (3 if is_longest else 1) else None


def _halved(
    space: Space, case: Case, wanted: _Steps, pinned: _Steps, names: list[str], floor: int
) -> tuple[dict[str, Any], Case] | None:
    def cost(each: Case) -> int:
        """Return the elements plus the work. Where the two are alike, it takes two sizes to lower the larger one."""
        return sum(space.op.elements_and_work(each.params))

    for name in sorted((name for name in names if wanted[name] > floor), key=lambda name: -wanted[name]):
        together = [each for each in space.twins_of(name) if each in names and wanted[each] == wanted[name]]
        params = {**wanted, **dict.fromkeys([name, *together], max(wanted[name] // 2, floor))}
        if (option := space.case(params, pinned=pinned)) and cost(option) < 0.95 * cost(case):
            return params, option
    return None


def _is_a_middle_axis(space: Space, size: str) -> bool:
    shapes = [each.shape for each in space.op.tensors if each.shape]
    return any(size in each[1:-1] for each in shapes) and not any(size == each[0] for each in shapes)


def _is_inner(space: Space, size: str) -> bool:
    op = space.op
    related = {size, *(name for name, expression in op.derived.items() if size in names_in(expression))}
    last_axes = [each.shape[-1] for each in op.tensors if each.shape and len(each.shape) > 1]
    return any(related & set(names_in(each)) for each in (*last_axes, *(x.equals for x in op.arguments if x.equals)))


def _edges(space: Space) -> list[dict[str, Any]]:
    return [{name: value} for name, values in space.choices.items() for value in values[1:]]


def _quick(space: Space) -> Iterator[_Steps]:
    yield {}
    yield from _edges(space)
    for name in space.open_sizes:
        usual, step = space.usual[name], space.sizes[name].multiple_of
        yield from ({name: value} for value in (usual + step, 2 * usual, *_QUICK))
    yield dict.fromkeys(space.open_sizes, 1)


def _layouts_and_probes(space: Space, probe: bool, level: str) -> Iterator[_Steps]:
    for kind in PROBE_KINDS:
        if (probe or kind in (STRIDED, OFFSET)) and kind not in space.without:
            for variant in variants_of(space.op.forward, kind):
                yield {VARIANT: variant}
                if level != "quick" and variant in (STRIDED, OFFSET):
                    yield {VARIANT: variant, **_scaled(space, 3, 0)}
                    yield from ({VARIANT: variant, **mode} for mode in _modes(space) if variant == STRIDED)
                elif level != "quick" and variant.startswith(CHANNELS_LAST):
                    # Kernels have code of their own for this layout, which may forget a scalar.
                    yield from ({VARIANT: variant, **other} for other in _other_scalars(space))
                elif level != "quick" and kind == STRIDED and variant.startswith(("sliced=", "padded=")):
                    # An axis of one element may have any stride, and its tensor still counts as contiguous.
                    own = space.op.named[variant.partition("=")[2]].size_names
                    axes = dict.fromkeys((*own[:1], *own[-1:]))
                    yield from ({VARIANT: variant, name: 1} for name in axes if name in space.open_sizes)


def _other_forms(space: Space, level: str) -> Iterator[_Steps]:
    for name, form in space.op.shown.forms.items():
        others = [_scaled(space, 2, 1), _scaled(space, 3, 0), *_other_scalars(space)]
        # A mode has code of its own, which must handle each size.
        others += _remainders(space) if form.mode else []
        yield from ({VARIANT: f"{FORM}={name}", **other} for other in [{}, *(others if level != "quick" else [])])


def _remainders(space: Space) -> list[dict[str, int]]:
    return [{name: space.usual[name] + space.sizes[name].multiple_of} for name in space.open_sizes]


def _scaled(space: Space, factor: int, extra: int) -> dict[str, int]:
    lengths = {name: space.usual[name] or _SHORTEST_ROW for name in space.open_sizes}
    return {name: length * factor + extra * space.sizes[name].multiple_of for name, length in lengths.items()}


def _sizes(space: Space) -> Iterator[_Steps]:
    is_float16 = any(space.op.dtype_for(each, space.usual) == "float16" for each in space.op.tensors if each.dtypes)
    for name in space.open_sizes:
        usual, size = space.usual[name], space.sizes[name]
        near = (max(size.bounds(space.usual)[0], 0), usual - size.multiple_of, usual // 2, 3 * usual, 4 * usual)
        # A row may have any aligned width. Of an outer axis, a few will do.
        aligned = _ALIGNED if _is_inner(space, name) else _ALIGNED[3::3]
        yield from ({name: value} for value in size.only or (*near, *_RAGGED, *aligned))
        # A kernel that needs twins to be equal refuses all the steps above.
        if twins := space.twins_of(name):
            yield from (dict.fromkeys([name, *twins], value) for value in (*near, *_RAGGED[1:7], *aligned[:10]))
        # A long sum shows a narrow accumulator only when its terms share a sign, and a lost tail when that counts most.
        yield {name: _LONG_SUM, **with_family(space, "same-signed")}
        yield {name: _LONG_SUM // 3, **with_family(space, "rising")}
        # Kernels split a long row where there are too few rows to share out.
        yield {**{each: 1 for each in space.open_sizes if not _is_inner(space, each)}, name: _ONE_LONG_ROW}
        # An op with one size has no pair of large sizes to fill a grid with.
        yield from [{name: _PAST_A_GRID}] if len(space.open_sizes) == 1 else []
        for length in (_LONG, _LONGEST):
            yield {name: length, **({} if is_float16 and length > LONGEST_FLOAT16 else with_family(space, "rising"))}


def _pairs(space: Space) -> Iterator[_Steps]:
    """Yield steps that change sizes together.

    Some faults need two sizes to be large at once, or one to be far above another, or the two to be equal.
    """
    names = list(itertools.combinations(space.open_sizes, 2))
    pairs = [dict(zip(pair, lengths, strict=True)) for lengths in _PAIRS for pair in names]
    yield from pairs[:_MOST_PAIRS]
    # The next larger models have their own special paths.
    yield from (_scaled(space, factor, 0) for factor in (2, 4))
    yield from [dict.fromkeys(pair, min(max(space.usual[each] for each in pair), 32)) for pair in names][:_MOST_EQUAL]


def _edges_at_other_sizes(space: Space) -> Iterator[_Steps]:
    sizes = space.open_sizes
    for edge in _edges(space):
        ((name, value),) = edge.items()
        stream = Stream("edge", name, value)
        if value == "negated":
            # Tensors of one sign have only positive products.
            yield from ({**edge, **with_family(space, family)} for family in ("same-signed", "huge-negative"))
            # The zeros that fill a last tile are then the largest scores.
            yield {**edge, **with_family(space, "huge-negative"), **_scaled(space, 1, 1)}
        if value == "large" and _is_of_floats(space, name):
            # Far below the numbers that stand in for minus infinity, such as -10,000.
            yield {**edge, **with_family(space, "huge-negative")}
        for width in _WIDTHS_FOR_EDGES.get(value, ()) if is_edge_param(name) and _is_of_floats(space, name) else ():
            yield from ({**edge, size: width} for size in space.op.named[name[:-1]].size_names[-1:] if size in sizes)
        if not sizes or (is_edge_param(name) and _is_of_floats(space, name)):
            continue
        yield {**edge, **_scaled(space, 1, 1)}
        yield {**edge, **_scaled(space, 3, 0)}
        # The sizes of the argument itself matter most to its values.
        argument = space.op.named.get(name.removesuffix(":"))
        own = [size for size in (argument.size_names if argument else ()) if size in sizes]
        for size in own[-2:] or [stream.pick(sizes)]:
            yield {**edge, size: stream.pick((300, 700, 1100))}
        # A buffer that is padded to whole tiles hides a step past its end, except where a size fills it.
        yield from [{**edge, own[0]: _WHOLE_TILES}] if own else []


def _scalars(space: Space) -> set[str]:
    return {edge_param(each.name) for each in space.op.arguments if not each.is_tensor}


def _other_scalars(space: Space) -> list[dict[str, Any]]:
    """Return one step for each scalar."""
    scalars = _scalars(space)
    return [{name: values[1]} for name, values in space.choices.items() if name in scalars and len(values) > 1]


def _settings_at_full_length(space: Space, most_work: int) -> Iterator[_Steps]:
    """Yield the steps of the integer scalars again, with the usual length of the size that shrinks most to save work.

    A window or a tile has no effect on a sequence that has become shorter than it is.
    """
    if not (space.open_sizes and (plain := case_with(space, {}, most_work))):
        return
    size = max(space.open_sizes, key=lambda each: space.usual[each] / max(plain.params[each], 1))
    full = dict.fromkeys([size, *space.twins_of(size)], space.usual[size])
    case = case_with(space, full, most_work)
    if plain.params[size] < space.usual[size] and case and case.work <= most_work:
        integers = [edge_param(each.name) for each in space.op.arguments if each.scalar_type is int]
        by_scalar = [[{name: value, **full} for value in space.choices.get(name, ())[1:]] for name in integers]
        yield from filter(None, itertools.chain(*itertools.zip_longest(*by_scalar)))


def _modes(space: Space) -> list[dict[str, Any]]:
    """Return the steps of the scalars that have few values. Each may choose code of its own."""
    few = {name for name in _scalars(space) if len(space.choices.get(name, ())) <= 3}
    return [edge for edge in _edges(space) if edge.keys() <= few]


def _modes_with_each_size(space: Space) -> Iterator[_Steps]:
    """Yield each mode with each other mode, and with a remainder along each size. A mode's code must handle both."""
    modes = _modes(space)
    pairs = [one | other for one, other in itertools.combinations(modes, 2) if one.keys() != other.keys()]
    yield from pairs
    # A size of 1 has a short cut, which may forget a scalar.
    yield from ({**other, name: 1} for other, name in itertools.product(_other_scalars(space), space.open_sizes))
    yield from ({**mode, **size} for mode, size in itertools.product([*modes, *pairs], _remainders(space)))


def _round_factors(space: Space) -> Iterator[_Steps]:
    """Yield steps with a factor of 1 and floats in quarters. Some then lie halfway, where ways to round differ."""
    for name in sorted(_scalars(space)):
        if "1.0" in space.choices.get(name, ()):
            yield {name: "1.0", **with_family(space, "tied")}


def _flags_together(space: Space) -> Iterator[_Steps]:
    """Yield steps that set two flag tensors at once.

    A count of slots, or a test that all are done, reaches its end only when two flags agree throughout.
    """
    flags = [name for name, values in space.choices.items() if "all-but-one" in values]
    sizes = space.open_sizes
    for one, other in itertools.islice(itertools.permutations(flags, 2), _MOST_FLAG_PAIRS):
        own = [size for size in space.op.named[one.removesuffix(":")].size_names if size in sizes]
        slots = [size for size in sizes if size in own[:1] or space.sizes[size].max in own[:1]]
        for edges, length in itertools.product((("all", "none"), ("all-but-one", "none"), ("all", "all")), (70, 700)):
            yield {one: edges[0], other: edges[1], **dict.fromkeys(slots, length)}


def _padding_with_other_integers(space: Space) -> Iterator[_Steps]:
    """Yield steps that pad one tensor and put another at its highest.

    Padding that is taken for an index does harm only where the entry that it finds is in use.
    """
    edges = _edges(space)
    for padded, other in itertools.permutations(edges, 2):
        if "padded" in padded.values() and "highest" in other.values() and padded.keys() != other.keys():
            yield padded | other


def _is_of_floats(space: Space, param: str) -> bool:
    argument = space.op.named.get(param.removesuffix(":"))
    return argument is not None and not argument.optional and any(each.kind not in "biu" for each in argument.dtypes)


def _mixed(space: Space, stream: Stream) -> _Steps:
    steps: dict[str, Any] = {}
    sizes, edges = space.open_sizes, _edges(space)
    for _ in range(1 + stream.number(3) if sizes else 0):
        name = stream.pick(sizes)
        steps[name] = stream.pick(_MIXED_SIZES) if stream.number(2) else space.usual[name] * stream.pick((2, 3, 5, 8))
    for _ in range(stream.number(3) if edges else 0):
        steps |= stream.pick(edges)
    return steps
