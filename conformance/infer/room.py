"""Axes that may be longer than the other sizes need. An example that fills them exactly does so by chance."""

import itertools

from conformance.cases.domains.floats import Floats
from conformance.cases.domains.listed import OneOf, RowsOf
from conformance.infer.guess import Guess
from conformance.infer.resizing import SizeUse, effect_of, grown_to, places_of
from conformance.session.runner.vetter import same_results
from conformance.spec.dtypes import is_float
from conformance.spec.expressions import names_in
from conformance.spec.sizes import Size

# A reference that cuts an axis into parts may take one of these by chance.
_EXTRAS = (3, 8)


def find_spare_columns(guess: Guess) -> None:
    """Let a row be wider than its formula if the reference uses the rest, as a partial RoPE copies it."""
    for size, formula in list(guess.sizes.items()):
        places = places_of(guess, size)
        is_a_width = bool(places) and all(_is_a_row_of_floats(guess, each) for each in places)
        if not (is_a_width and isinstance(formula, str) and guess.lengths.keys() >= set(names_in(formula))):
            continue
        if all(effect_of(guess, places, guess.lengths[size] + extra) for extra in _EXTRAS):
            spare = guess.new_size(f"spare_{size}", 0)
            guess.sizes[size], guess.sizes[spare] = f"{formula} + {spare}", Size(0)
            guess.reasons[spare] = "the reference uses any further columns"


def _is_a_row_of_floats(guess: Guess, place: SizeUse) -> bool:
    array = guess.tensors.get(place.name)
    return array is not None and is_float(array.dtype) and place.axis == array.ndim - 1


def find_room_for_offsets(guess: Guess, kept: set[str]) -> None:
    """Turn an integer that can only be 0 into a size, if it is an offset into an axis. That axis then grows with it."""
    for name, value in guess.example.items():
        is_stuck = type(value) is int and name not in kept and repr(guess.domains.get(name)) == repr(OneOf(0))
        if not (is_stuck and name.isidentifier()):
            continue
        if places := next((each for each in _twin_axes(guess, kept) if _is_offset_into(guess, name, each)), None):
            del guess.domains[name]
            guess.scalars[name] = offset = guess.new_size(name, 0)
            guess.sizes[offset] = Size(0)
            tensor, axis = places[0].name, places[0].axis or 0
            size = guess.new_size(f"{tensor}_{axis}", guess.tensors[tensor].shape[axis])
            guess.sizes[size], guess.reasons[size] = f"{guess.axes[tensor][axis]} + {offset}", f"room for {name}"
            for each in places:
                guess.axes[each.name][axis] = size
                if each.name in guess.outs:
                    _as_partly_written(guess, each.name)


def _as_partly_written(guess: Guess, name: str) -> None:
    """Make an output an input too, since the op leaves what lies before the offset as it is."""
    guess.outs.discard(name)
    guess.written.add(name)
    guess.state(name, Floats() if is_float(guess.tensors[name].dtype) else RowsOf(guess.tensors[name]))


def _twin_axes(guess: Guess, kept: set[str]) -> list[list[SizeUse]]:
    """Return each axis alone, and then with those of the tensors of its shape, as `cos` has `sin`."""
    names = [name for name in guess.tensors if name not in kept]
    twins = [[other for other in names if guess.axes[other] == guess.axes[name]] for name in names]
    pairs = (pair for each in twins for pair in itertools.combinations(each, 2))
    groups = dict.fromkeys(map(tuple, (*([name] for name in names), *pairs, *twins)))
    return [[SizeUse(name, axis) for name in each] for each in groups for axis in range(len(guess.axes[each[0]]))]


def _is_offset_into(guess: Guess, name: str, places: list[SizeUse]) -> bool:
    length = guess.tensors[places[0].name].shape[places[0].axis or 0]
    for extra in _EXTRAS if length else ():
        longer = {**guess.given, **grown_to(guess, places, length + extra)}
        moved = guess.run({**longer, name: extra})
        if moved.rejection or same_results(longer, guess.run(longer), longer, moved):
            return False
    return bool(length)
