"""The properties that the values of example calls show."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.declaration.example_sizes import is_integer_vector, size_in
from conformance.model.call import Arguments
from conformance.model.dtypes import FLOAT64, Array, float_format, is_float
from conformance.model.expressions import ceil_div, evaluate, names_in
from conformance.model.pattern import AtMost, Floats, Integers, Never, Norm, Owners, Pattern, RunningSum

# Fewer values than this may be sorted, or lie within 1, by chance.
_PLAINLY = 4
# A value that is this many times smaller than a size shows nothing about that size.
_FAR_BELOW = 8
# A shorter tensor is more likely a list of its own, such as the end tokens, than the first few slots.
_MANY_SLOTS = 16


def with_values(pattern: Pattern) -> Pattern:
    first = pattern.examples[0]
    tensors = [name for name in pattern.axes if name not in pattern.kept and name not in pattern.equals]
    floats = {name: floats_in(_arrays(pattern, name)) for name in tensors if is_float(first[name].dtype)}
    names = [name for name in tensors if first[name].dtype.kind in "iu" and first[name].size]
    formulas = {name: formula for name in names if (formula := _formula(pattern, name, names))}
    # Of two tensors that give each other, the first is kept as data.
    formulas = {name: formula for name, formula in formulas.items() if formula.lengths not in formulas}
    integers: dict[str, Integers] = {}
    for name in (name for name in names if name not in formulas):
        integers[name] = _with_neighbours(pattern, name, _integers(pattern, name), integers, names)
    summed = [name for each in (*pattern.measured.values(), *pattern.equals.values()) for name in names_in(each)]
    for name in integers.keys() & {*summed, *(each.lengths for each in formulas.values())}:
        # Lengths differ from each other only by chance.
        integers[name] = replace(integers[name], is_distinct=False, apart_from=None)
    for name, form in list(integers.items()):
        if form.filled_by and (lengths := form.filled_by[0]) in integers:
            bound = f"{pattern.axes[name][1] or first[name].shape[1]} * {form.filled_by[1]}"
            integers[lengths] = replace(integers[lengths], bounds=(bound,), is_distinct=False, apart_from=None)
    pattern = replace(pattern, floats=floats, integers=integers, formulas=formulas)
    return replace(pattern, relations=list(_relations(pattern)))


def floats_in(arrays: Sequence[Array]) -> Floats:
    with np.errstate(all="ignore"):
        wide = [array.astype(FLOAT64) for array in arrays]
    values = np.concatenate([array.reshape(-1) for array in wide])
    sample = values[:: 1 + values.size // 4096]
    distinct = len(np.unique(sample))
    is_few = distinct == 1 or (distinct <= 3 and sample.size >= 2 * _PLAINLY)
    are_powers_of_two = (np.abs(np.frexp(sample)[0]) == 0.5).all()
    if not values.size or is_few or are_powers_of_two or not np.isfinite(values).all() or (sample % 1 == 0).all():
        return Floats(is_special=True)
    low, high = values.min(), values.max()
    # Small values from a normal distribution lie within 1 too, but do not come near it.
    is_within_one = max(-low, high) <= 1 and (low >= 0 or (max(-low, high) > 0.9 and values.size >= 4 * _PLAINLY))
    rows = [array for array in wide if array.ndim and array.shape[-1] >= _PLAINLY]
    return Floats(
        low=1.0 if low >= 1 else 0.0 if low >= 0 else -1.0 if is_within_one else -np.inf,
        high=0.0 if high <= 0 else 1.0 if is_within_one else np.inf,
        is_never_zero=bool((values != 0).all()),
        is_sorted=len(rows) == len(wide) and all((np.diff(array) >= 0).all() for array in rows),
        norm=_norm(wide, 4 * 2.0 ** -float_format(arrays[0].dtype).mantissa_bits + 1e-5),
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


def value_in(pattern: Pattern, expression: str, example: Arguments) -> int:
    return evaluate(expression, {**example, **{size: size_in(pattern, size, example) for size in pattern.lengths}})


def _norm(arrays: Sequence[Array], tolerance: float) -> Norm | None:
    if not all(array.ndim and array.shape[-1] > 1 for array in arrays):
        return None
    with np.errstate(all="ignore"):
        for norm, term, room in ((Norm.SUM, np.abs, 1), (Norm.LENGTH, np.square, 2), (Norm.LOGARITHMS, np.exp, 8)):
            if all((np.abs(term(array).sum(axis=-1) - 1) <= room * tolerance).all() for array in arrays):
                return norm
    return None


def _integers(pattern: Pattern, name: str) -> Integers:
    arrays = _arrays(pattern, name)
    values = np.concatenate([array.reshape(-1) for array in arrays])
    negatives = np.unique(values[values < 0])
    sentinel = int(negatives[0]) if len(negatives) == 1 and arrays[0].itemsize > 1 else None
    real = values if sentinel is None or (values == sentinel).all() else values[values != sentinel]
    found = Integers(int(real.min()), int(real.max()), sentinel)
    if found.low < 0 or arrays[0].itemsize == 1:
        return found
    rows = [row[row >= 0] for array in arrays if array.ndim > 1 for row in array.reshape(-1, array.shape[-1])[:256]]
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


def _are_distinct(groups: Sequence[Array]) -> bool:
    return any(len(each) > 1 for each in groups) and all(len(np.unique(each)) == len(each) for each in groups)


def _are_pairs_kept_apart(arrays: Sequence[Array]) -> bool:
    """As sources and destinations are. Values that are all distinct keep whatever such columns show."""
    if not all(array.ndim == 2 and array.shape[1] == 2 and len(array) > 1 and array.min() >= 0 for array in arrays):
        return False
    return not any(np.intersect1d(*array.T).size for array in arrays) or _are_distinct([each[:, 1] for each in arrays])


def _longest_gap(pattern: Pattern, name: str) -> str | None:
    """The least scalar that no step of some offsets exceeds, where one is near."""
    if not is_integer_vector(pattern.examples[0][name]) or not _are_sorted(
        [each.reshape(-1) for each in _arrays(pattern, name)]
    ):
        return None
    gaps = [{**each, name: np.diff(each[name].reshape(-1))} for each in pattern.examples]
    longest, first = max(each[name].max() for each in gaps), pattern.examples[0]
    scalars = [each for each, value in first.items() if type(value) is int and value < _FAR_BELOW * longest]
    fitting = [each for each in scalars if all(example[name].max() <= example[each] for example in gaps)]
    return min(fitting, key=first.__getitem__, default=None)


def _are_sorted(groups: Sequence[Array]) -> bool:
    return any(len(each) >= _PLAINLY - 1 for each in groups) and all((each[1:] >= each[:-1]).all() for each in groups)


def _plain_bounds(pattern: Pattern, name: str, high: int) -> tuple[str, ...]:
    """Until the reference shows which is the true bound, every size that may be holds."""
    bounds: list[str] = []
    for each in candidate_bounds(pattern, name):
        values = [value_in(pattern, each, example) for example in pattern.examples]
        is_reached = any(example[name].max() == value for example, value in zip(pattern.examples, values, strict=True))
        is_likely = is_reached and not bounds if " * " in each else high * (2 if bounds else _FAR_BELOW) > min(values)
        if is_likely:
            bounds.append(each if is_reached else f"{each} - 1")
    return tuple(bounds)


def _with_neighbours(
    pattern: Pattern, name: str, own: Integers, earlier: dict[str, Integers], names: list[str]
) -> Integers:
    for other, theirs in earlier.items():
        is_alike = (own.is_distinct or theirs.is_distinct) and set(own.bounds) & set(theirs.bounds)
        shared = (np.intersect1d(each[name], each[other]) for each in pattern.examples)
        if is_alike and not any((values >= 0).any() for values in shared):
            own = replace(own, apart_from=other)
    if not own.is_padded or pattern.examples[0][name].ndim != 2:
        return own
    for other, block in itertools.product(names, ["1", *pattern.lengths]):
        if all(_fills(each[name], each[other], value_in(pattern, block, each)) for each in pattern.examples):
            return replace(own, filled_by=(other, block))
    return own


def _fills(table: Array, lengths: Array, block: int) -> bool:
    if lengths.size != len(table) or not is_integer_vector(lengths) or not block:
        return False
    return np.array_equal((table >= 0).sum(axis=1), ceil_div(lengths.reshape(-1), block))


def _formula(pattern: Pattern, name: str, names: Sequence[str]) -> RunningSum | Owners | None:
    first = pattern.examples[0]
    if not is_integer_vector(first[name]) or not any(each[name].any() for each in pattern.examples):
        return None
    scalars = [each for each, value in first.items() if type(value) is int]
    for other in (other for other in names if other != name and is_integer_vector(first[other])):
        sums = [
            RunningSum(other, at_zero, total)
            for total in (None, *pattern.lengths, *scalars)
            for at_zero in (True, False)
        ]
        formulas: list[RunningSum | Owners] = [*sums, Owners(other)]
        for formula in formulas:
            if all(_follows(pattern, each, name, formula) for each in pattern.examples):
                return formula
    return None


def _follows(pattern: Pattern, example: Arguments, name: str, formula: RunningSum | Owners) -> bool:
    values, lengths = example[name].reshape(-1), example[formula.lengths].reshape(-1).astype(np.int64)
    if isinstance(formula, Owners):
        return (
            lengths.min() >= 0
            and lengths.sum() == len(values)
            and np.array_equal(values, np.repeat(np.arange(len(lengths)), lengths))
        )
    sums = formula.of(lengths, value_in(pattern, formula.total or "0", example))
    count = min(len(lengths), len(values))
    return len(values) >= len(lengths) and values[:count].any() and np.array_equal(values[:count], sums[:count])


def _relations(pattern: Pattern) -> Iterator[AtMost | Never]:
    """Between the tensors that have one value for each slot. A shorter one is about the first slots."""
    first = pattern.examples[0]
    flags = [name for name in pattern.axes if first[name].dtype == bool and name not in pattern.kept]
    names = [
        name for name in (*pattern.integers, *flags) if first[name].ndim and 1 < first[name].size == len(first[name])
    ]
    for one, other in itertools.combinations(names, 2):
        sizes = {pattern.axes[one][0], pattern.axes[other][0]}
        is_short = min(len(first[one]), len(first[other])) < _MANY_SLOTS
        if len(sizes) > 1 and (is_short or not sizes.isdisjoint(pattern.measured)):
            continue
        pairs = [(each[one].reshape(-1), each[other].reshape(-1)) for each in pattern.examples]
        ones, others = (
            np.concatenate([pair[side][: min(map(len, pair))] for pair in pairs]).astype(np.int64) for side in (0, 1)
        )
        for one_is_zero, other_is_zero in itertools.product((False, True), repeat=2):
            left, right = (ones == 0) == one_is_zero, (others == 0) == other_is_zero
            if left.any() and right.any() and not (left & right).any():
                yield Never(one, one_is_zero, other, other_is_zero)
        if one in pattern.integers and other in pattern.integers:
            yield from _orders(pattern, {one: ones, other: others})


def _orders(pattern: Pattern, values: dict[str, Array]) -> Iterator[AtMost]:
    for (one, ones), (other, others) in itertools.permutations(values.items()):
        # Where one is far below the other in every row, the two may have nothing to do with each other.
        if (ones <= others).all() and ones.max() * _FAR_BELOW > others.min() and ones.any():
            yield AtMost(one, other, margin=int((ones < others).all()))
        if ones.max() >= others.max() and others.any() and pattern.integers[one].bounds:
            total = pattern.integers[one].bounds[0]
            if (ones + others).max() <= min(value_in(pattern, total, each) for each in pattern.examples):
                yield AtMost(one, other, total=total)


def _arrays(pattern: Pattern, name: str) -> list[Array]:
    return [example[name] for example in pattern.examples]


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


def row_widths(pattern: Pattern, name: str) -> list[str]:
    """The widths of a slot's own rows, where its value plainly stays within them. It may be a count of their items."""
    if not is_integer_vector(pattern.examples[0][name]):
        return []
    slots = pattern.axes[name][0]
    widths = {axes[1] for axes in pattern.axes.values() if len(axes) == 2 and axes[0] == slots}
    high = max(int(each[name].max()) for each in pattern.examples)
    fitting = (each for each in candidate_bounds(pattern, name) if each in widths)
    return [each for each in fitting if high * _FAR_BELOW > pattern.lengths[each]]
