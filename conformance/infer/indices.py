"""The rules of an index tensor beyond its range: whether it may repeat, be unsorted or hold padding."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from conformance.cases.domains.integers import Apart, Ints
from conformance.infer.bounds import Bound, Column
from conformance.infer.guess import CHANCE, Guess, is_vector
from conformance.session.runner.ambiguity import is_order_free
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array


def index_domains(column: Column, bound: Bound, pad: int | None) -> tuple[Ints, Ints, str]:
    """Return the valid values, those that are like the example's, and the reason for the rules."""
    guess, reasons = column.guess, [bound.reason]
    count = int(np.min(guess.value_in(str(bound.high)))) + 1
    rows = [row[row != pad] for call in guess.calls for row in _rows(call[column.name])]
    wholes = [call[column.name][call[column.name] != pad] for call in guess.calls]
    # `arange` is a usual way to fill an example.
    is_a_count = len(wholes[0]) > 1 and len(set(np.diff(wholes[0]).tolist())) == 1
    distinct: bool | Literal["rows"] = _are_distinct(wholes) or ("rows" if _are_distinct(rows) else False)
    is_sorted = not is_a_count and column.lowest < column.highest and all((np.diff(row) >= 0).all() for row in rows)
    usual = valid = Ints(0, bound.high, distinct=distinct, sorted=is_sorted, pad=pad)
    if distinct:
        chance = math.prod(_chance_of_distinct(len(each), count) for each in (wholes if distinct is True else rows))
        if not _may_repeat(column, in_rows=distinct == "rows"):
            reasons.append("a repeat would make the result depend on the order")
        elif chance < CHANCE and not is_a_count:
            reasons.append("distinct far beyond chance")
        else:
            valid = replace(valid, distinct=False)
    elif column.array.ndim == 2 and not _may_repeat(column, in_rows=False) and _has_distinct_column(column):
        usual = valid = replace(valid, distinct=True)
        reasons.append("a repeat would make the result depend on the order")
    if is_sorted and math.prod(1 / math.factorial(min(len(row), 8)) for row in rows) >= CHANCE:
        valid = replace(valid, sorted=bool(guess.run({column.name: np.flip(column.array, -1).copy()}).rejection))
    if (padding := _padding(column, count, pad)) is not None:
        valid, usual = replace(valid, pad=padding), replace(usual, pad=None if pad is None else padding)
        reasons.append("the reference tests for padding" if pad is None else "padded as in the examples")
    if column.name in guess.hints.range_checked and column.takes(2 * count):
        valid = replace(valid, high=f"2 * ({bound.high}) + 2")
        reasons.append("the reference tests for values past the end")
    return valid, usual, "; ".join(reasons)


def _rows(array: Array) -> Array:
    return (
        array.reshape(1, -1)
        if is_vector(array) or not array.size or not array.ndim
        else array.reshape(-1, array.shape[-1])[:256]
    )


def _are_distinct(groups: Sequence[Array]) -> bool:
    return any(len(each) > 1 for each in groups) and all(len(np.unique(each)) == len(each) for each in groups)


def _has_distinct_column(column: Column) -> bool:
    """Return whether one of two columns has no repeats.

    The destinations in a list of pairs are such a column, and their sources may repeat.
    """
    return column.array.shape[1] == 2 and any(_are_distinct([each]) for each in column.array.T)


def _chance_of_distinct(drawn: int, count: int) -> float:
    return math.exp(sum(math.log(max(1 - taken / count, 1e-9)) for taken in range(min(drawn, 4096))))


def _may_repeat(column: Column, in_rows: bool) -> bool:
    """Return whether a repeated index is harmless: the order of the indices matters no more with it than without."""
    repeated = column.as_argument(np.where(column.is_real, column.most, column.values))
    axes = column.guess.axes[column.name]
    return _stays_order_free(column.guess, repeated, axes[-1:] if in_rows else axes)


def _stays_order_free(guess: Guess, changes: Arguments, sizes: Sequence[str]) -> bool:
    if guess.run(changes).rejection:
        return False
    by_size = [
        {name: axes.index(size) for name, axes in guess.axes.items() if size in axes}
        for size in sizes
        if size in guess.lengths
    ]
    free = [axes for axes in by_size if is_order_free(guess.vetter, guess.given, axes)]
    # Where the order matters anyway, nothing shows that a repeat is harmless.
    return bool(free) and all(is_order_free(guess.vetter, {**guess.given, **changes}, axes) for axes in free)


def _padding(column: Column, count: int, shown: int | None) -> int | str | None:
    guess = column.guess
    named = {
        value: name for name, value in guess.example.items() if type(value) is int and value < 0 and name.isidentifier()
    }
    if shown is not None:
        return named.get(shown, shown) if shown < -1 else shown
    tested = (each for each in guess.hints.compared.get(column.name, ()) if type(each) is int)
    for value in (*(each for each in (*named, *tested) if each < -1), *([-1] if guess.hints.tests_a_sign else [])):
        # Negative indices have only wrapped around, if they give what the last and the first one give.
        tried = (each for each in (value, -count) if column.array.dtype.kind == "i" and column.takes(value))
        if any(column.takes(each) and column.tells_apart(each, each % count) for each in tried):
            return named.get(value, value) if value < -1 else value
    return None


def keep_indices_apart(guess: Guess, names: Sequence[str]) -> None:
    """Give an index tensor the domain `Apart` where it must not share values with another.

    The sources and the destinations of a copy must not meet, unless they do so in one place.
    """
    for source, name in itertools.permutations(names, 2):
        ids, others = guess.domains[name], guess.tensors[source]
        is_alike = isinstance(ids, Ints) and ids.distinct is True and ids.high == guess.domains[source].high
        if not is_alike or not source.isidentifier() or name in guess.needs(source) or others.size < 2:
            continue
        if (np.intersect1d(others, guess.tensors[name]) >= 0).any() or isinstance(guess.domains[source], Apart):
            continue
        crossed = np.resize(np.roll(others, 1), guess.tensors[name].shape).astype(guess.tensors[name].dtype)
        if not _stays_order_free(guess, {name: crossed}, guess.axes[name]):
            assert isinstance(ids, Ints)
            guess.state(name, Apart(ids, source), f"meeting {source} would make the result depend on the order")
