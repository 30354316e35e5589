"""The giant case: a small one, repeated along one size until its largest tensor has over 2^31 elements."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from conformance.cases.binding import bind_sizes
from conformance.cases.space import Space
from conformance.spec.argument import Argument
from conformance.spec.call import Arguments, Tiling
from conformance.spec.case import ADDED, GIANT, Case
from conformance.spec.dtypes import as_dtype
from conformance.spec.expressions import ceil_div, evaluate, names_in
from conformance.spec.op import Op

# Whole tiles of rows lie past 2^31, because a kernel may work out only the start of each tile in 32 bits.
GIANT_ELEMENTS = 2**31 + 2**24
GIANT_CASE = Case(GIANT, tags=frozenset({GIANT, ADDED}), work=GIANT_ELEMENTS)

# No power of two is a multiple of 7, so an offset that wraps around never lands on the same values.
_ODD_FACTOR = 7
_FEWEST_ELEMENTS = 4096
# The longer ones serve where the contract bounds the number of rows.
_ROW_LENGTHS = (1024, 1 << 14, 1 << 17)
# Some devices can only address a part of a buffer that starts on such a boundary.
_ALIGNMENT = 128


def small_cases(space: Space) -> Iterator[tuple[str, Case]]:
    """Each size that the shapes allow to be repeated, with small cases to repeat along it. The plainest come first."""
    op = space.op
    plainest = space.plainest_choices()
    for param in op.dtype_params.values() if op.around is None else ():
        plainest[param] = min(space.choices[param], key=lambda name: as_dtype(name).itemsize)
    for size in (size for size in op.sizes if _axes_of(op, size)):
        widest = max((op.named[name] for name in _axes_of(op, size)), key=lambda tensor: len(tensor.shape or ()))
        others = [name for name in widest.size_names if name != size and name in op.sizes]
        usual = {name: (each.typical or ((op.around or {}).get(name, 2),))[0] for name, each in space.sizes.items()}
        for length in _ROW_LENGTHS if others else (1,):
            wanted = {**plainest, **usual, **dict.fromkeys(others[-1:], length), size: _ODD_FACTOR}
            if case := _with_period(space, size, wanted, widest):
                yield size, case


def tiling_for(space: Space, size: str, case: Case, arguments: Arguments) -> Tiling | None:
    """None where the contract, or the limits, allow no such length."""
    op, rows = space.op, case.params[size]
    shapes = _shapes(op, arguments)
    axes = {name: axis for name, axis in _axes_of(op, size).items() if name in shapes}
    if not (largest := max((math.prod(shapes[name]) for name in axes), default=0)):
        return None
    repeats = ceil_div(GIANT_ELEMENTS, largest)
    if repeats > _ALIGNMENT**2:
        repeats = ceil_div(repeats, _ALIGNMENT) * _ALIGNMENT
    params = {**case.params, size: rows * repeats}
    if not (space.admits(params) and all(each.allows(params[name], params) for name, each in op.sizes.items())):
        return None
    scalars = {
        each.name: evaluate(each.equals, params) for each in op.arguments if each.equals and size in each.size_names
    }
    return Tiling(size, rows, repeats, axes, scalars)


def tiled_bytes(op: Op, arguments: Arguments, tiling: Tiling) -> int:
    shapes = _shapes(op, arguments)
    dtypes = {
        name: arguments[name].dtype if name in arguments else op.output_dtype(op.named[name], arguments)
        for name in tiling.axes
    }
    return sum(math.prod(shapes[name]) * dtype.itemsize for name, dtype in dtypes.items()) * tiling.repeats


def other_rows(tiling: Tiling, values: Mapping[str, Any]) -> dict[str, Any]:
    """As many rows again, in another order, with some twice and some missing. Independent rows do not notice."""
    rows = np.arange(tiling.rows)[::-1] * 2 // 3
    taken = {name: np.take(values[name], rows, axis) for name, axis in tiling.axes.items() if name in values}
    return {**values, **taken}


def _with_period(space: Space, size: str, wanted: Mapping[str, Any], widest: Argument) -> Case | None:
    if (case := space.case(wanted)) is None or (shape := widest.shape_for(case.params)) is None:
        return None
    row = max(math.prod(shape) // max(case.params[size], 1), 1)
    multiple = space.sizes[size].multiple_of
    rows = _ODD_FACTOR * multiple * ceil_div(_FEWEST_ELEMENTS, _ODD_FACTOR * multiple * row)
    # `stretch` may stop the rows short of that, at any number.
    rows = min(rows, (space.sizes[size].nearest(rows, case.params) or 0) // _ODD_FACTOR * _ODD_FACTOR)
    case = space.case({**wanted, size: rows})
    return case if case and rows and case.params[size] == rows else None


def _axes_of(op: Op, size: str) -> dict[str, int]:
    """Empty unless every output has the size as one plain axis, and no tensor has it in another way."""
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
        elif uses or each.is_output or (each.is_tensor and each.shape is None):
            return {}
    return axes


def _shapes(op: Op, arguments: Arguments) -> dict[str, tuple[int, ...]]:
    sizes = bind_sizes(op, arguments)
    given = {each.name: arguments[each.name].shape for each in op.tensors if arguments[each.name] is not None}
    returns = [each for each in op.returns if not each.is_past_the_end(sizes)]
    return given | {each.name: shape for each in returns if (shape := each.shape_for(sizes)) is not None}
