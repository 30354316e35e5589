"""Keeping the relations that the examples show between the values of one slot."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from conformance.model.dtypes import Array
from conformance.model.errors import Rejected
from conformance.model.pattern import AtMost, Never


def with_relations_kept(
    relations: Sequence[AtMost | Never],
    varied: Mapping[str, Array],
    plain: Mapping[str, Array],
    evaluate: Callable[[str], int],
) -> dict[str, Array]:
    """A slot that breaks one goes back to its `plain` values, which are those of one row of an example.

    Where those do not fit the case's sizes either, it becomes a copy of another slot.
    """
    rows = {name: array.reshape(-1).astype(np.int64) for name, array in varied.items()}
    _lower(relations, rows, evaluate)
    broken = np.concatenate([_breaking(each, rows, evaluate) for each in relations])
    for name, values in rows.items():
        slots = broken[broken < len(values)]
        values[slots] = plain[name].reshape(-1)[slots]
    _lower(relations, rows, evaluate)
    broken = np.concatenate([_breaking(each, rows, evaluate) for each in relations])
    if len(broken):
        _copy_a_sound_slot(rows, broken)
    return {name: rows[name].astype(array.dtype).reshape(array.shape) for name, array in varied.items()}


def _copy_a_sound_slot(rows: Mapping[str, Array], broken: Array) -> None:
    sound = np.setdiff1d(np.arange(min(map(len, rows.values()))), broken)
    if not len(sound):
        raise Rejected("two tensors cannot keep their relation")
    for values in rows.values():
        slots = broken[broken < len(values)]
        values[slots] = values[sound[slots % len(sound)]]


def _lower(relations: Sequence[AtMost | Never], rows: Mapping[str, Array], evaluate: Callable[[str], int]) -> None:
    """No value that is above zero is brought down to it."""
    for relation in relations:
        if isinstance(relation, AtMost):
            first, second = _pair(relation, rows)
            np.minimum(first, np.maximum(_ceiling(relation, second, evaluate), np.minimum(first, 1)), out=first)


def _breaking(relation: AtMost | Never, rows: Mapping[str, Array], evaluate: Callable[[str], int]) -> Array:
    first, second = _pair(relation, rows)
    if isinstance(relation, AtMost):
        return np.flatnonzero(first > _ceiling(relation, second, evaluate))
    return np.flatnonzero(((first == 0) == relation.first_is_zero) & ((second == 0) == relation.second_is_zero))


def _ceiling(relation: AtMost, second: Array, evaluate: Callable[[str], int]) -> Array:
    return evaluate(relation.total) - second if relation.total else second - relation.margin


def _pair(relation: AtMost | Never, rows: Mapping[str, Array]) -> tuple[Array, Array]:
    count = min(len(rows[relation.first]), len(rows[relation.second]))
    return rows[relation.first][:count], rows[relation.second][:count]
