"""Integers that the reference compares with others, as it does an end token with the new tokens.

The example seldom has a match, so changing one of them alone shows nothing.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conformance.cases.domains.integers import Ints
from conformance.infer.guess import Guess, is_integer
from conformance.session.runner.vetter import same_results
from conformance.spec.call import Arguments

# Tensors whose largest values are this far apart hold different things.
_FAR_BELOW = 8
_FEWEST_IDS = 32


@dataclass(frozen=True)
class Comparand:
    """A scalar or a tensor whose value matters once the tensors `others` come near it."""

    name: str
    others: Sequence[str]
    is_an_id: bool  # only equality matters


def find_comparands(guess: Guess, but: Collection[str]) -> list[Comparand]:
    """Return the integers that are compared with others. A scalar that is an id stops being a size."""
    tensors = [name for name in guess.open_tensors(is_integer) if name not in but and guess.tensors[name].size]
    scalars = [name for name, value in guess.example.items() if type(value) is int and _is_open(guess, name)]
    # A tensor that counts in the example has a range of its own already.
    idle = [name for name in tensors if not guess.has_effect({name: guess.tensors[name] + 1})]
    found = []
    for name in (*idle, *scalars):
        tried = (_compared_with(guess, name, others) for others in _sets_beside(guess, name, tensors))
        if (comparand := next(filter(None, tried), None)) is not None:
            found.append(comparand)
            if comparand.is_an_id and name in guess.scalars:
                guess.drop_size(guess.scalars[name])
    return found


def _is_open(guess: Guess, scalar: str) -> bool:
    """Return whether a scalar has no rule yet, and nothing follows from it."""
    size = guess.scalars.get(scalar)
    return scalar not in guess.domains and (size is None or (size in guess.free_sizes() and not guess.is_read(size)))


def _sets_beside(guess: Guess, name: str, tensors: Sequence[str]) -> Iterator[list[str]]:
    value = int(np.max(guess.example[name]))
    highest = {
        each: int(guess.tensors[each].max())
        for each in tensors
        if each != name and np.iinfo(guess.tensors[each].dtype).min <= value < np.iinfo(guess.tensors[each].dtype).max
    }
    yield from ([each] for each in highest)
    # A match may need several tensors at once: a stop sequence, the new tokens and the earlier ones.
    widest = max([value, *highest.values()])
    if len(as_wide := [each for each in highest if highest[each] * _FAR_BELOW > widest]) > 1:
        yield as_wide


def _compared_with(guess: Guess, name: str, others: Sequence[str]) -> Comparand | None:
    """Give the others one value, and try this argument just below it, at it and just above it."""
    value = int(np.max(guess.example[name]))
    # A negative value is a mark, and its neighbours may not be valid.
    middle = value if value < 0 else value + 1
    calls = [
        {**guess.given, **_filled(guess, others, middle), **_filled(guess, [name], middle + x)} for x in (-1, 0, 1)
    ]
    answers = [guess.run(calls[0])]
    answers += [] if answers[0].rejection else [guess.run(each) for each in calls[1:]]
    if any(each.rejection for each in answers):
        return None
    below, at, above = zip(calls, answers, strict=True)
    if same_results(*below, *at) and same_results(*at, *above):
        return None
    return Comparand(name, others, is_an_id=same_results(*below, *above))


def _filled(guess: Guess, names: Sequence[str], value: int) -> Arguments:
    tensors = guess.tensors
    return {x: np.full(tensors[x].shape, value).astype(tensors[x].dtype) if x in tensors else value for x in names}


def share_ranges(guess: Guess, comparands: Sequence[Comparand], data: Collection[str]) -> None:
    """Give each id one range with the tensors that it is compared with, so that cases can make them match.

    `data` names the tensors that are no indices or lengths.
    """
    for each in comparands:
        names = [each.name, *each.others]
        if not each.is_an_id or any(name in guess.tensors and name not in data for name in names):
            continue
        value = int(np.max(guess.example[each.name]))
        high = max(_FEWEST_IDS, *(int(np.max(call[name], initial=0)) for call in guess.calls for name in names))
        is_a_mark = value < 0 and each.name not in guess.tensors and each.name.isidentifier()
        for name in each.others if is_a_mark else names:
            valid = _widened(guess, name, high)
            valid = replace(valid, pad=each.name) if is_a_mark else valid
            if name == each.name:
                usual = None if name in guess.tensors else Ints(value, value)
                guess.state(name, valid, f"it is compared with {each.others[0]}", usual)
            else:
                guess.state(name, valid, f"it is compared with {each.name}", guess.usual.get(name, guess.domains[name]))
        _let_a_list_grow(guess, each, high)


def _widened(guess: Guess, name: str, high: int) -> Ints:
    given, own = np.asarray(guess.example[name]), guess.domains.get(name)
    if not (isinstance(own, Ints) and isinstance(own.low, int) and isinstance(own.high, int)):
        own = Ints(int(given.min()), int(given.max()))
    return replace(
        own, low=min(int(own.low or 0), 1), high=min(max(int(own.high or 0), high), np.iinfo(given.dtype).max)
    )


def _let_a_list_grow(guess: Guess, ids: Comparand, high: int) -> None:
    """Give a size to a list of one id, if the reference also looks for a later entry."""
    if guess.axes.get(ids.name) != ["1"]:
        return
    dtype, tokens = guess.tensors[ids.name].dtype, {**guess.given, **_filled(guess, ids.others, 1)}
    calls = [{**tokens, ids.name: np.array([high, high - 1, last]).astype(dtype)} for last in (1, 2)]
    one, other = map(guess.run, calls)
    is_alike = not (one.rejection or other.rejection) and one.shapes == guess.vetter.usual.shapes
    # The example's own width may broadcast against three entries, but not against two as well.
    takes_two = not guess.run({ids.name: np.array([1, 2]).astype(dtype)}).rejection
    if is_alike and takes_two and not same_results(calls[0], one, calls[1], other):
        guess.axes[ids.name] = [guess.new_size(f"{ids.name}_0", 1)]
