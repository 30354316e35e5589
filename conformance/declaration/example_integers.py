"""What the example calls show about one integer tensor: its bounds, its order, and whether values repeat."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.declaration.example_sizes import is_integer_vector, value_in
from conformance.model.dtypes import Array
from conformance.model.expressions import names_in
from conformance.model.pattern import Integers, Pattern

#: A value that is this many times smaller than a size shows nothing about that size.
FAR_BELOW = 8
# Fewer values than this may be sorted by chance.
_FEWEST_SORTED = 3


def integers_in(pattern: Pattern, name: str) -> Integers:
    arrays = pattern.arrays_of(name)
    values = np.concatenate([array.reshape(-1) for array in arrays])
    negatives = np.unique(values[values < 0])
    sentinel = int(negatives[0]) if len(negatives) == 1 and arrays[0].itemsize > 1 else None
    real = values if sentinel is None or (values == sentinel).all() else values[values != sentinel]
    found = Integers(int(real.min()), int(real.max()), sentinel)
    if found.low < 0 or arrays[0].itemsize == 1:
        return found
    tables = [array for array in arrays if array.ndim > 1 and array.size]
    rows = [row[row >= 0] for array in tables for row in array.reshape(-1, array.shape[-1])[:256]]
    wholes = [array[array >= 0] for array in arrays]
    vectors = wholes if is_integer_vector(arrays[0]) else rows
    return replace(
        found,
        is_padded=sentinel is not None and all((np.diff((each < 0).astype(int)) >= 0).all() for each in arrays),
        bounds=_plain_bounds(pattern, name, found.high),
        longest_gap=_longest_gap(pattern, name),
        is_distinct=_are_distinct(wholes) or _are_pairs_kept_apart(arrays),
        has_distinct_rows=_are_distinct(rows),
        is_sorted=found.low < found.high and _are_sorted(vectors),
    )


def candidate_bounds(pattern: Pattern, name: str) -> list[str]:
    """The sizes, integer scalars and products of two sizes that no value of a tensor exceeds, from the least up."""
    # A size that is a sum of this tensor's own values cannot bound them.
    axes = [size for size in pattern.lengths if name not in names_in(pattern.measured.get(size, "0"))]
    scalars = [each for each, value in pattern.examples[0].items() if type(value) is int and each not in pattern.equals]
    products = [f"{one} * {other}" for one, other in itertools.combinations_with_replacement(axes, 2)]
    fitting = [
        each
        for each in (*axes, *scalars, *products)
        if all(example[name].max(initial=0) <= value_in(pattern, each, example) for example in pattern.examples)
    ]
    return sorted(fitting, key=lambda each: value_in(pattern, each, pattern.examples[0]))


def row_widths(pattern: Pattern, name: str) -> list[str]:
    """The widths of a slot's own rows, where its value plainly stays within them. It may be a count of their items."""
    if not is_integer_vector(pattern.examples[0][name]):
        return []
    slots = pattern.axes[name][0]
    widths = {axes[1] for axes in pattern.axes.values() if len(axes) == 2 and axes[0] == slots}
    high = max(int(each[name].max(initial=0)) for each in pattern.examples)
    fitting = (each for each in candidate_bounds(pattern, name) if each in widths)
    return [each for each in fitting if high * FAR_BELOW > pattern.lengths[each]]


def with_least_lengths(pattern: Pattern) -> Pattern:
    """Where each slot brings several tokens, and no length is below their number, the lengths count them."""
    integers = dict(pattern.integers)
    for name, form in pattern.integers.items():
        if form.bounds and not form.is_index and is_integer_vector(pattern.examples[0][name]):
            counts = _tokens_per_slot(pattern, pattern.axes[name][0])
            least = next((each for each in counts if 1 < pattern.lengths[each] <= form.low), None)
            integers[name] = replace(form, least=least)
    return replace(pattern, integers=integers)


def _tokens_per_slot(pattern: Pattern, slots: str | None) -> Iterator[str]:
    """As in `[slots * tokens, ...]`, or `[slots, tokens, heads, width]`."""
    indexed = [size for form in pattern.integers.values() if form.is_index for size in names_in(form.bounds[0])]
    for axes in (pattern.axes[name] for name in pattern.floats if pattern.axes[name]):
        if axes[0] in indexed:
            continue
        factors = pattern.derived.get(axes[0] or "", "").split(" * ")
        if slots in factors:
            yield from (each for each in factors if each != slots and each in pattern.sizes)
        elif axes[0] == slots and len(axes) >= 4 and axes[1] and axes[1] in pattern.sizes:
            yield axes[1]


def _plain_bounds(pattern: Pattern, name: str, high: int) -> tuple[str, ...]:
    """We keep every likely bound, until the reference shows which is the true one."""
    bounds: list[str] = []
    for each in candidate_bounds(pattern, name):
        values = [value_in(pattern, each, example) for example in pattern.examples]
        is_reached = any(
            array.size and array.max() == value for array, value in zip(pattern.arrays_of(name), values, strict=True)
        )
        is_near = high * (2 if bounds else FAR_BELOW) > min(values)
        # A product is likely only as the first bound, and only where some value reaches it.
        is_likely = (is_reached and not bounds) if " * " in each else is_near
        if is_likely:
            bounds.append(each if is_reached else f"{each} - 1")
    return tuple(bounds)


def _longest_gap(pattern: Pattern, name: str) -> str | None:
    """For sorted offsets: the least integer scalar that no step exceeds, unless it is far above the steps."""
    vectors = [each.reshape(-1) for each in pattern.arrays_of(name)]
    if not is_integer_vector(pattern.examples[0][name]) or not _are_sorted(vectors):
        return None
    gaps = [{**each, name: np.diff(each[name].reshape(-1))} for each in pattern.examples]
    longest, first = max(each[name].max(initial=0) for each in gaps), pattern.examples[0]
    scalars = [each for each, value in first.items() if type(value) is int and value < FAR_BELOW * longest]
    fitting = [each for each in scalars if all(example[name].max(initial=0) <= example[each] for example in gaps)]
    return min(fitting, key=first.__getitem__, default=None)


def _are_distinct(groups: Sequence[Array]) -> bool:
    return any(len(each) > 1 for each in groups) and all(len(np.unique(each)) == len(each) for each in groups)


def _are_pairs_kept_apart(arrays: Sequence[Array]) -> bool:
    """Two columns, such as sources and destinations. New values that are all distinct keep them apart too."""
    if not all(array.ndim == 2 and array.shape[1] == 2 and len(array) > 1 and array.min() >= 0 for array in arrays):
        return False
    return not any(np.intersect1d(*array.T).size for array in arrays) or _are_distinct([each[:, 1] for each in arrays])


def _are_sorted(groups: Sequence[Array]) -> bool:
    return any(len(each) >= _FEWEST_SORTED for each in groups) and all((each[1:] >= each[:-1]).all() for each in groups)
