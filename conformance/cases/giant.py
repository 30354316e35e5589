"""The giant cases: a small one, repeated along one size until its largest tensor has over 2^31 elements.

In one, the rows are independent, and all are computed. In the other, they are a pool such as a KV cache, and the call
uses only its far end.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.cases.binding import bind_sizes
from conformance.cases.space import Space
from conformance.spec.argument import Argument, Role
from conformance.spec.call import Arguments, Tiling
from conformance.spec.case import ADDED, GIANT, GIANT_POOL, Case
from conformance.spec.dtypes import as_dtype
from conformance.spec.expressions import ceil_div, evaluate, names_in
from conformance.spec.op import Op

# Whole tiles of rows lie past 2^31, because a kernel may work out only the start of each tile in 32 bits.
GIANT_ELEMENTS = 2**31 + 2**24

# No power of two is a multiple of 7, so an offset that wraps around never lands on the same values.
_ODD_FACTOR = 7
_FEWEST_ELEMENTS = 4096
# The longer ones serve where the contract bounds the number of rows.
_ROW_LENGTHS = (1024, 1 << 14, 1 << 17)
_POOL_ROW_LENGTHS, _FEWEST_BLOCKS = (128, 1 << 14), 100
# Some devices can only address a part of a buffer that starts on such a boundary.
_ALIGNMENT = 128


def giant_cases(op: Op) -> list[Case]:
    ids = [GIANT, *([GIANT_POOL] if any(_pool_axes(op, size) for size in op.sizes) else [])]
    return [Case(each, tags=frozenset({GIANT, ADDED}), work=GIANT_ELEMENTS, promised=op.around is None) for each in ids]


def small_cases(space: Space, is_pool: bool) -> Iterator[tuple[str, Case]]:
    """Each size that the shapes allow to be repeated, with small cases to repeat along it. The plainest come first."""
    op, axes_of = space.op, _pool_axes if is_pool else _axes_of
    plainest = space.plainest_choices()
    for param in op.dtype_params.values() if op.around is None else ():
        plainest[param] = min(space.choices[param], key=lambda name: as_dtype(name).itemsize)
    for size in (size for size in op.sizes if axes_of(op, size)):
        widest = max((op.named[name] for name in axes_of(op, size)), key=lambda tensor: len(tensor.shape or ()))
        others = [name for name in widest.size_names if name != size and name in op.sizes]
        usual = {name: (each.typical or ((op.around or {}).get(name, 2),))[0] for name, each in space.sizes.items()}
        for length in (_POOL_ROW_LENGTHS if is_pool else _ROW_LENGTHS) if others else (1,):
            wanted = {**plainest, **usual, **dict.fromkeys(others[-1:], length), size: _ODD_FACTOR}
            if case := _with_period(space, size, wanted, widest, _FEWEST_BLOCKS if is_pool else 1):
                yield size, case


def tilings_for(space: Space, size: str, case: Case, arguments: Arguments, is_pool: bool) -> Iterator[Tiling]:
    """Yield the ways to repeat a small case up to a giant one.

    There are none where the contract, or the limits, allow no such length. Only the reference knows which way is right.
    """
    op, rows = space.op, case.params[size]
    shapes = _shapes(op, arguments)
    axes = {name: axis for name, axis in (_pool_axes if is_pool else _axes_of)(op, size).items() if name in shapes}
    if not (largest := max((math.prod(shapes[name]) for name in axes), default=0)):
        return
    repeats = ceil_div(GIANT_ELEMENTS, largest) + is_pool
    if repeats > _ALIGNMENT**2:
        repeats = ceil_div(repeats, _ALIGNMENT) * _ALIGNMENT
    params = {**case.params, size: rows * repeats}
    if not (space.admits(params) and all(each.allows(params[name], params) for name, each in op.sizes.items())):
        return
    tiling = Tiling(size, rows, repeats, axes, _scalars_at(op, size, params))
    yield from _ways_to_index(op, tiling, arguments) if is_pool else [tiling]


def _scalars_at(op: Op, size: str, params: Mapping[str, Any]) -> dict[str, int]:
    return {
        each.name: evaluate(each.equals, params) for each in op.arguments if each.equals and size in each.size_names
    }


def _ways_to_index(op: Op, tiling: Tiling, arguments: Arguments) -> Iterator[Tiling]:
    """Yield a tiling for each guess at which tensors index the pool.

    An id names a block, or a slot in one. One tensor may hold the ids, or two, as with a source and a target.
    """
    pool, axis = next(iter(tiling.axes.items()))
    for count in dict.fromkeys([1, *arguments[pool].shape[axis + 1 : axis + 3]]):
        names = [
            each.name
            for each in _possible_ids(op, tiling.size)
            if (ids := arguments[each.name]) is not None and 0 <= ids.max(initial=-1) < count * tiling.rows
            if count * tiling.rows * tiling.repeats <= np.iinfo(ids.dtype).max
        ]
        for chosen in (*itertools.combinations(names, 1), *itertools.combinations(names, 2)):
            yield replace(tiling, ids_per_row=dict.fromkeys(chosen, count))


def in_a_double_pool(op: Op, tiling: Tiling, case: Case, arguments: Arguments) -> dict[str, Any]:
    """Return the call on a pool with other blocks in front."""
    scalars = _scalars_at(op, tiling.size, {**case.params, tiling.size: 2 * tiling.rows})
    return {
        **behind_other_blocks(tiling, arguments, arguments),
        **replace(tiling, repeats=2).moved_ids(arguments),
        **scalars,
    }


def behind_other_blocks(tiling: Tiling, values: Mapping[str, Any], arguments: Arguments) -> dict[str, Any]:
    pools = {
        name: np.concatenate([np.roll(arguments[name], 1, axis), values[name]], axis)
        for name, axis in tiling.axes.items()
        if name in values
    }
    return {**values, **pools}


def tiled_bytes(op: Op, arguments: Arguments, tiling: Tiling) -> int:
    shapes = _shapes(op, arguments)
    dtypes = {
        name: arguments[name].dtype if name in arguments else op.output_dtype(op.named[name], arguments)
        for name in tiling.axes
    }
    return sum(math.prod(shapes[name]) * dtype.itemsize for name, dtype in dtypes.items()) * tiling.repeats


def other_rows(tiling: Tiling, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values with as many rows in another order, some twice and some missing.

    Independent rows do not notice.
    """
    rows = np.arange(tiling.rows)[::-1] * 2 // 3
    taken = {name: np.take(values[name], rows, axis) for name, axis in tiling.axes.items() if name in values}
    return {**values, **taken}


