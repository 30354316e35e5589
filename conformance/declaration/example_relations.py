"""What the example calls show about how integer and flag tensors depend on each other."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conformance.declaration.example_integers import FAR_BELOW
from conformance.declaration.example_sizes import is_integer_vector, value_in
from conformance.model.call import Arguments
from conformance.model.dtypes import Array
from conformance.model.expressions import ceil_div
from conformance.model.pattern import AtMost, Integers, Never, Owners, Pattern, RunningSum

# A shorter tensor is more likely a list of its own, such as the end tokens, than the first few slots.
_MANY_SLOTS = 16


def with_neighbours(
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


def formula_for(pattern: Pattern, name: str, names: Sequence[str]) -> RunningSum | Owners | None:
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
            lengths.min(initial=0) >= 0
            and lengths.sum() == len(values)
            and np.array_equal(values, np.repeat(np.arange(len(lengths)), lengths))
        )
    sums = formula.of(lengths, value_in(pattern, formula.total or "0", example))
    count = min(len(lengths), len(values))
    return len(values) >= len(lengths) and values[:count].any() and np.array_equal(values[:count], sums[:count])


def relations_in(pattern: Pattern) -> Iterator[AtMost | Never]:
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
        ones, others = _shared_slots(pattern, one, other)
        for one_is_zero, other_is_zero in itertools.product((False, True), repeat=2):
            left, right = (ones == 0) == one_is_zero, (others == 0) == other_is_zero
            if left.any() and right.any() and not (left & right).any():
                yield Never(one, one_is_zero, other, other_is_zero)
        if one in pattern.integers and other in pattern.integers:
            yield from _orders(pattern, {one: ones, other: others})


def _shared_slots(pattern: Pattern, one: str, other: str) -> tuple[Array, Array]:
    """The values of two tensors over all examples, in the slots that both have."""
    ones, others = [], []
    for example in pattern.examples:
        count = min(example[one].size, example[other].size)
        ones.append(example[one].reshape(-1)[:count])
        others.append(example[other].reshape(-1)[:count])
    return np.concatenate(ones).astype(np.int64), np.concatenate(others).astype(np.int64)


def _orders(pattern: Pattern, values: dict[str, Array]) -> Iterator[AtMost]:
    for (one, ones), (other, others) in itertools.permutations(values.items()):
        # Where one is far below the other in every row, the two may have nothing to do with each other.
        if (ones <= others).all() and ones.max() * FAR_BELOW > others.min() and ones.any():
            yield AtMost(one, other, margin=int((ones < others).all()))
        if ones.max() >= others.max() and others.any() and pattern.integers[one].bounds:
            total = pattern.integers[one].bounds[0]
            if (ones + others).max() <= min(value_in(pattern, total, each) for each in pattern.examples):
                yield AtMost(one, other, total=total)
