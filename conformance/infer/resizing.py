"""Giving some axes and scalars of the example another length, and asking what the reference makes of that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformance.infer.guess import Guess, is_integer
from conformance.judge.comparison.stated import are_close
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array, is_float


class SizeUse(NamedTuple):
    name: str
    axis: int | None = None  # None for a scalar


def effect_of(guess: Guess, places: Sequence[SizeUse], length: int | None = None) -> bool | None:
    """Return whether this length, or else doubling, changes a result. None if the reference rejects it."""
    if (key := (frozenset(places), length)) not in guess.effects:
        guess.effects[key] = _effect_of(guess, grown_to(guess, places, length))
    return guess.effects[key]


def _effect_of(guess: Guess, changes: Arguments) -> bool | None:
    answer, usual = guess.run(changes), guess.vetter.usual.outputs
    if answer.rejection:
        return None
    for name in {*answer.outputs, *usual} - answer.aliases.keys():
        before = usual.get(name, guess.tensors.get(name))
        after = answer.outputs.get(name, changes.get(name, guess.tensors.get(name)))
        if before is None or after is None or before.ndim != after.ndim or np.less(after.shape, before.shape).any():
            return True
        # If the new part was ignored, it is as it was given, or zero.
        is_given = name in guess.tensors and name not in answer.resized
        ignored = np.array(changes.get(name, before) if is_given else np.zeros_like(after))
        ignored[tuple(map(slice, before.shape))] = before
        if not are_close(after, ignored):
            return True
    return False


def places_of(guess: Guess, size: str) -> list[SizeUse]:
    places = [
        SizeUse(name, axis) for name, axes in guess.axes.items() for axis, each in enumerate(axes) if each == size
    ]
    return places + [SizeUse(name) for name, each in guess.scalars.items() if each == size]


def length_of(guess: Guess, place: SizeUse) -> int:
    return int(guess.example[place.name] if place.axis is None else guess.tensors[place.name].shape[place.axis])


def grown_to(guess: Guess, places: Sequence[SizeUse], wanted: int | None = None) -> Arguments:
    """Return the arguments that change when the places get this length, or else twice their own."""
    changes: dict[str, Array | int] = {}
    for place in places:
        (name, axis), length = place, 2 * length_of(guess, place) if wanted is None else wanted
        if axis is None:
            changes[name] = length
            continue
        array = np.asarray(changes.get(name, guess.tensors[name]))
        rises = is_integer(array.dtype) and array.ndim == 1 and (np.diff(array) >= 0).all()
        grown = array.take(np.arange(length), axis, mode="clip" if rises else "wrap")
        if is_float(array.dtype):
            # New values show an effect that a repeat would hide, as in a mean or a maximum.
            # In float8, larger ones would overflow.
            np.moveaxis(grown, axis, 0)[array.shape[axis] :] *= array.dtype.type(1.25 if array.itemsize > 1 else 0.75)
        changes[name] = grown
    return changes
