"""What an integer tensor is for. The reference shows it by what it refuses, and by where the values end up."""

from dataclasses import replace

import numpy as np

from conformance.declaration.example_integers import candidate_bounds, row_widths
from conformance.declaration.example_sizes import value_in
from conformance.model.call import Arguments, Outputs
from conformance.model.dtypes import same_bits
from conformance.model.expressions import names_in
from conformance.model.pattern import AtMost, Integers, Pattern
from conformance.runner.varying.referee import Referee

# By size in bytes. Each is past what a float32, or an int32, can hold, and two of them still add up.
_LARGE = {4: 1 << 26, 8: 1 << 40}
_FAR = 1 << 20
_MOST_BOUNDS = 8


def with_learned_integers(referee: Referee, pattern: Pattern) -> Pattern:
    usual = referee.run(pattern.examples[0]).outputs
    integers = {
        name: _within_its_rows(pattern, name, _learned(referee, pattern, name, usual)) for name in pattern.integers
    }
    # A sum was held against a bound that may have turned out not to be one.
    relations = [
        each
        for each in pattern.relations
        if not isinstance(each, AtMost) or not each.total or integers[each.first].bounds
    ]
    relations = [
        replace(each, total=integers[each.first].bounds[0]) if isinstance(each, AtMost) and each.total else each
        for each in relations
    ]
    relations = [each for each in relations if _holds_in_examples(pattern, each)]
    return replace(pattern, integers=integers, relations=relations)


def _holds_in_examples(pattern: Pattern, relation: object) -> bool:
    if not isinstance(relation, AtMost) or not relation.total:
        return True
    for example in pattern.examples:
        first, second = example[relation.first].reshape(-1), example[relation.second].reshape(-1)
        count = min(len(first), len(second))
        if (first[:count] + second[:count]).max(initial=0) > value_in(pattern, relation.total, example):
            return False
    return True


def _within_its_rows(pattern: Pattern, name: str, form: Integers) -> Integers:
    """A reference may slice past the end of a row and raise no error."""
    if form.large or form.low < 0:
        return form
    first_axes = {axes[0] for axes in pattern.axes.values() if axes}
    if form.bounds and set(names_in(form.bounds[0])) <= set(row_widths(pattern, name)) - first_axes:
        # Each slot has a row to itself, so two may well be at the same place in theirs.
        form = replace(form, is_distinct=False, apart_from=None)
    bounded_by = {size for bound in form.bounds for size in names_in(bound)}
    return replace(form, bounds=(*form.bounds, *(each for each in row_widths(pattern, name) if each not in bounded_by)))


def _learned(referee: Referee, pattern: Pattern, name: str, usual: Outputs) -> Integers:
    form, example = pattern.integers[name], pattern.examples[0]
    given = example[name]
    is_summed = any(name in names_in(each) for each in (*pattern.measured.values(), *pattern.equals.values()))
    is_summed |= any(each.lengths == name for each in pattern.formulas.values())
    is_a_length = any(each.filled_by and each.filled_by[0] == name for each in pattern.integers.values())
    if is_a_length or form.low < 0 or given.itemsize not in _LARGE:
        return form
    if given.size == 1 and _flips(referee, example, name):
        return Integers(form.low, form.high, is_threshold=True, large=_LARGE[given.itemsize])
    if not is_summed and not form.is_sorted:
        large = _LARGE[given.itemsize]
        answer = referee.run({**example, name: np.where(given > 0, given + large, given).astype(given.dtype)})
        if answer.veto is None and _carries(example, name, usual, answer.outputs, large):
            # The few tokens in a row differ by chance.
            is_chance = given.size**2 < form.high or not form.is_distinct
            if is_chance and given.ndim > 1:
                form = replace(form, is_distinct=False, has_distinct_rows=False)
            return replace(form, bounds=(), large=large, apart_from=None)
        if answer.veto is None:
            # A reference may clip to a size and raise no error. A product or a sum of sizes is met by chance.
            plain = [each for each in form.bounds if " * " not in each and names_in(each)[0] not in pattern.measured]
            return form if form.is_of_a_piece else replace(form, bounds=tuple(plain))
    return _with_true_bound(referee, pattern, name, form)


def _flips(referee: Referee, example: Arguments, name: str) -> bool:
    """Only outputs of one element depend on it."""
    low, high = (referee.run({**example, name: np.full_like(example[name], value)}) for value in (0, _FAR))
    if low.veto or high.veto:
        return False
    lows, highs = {**example, **low.outputs}, {**example, **high.outputs}
    names = [each for each in {*low.outputs, *high.outputs} - {name} if each in lows and each in highs]
    changed = [each for each in names if not same_bits(lows[each], highs[each])]
    return bool(changed) and all(lows[each].size == 1 and lows[each].dtype == bool for each in changed)


def _carries(example: Arguments, name: str, usual: Outputs, outputs: Outputs, large: int) -> bool:
    """Whether the large values reach an output about as large, and so were neither summed nor multiplied."""
    peaks = []
    for output, array in outputs.items():
        if array.dtype.kind in "iu" and array.size:
            is_written = np.ones(array.shape, bool)
            if output == name:
                # What the op leaves alone says nothing.
                is_written = usual.get(name, example[name]) != example[name]
            peaks.append(int(array[is_written].max(initial=0)))
    return large // 2 <= max(peaks, default=0) <= 4 * large


def _with_true_bound(referee: Referee, pattern: Pattern, name: str, form: Integers) -> Integers:
    """The bound is where the reference stops taking the values."""
    example = pattern.examples[0]
    given = example[name]

    def takes(value: int) -> bool:
        changed = np.where(given > 0, value, given) if form.high else np.full(given.shape, value)
        return referee.takes({**example, name: changed.astype(given.dtype)})

    candidates = candidate_bounds(pattern, name)
    values = {each: value_in(pattern, each, example) for each in candidates}
    for value in list(dict.fromkeys(values.values()))[:_MOST_BOUNDS]:
        if takes(value + 1):
            continue
        # Of several that are equal in the example, any may be the one.
        equal = [each for each in candidates if values[each] == value]
        leading = [" * ".join(sorted(map(str, axes[:2]))) for axes in pattern.axes.values() if len(axes) > 2]
        likely = [each for each in equal if " * " not in each]
        if not takes(value):
            likely = likely or [each for each in equal if " * ".join(sorted(each.split(" * "))) in leading]
        equal = likely or equal
        if takes(value):
            # It is a length, and lengths differ from each other only by chance.
            return replace(form, bounds=tuple(equal), is_distinct=False, apart_from=None)
        if form.high < value and takes(value - 1):
            return replace(
                form, bounds=tuple(f"{each} - 1" for each in equal), is_index=form.low == 0 or form.is_distinct
            )
        if referee.is_kernel and " * " in equal[0]:
            # A kernel with no checks breaks down only at the end of a whole tensor. That is no bound of the op.
            return replace(form, bounds=tuple(each for each in form.bounds if " * " not in each))
        # It is added to something before it is held against the bound.
        low, high = form.high, value - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if takes(middle) else (low, middle)
        return replace(form, bounds=tuple(f"{each} - {value - low}" for each in equal)) if takes(low) else form
    return form
