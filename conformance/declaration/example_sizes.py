"""The sizes that example calls show: axes of equal length are one size, and so is an integer that equals one."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.model.call import Arguments
from conformance.model.dtypes import Array
from conformance.model.errors import UsageError, unknown_name
from conformance.model.leaves import covers
from conformance.model.pattern import Pattern

_AXIS = re.compile(r"(?P<tensor>.+)\.shape\[(?P<axis>-?\d+)\]")


def sized(examples: Sequence[Arguments], keep: Sequence[Any]) -> Pattern:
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
    derived: dict[str, str] = {}
    measured: dict[str, str] = {}
    vectors = [name for name in pattern.axes if is_integer_vector(first[name]) and name not in pattern.kept]
    for name in vectors:
        own = pattern.axes[name][0]
        shorter = (
            size
            for size in pattern.lengths
            if own and _holds(pattern, own, lambda each, s=size: size_in(pattern, s, each) + 1)
        )
        if own and (size := next(shorter, None)):
            derived[own] = f"{size} + 1"
    inner = {size for axes in pattern.axes.values() for size in axes[1:]}
    for name in vectors:
        for expression, total in _totals(name, pattern.examples):
            for size in pattern.lengths.keys() - inner - {*pattern.axes[name], *derived, *measured}:
                if _holds(pattern, size, total):
                    measured[size] = expression
            for other in _single_integers(pattern):
                if other not in equals and all(
                    1 < total(each) == np.asarray(each[other]).item() for each in pattern.examples
                ):
                    equals[other] = expression
    for other in (other for other in _single_integers(pattern) if other not in equals):
        for size in pattern.lengths:
            if (
                isinstance(first[other], np.ndarray)
                and size in measured
                and _holds(pattern, size, lambda each, o=other: each[o].item())
            ):
                equals[other] = size
    return replace(pattern, derived=derived, measured=measured, equals=equals)


def size_in(pattern: Pattern, size: str, example: Arguments) -> int:
    for name, axes in pattern.axes.items():
        if size in axes:
            return int(example[name].shape[axes.index(size)])
    return int(next(example[name] for name, equal in pattern.equals.items() if equal == size))


def is_integer_vector(value: Any) -> bool:
    """`[n, 1]` counts too."""
    return (
        isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim > 0 and 1 < value.size == len(value)
    )


def _totals(name: str, examples: Sequence[Arguments]) -> list[tuple[str, Any]]:
    def values(example: Arguments) -> Array:
        return np.asarray(example[name]).reshape(-1).astype(np.int64)

    if not name.isidentifier() or any((values(each) < 0).any() for each in examples):
        return []
    totals: list[tuple[str, Any]] = [(f"sum({name})", lambda example: int(values(example).sum()))]
    if all(values(each)[0] == 0 and (np.diff(values(each)) >= 0).all() for each in examples):
        totals.append((f"{name}[-1]", lambda example: int(values(example)[-1])))
    return totals[::-1]


def _single_integers(pattern: Pattern) -> list[str]:
    def is_one(value: Any) -> bool:
        return type(value) is int or (isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.size == 1)

    return [name for name, value in pattern.examples[0].items() if is_one(value) and name not in pattern.kept]


def _holds(pattern: Pattern, size: str, expected: Any) -> bool:
    return all(size_in(pattern, size, example) == expected(example) for example in pattern.examples)


def _divides_an_axis(values: tuple[int, ...], axes: Sequence[tuple[int, ...]]) -> bool:
    return min(values) > 1 and any(
        all(length % value == 0 for length, value in zip(lengths, values, strict=True)) for lengths in axes
    )


def _kept(example: Arguments, keep: Sequence[Any]) -> tuple[list[str], list[tuple[str, int]]]:
    arguments, axes = [], []
    for entry in keep:
        match = _AXIS.fullmatch(entry) if isinstance(entry, str) else None
        name, axis = (match["tensor"], int(match["axis"])) if match else (entry, None)
        if isinstance(entry, tuple) and len(entry) == 2:
            name, axis = entry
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