def _with_period(space: Space, size: str, wanted: Mapping[str, Any], widest: Argument, fewest: int) -> Case | None:
    if (case := space.case(wanted)) is None or (shape := widest.shape_for(case.params)) is None:
        return None
    row = max(math.prod(shape) // max(case.params[size], 1), 1)
    multiple = space.sizes[size].multiple_of
    rows = _ODD_FACTOR * multiple * ceil_div(max(_FEWEST_ELEMENTS, fewest * row), _ODD_FACTOR * multiple * row)
    # `stretch` may stop the rows short of that, at any number.
    rows = min(rows, (space.sizes[size].nearest(rows, case.params) or 0) // _ODD_FACTOR * _ODD_FACTOR)
    case = space.case({**wanted, size: rows})
    return case if case and rows and case.params[size] == rows else None


def _axes_of(op: Op, size: str) -> dict[str, int]:
    """Return the size's axis in each tensor, or nothing unless every output has it as one plain axis."""
    axes = _plain_axes(op, size)
    return axes if all(each.name in axes for each in op.outputs) else {}


def _pool_axes(op: Op, size: str) -> dict[str, int]:
    """Return the size's axis in each pool.

    The result is empty unless the size counts the blocks of arguments that the op reads, and another argument may index
    them.
    """
    axes = _plain_axes(op, size)
    pools = [op.named[name] for name in axes]
    is_pool = all(x.role in (Role.IN, Role.IN_OUT) and axes[x.name] < min(len(x.shape or ()) - 1, 2) for x in pools)
    return axes if is_pool and _possible_ids(op, size) else {}


def _possible_ids(op: Op, size: str) -> list[Argument]:
    read = [each for each in op.tensors if each.role is Role.IN and size not in each.size_names]
    return [each for each in read if all(dtype.kind in "iu" and dtype.itemsize >= 4 for dtype in each.dtypes)]


def _plain_axes(op: Op, size: str) -> dict[str, int]:
    """By tensor, the place of the size. Empty if a tensor has it in another way than as one plain axis."""
    dependants = {size}
    for name, expression in op.derived.items():
        if not dependants.isdisjoint(names_in(expression)):
            dependants.add(name)
    axes = {}
    for each in op.named.values():
        uses = [name for name in each.size_names if name in dependants]
        if each.equals and set(uses) <= {size}:
            continue
        is_packed_along = each.packing is not None and each.shape is not None and each.shape[each.packing.axis] == size
        if uses == [size] and size in (each.shape or ()) and not is_packed_along:
            axes[each.name] = (each.shape or ()).index(size)
        elif uses or (each.is_tensor and each.shape is None):
            return {}
    return axes


def _shapes(op: Op, arguments: Arguments) -> dict[str, tuple[int, ...]]:
    sizes = bind_sizes(op, arguments)
    given = {each.name: arguments[each.name].shape for each in op.tensors if arguments[each.name] is not None}
    returns = [each for each in op.returns if not each.is_past_the_end(sizes)]
    return given | {each.name: shape for each in returns if (shape := each.shape_for(sizes)) is not None}
