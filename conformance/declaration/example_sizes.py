"""The sizes that example calls show: axes of equal length are one size, and so is an integer that equals one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.model.call import Arguments
from conformance.model.errors import UsageError, unknown_name
from conformance.model.expressions import evaluate
from conformance.model.leaves import covers
from conformance.model.pattern import Pattern

_AXIS = re.compile(r"(?P<tensor>.+)\.shape\[(?P<axis>-?\d+)\]")


def sized(examples: Sequence[Arguments], keep: Sequence[str]) -> Pattern:
    """An axis of length 1 is no size. Nor is one that `keep` names, or that is equal to one it names."""
    tensors = [name for name, value in examples[0].items() if isinstance(value, np.ndarray)]
    kept, kept_axes = _kept(examples[0], keep)
    kept_axes += [(name, axis) for name in kept if name in tensors for axis in range(examples[0][name].ndim)]
    numbers = {name: tuple(each[name] for each in examples) for name in examples[0] if type(examples[0][name]) is int}

    def lengths_of(name: str, axis: int) -> tuple[int, ...]:
        return tuple(example[name].shape[axis] for example in examples)

    fixed = {lengths_of(name, axis) for name, axis in kept_axes} | {numbers[name] for name in numbers.keys() & kept}
    names: dict[tuple[int, ...], str] = {}
    for name in tensors:
        for axis in range(examples[0][name].ndim):
            lengths = lengths_of(name, axis)
            if max(lengths) > 1 and lengths[0] and lengths not in fixed:
                names.setdefault(lengths, re.sub(r"\W+", "_", f"{name} {axis}"))
    # A scalar may count what no axis shows by itself, such as the heads in a hidden size.
    for name, values in numbers.items():
        if values not in fixed and values not in names and _divides_an_axis(values, list(names)):
            names[values] = f"{name}_"
    axes = {
        name: tuple(names.get(lengths_of(name, axis)) for axis in range(examples[0][name].ndim)) for name in tensors
    }
    return Pattern(
        examples=examples,
        axes=axes,
        lengths={size: lengths[0] for lengths, size in names.items()},
        equals={name: names[values] for name, values in numbers.items() if values in names},
        kept=frozenset(kept),
    )


def with_sizes_from_data(pattern: Pattern) -> Pattern:
    """Find the offsets that are one longer than a size, and the sizes and numbers that are a sum of lengths."""
    first, equals = pattern.examples[0], dict(pattern.equals)
    vectors = [name for name in pattern.axes if is_integer_vector(first[name]) and name not in pattern.kept]
    lengths = {size: [size_in(pattern, size, each) for each in pattern.examples] for size in pattern.lengths}
    numbers = _single_integers(pattern)

    derived: dict[str, str] = {}
    for own in filter(None, (pattern.axes[name][0] for name in vectors)):
        one_less = [length - 1 for length in lengths[own]]
        if shorter := next((size for size in lengths if lengths[size] == one_less), None):
            derived[own] = f"{shorter} + 1"

    measured: dict[str, str] = {}
    inner = {size for axes in pattern.axes.values() for size in axes[1:]}
    for name in vectors:
        for expression, totals in _totals(name, pattern).items():
            taken = {*inner, *pattern.axes[name], *derived, *measured}
            measured |= {size: expression for size in lengths if size not in taken and lengths[size] == totals}
            for other, values in numbers.items():
                if other not in equals and values == totals and min(totals) > 1:
                    equals[other] = expression

    for other, values in numbers.items():
        if other not in equals and isinstance(first[other], np.ndarray):
            for size in lengths:
                if size in measured and lengths[size] == values:
                    equals[other] = size
    return replace(pattern, derived=derived, measured=measured, equals=equals)


def size_in(pattern: Pattern, size: str, example: Arguments) -> int:
    for name, axes in pattern.axes.items():
        if size in axes:
            return int(example[name].shape[axes.index(size)])
    return int(next(example[name] for name, equal in pattern.equals.items() if equal == size))


def value_in(pattern: Pattern, expression: str, example: Arguments) -> int:
    return evaluate(expression, {**example, **{size: size_in(pattern, size, example) for size in pattern.lengths}})


def is_integer_vector(value: Any) -> bool:
    """`[n, 1]` counts too."""
    return (
        isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim > 0 and 1 < value.size == len(value)
    )


def _totals(name: str, pattern: Pattern) -> dict[str, list[int]]:
    """The expressions that may give the total length of a vector, each with its value in every example."""
    vectors = [array.reshape(-1).astype(np.int64) for array in pattern.arrays_of(name)]
    if not name.isidentifier() or any((each < 0).any() for each in vectors):
        return {}
    totals = {}
    are_offsets = all(each.size and each[0] == 0 and (np.diff(each) >= 0).all() for each in vectors)
    if are_offsets:
        totals[f"{name}[-1]"] = [int(each[-1]) for each in vectors]
    totals[f"sum({name})"] = [int(each.sum()) for each in vectors]
    return totals


def _single_integers(pattern: Pattern) -> dict[str, list[int]]:
    """The scalars and tensors that hold one integer, each with its value in every example."""

    def is_one(value: Any) -> bool:
        return type(value) is int or (isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.size == 1)

    given = {
        name: [each[name] for each in pattern.examples] for name in pattern.examples[0] if name not in pattern.kept
    }
    return {
        name: [np.asarray(value).item() for value in values]
        for name, values in given.items()
        if all(map(is_one, values))
    }


def _divides_an_axis(values: tuple[int, ...], axes: Sequence[tuple[int, ...]]) -> bool:
    return min(values) > 1 and any(
        all(length % value == 0 for length, value in zip(lengths, values, strict=True)) for lengths in axes
    )


def _kept(example: Arguments, keep: Sequence[str]) -> tuple[list[str], list[tuple[str, int]]]:
    arguments, axes = [], []
    for entry in keep:
        match = _AXIS.fullmatch(entry) if isinstance(entry, str) else None
        name, axis = (match["tensor"], int(match["axis"])) if match else (entry, None)
        if not (covered := [each for each in example if isinstance(name, str) and covers(name, each)]):
            raise UsageError(f"keep: {unknown_name('argument', str(name), example)} (an axis is written x.shape[0])")
        if axis is None:
            arguments += covered
            continue
        tensors = [each for each in covered if isinstance(example[each], np.ndarray)]
        if not tensors or not all(-example[each].ndim <= axis < example[each].ndim for each in tensors):
            raise UsageError(f"keep: {name} has no axis {axis}")
        axes += [(each, axis) for each in tensors]
    return arguments, axes
