"""How the work of a case grows with the sizes, where the number of elements does not show it."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from conformance.infer.guess import Guess
from conformance.infer.resizing import places_of
from conformance.judge.oracles.vetting import Query
from conformance.session.planning.subject import NUMPY
from conformance.session.runner.vetter import Vetter
from conformance.spec.dtypes import is_float
from conformance.spec.expressions import evaluate
from conformance.spec.sizes import Size

# A unit of work is what one element of a case costs.
_WORK_OF_A_LINE, _BYTES_OF_A_UNIT, _VISITS_OF_A_UNIT = 32, 32, 16
_WORK_OF_AN_INTERPRETED_STEP = 32
# The copies and the guard zones that we make ourselves.
_OUR_BYTES_PER_ELEMENT = 128
_SMALL, _LADDER, _PAIR, _FAR = 2, (16, 64, 512), 192, (1 << 11, 1 << 15)
_NOISE, _TOO_COSTLY_TO_TRY = 1 << 13, 1 << 20
_MOST_TERMS, _MOST_PAIRS, _MOST_OVERESTIMATE = 3, 28, 64


@dataclass(frozen=True)
class _Point:
    sizes: Mapping[str, int]
    elements: int
    work: int


def state_work(guess: Guess, interpreted: Vetter | None) -> None:
    """Set the expression for the work of a case.

    Each term of the work is a product of sizes, which is fitted at a point that the earlier terms do not explain.
    """
    sizes = {name: size for name in guess.free_sizes() if isinstance(size := guess.sizes[name], Size)}
    terms: list[str] = []

    def predicted(at: Mapping[str, int]) -> int:
        return evaluate(" + ".join(terms) or "0", at)

    # The first run may import or compile something.
    _measured(guess, {})
    usual = _measured(guess, {})
    most_at_the_example = _MOST_OVERESTIMATE * max(usual.work, usual.elements, _NOISE) if usual else math.inf
    for lengths in _places_to_measure(guess, sizes):
        point = (
            _measured(guess, lengths) if len(terms) < _MOST_TERMS and predicted(lengths) < _TOO_COSTLY_TO_TRY else None
        )
        if point and point.work > max(2 * point.elements, 3 * predicted(point.sizes), _NOISE):
            # Near a bound, as where a window fills its axis, no product of sizes fits.
            term = _term(guess, sizes, point, partial(_measured, guess))
            terms += [term] if term and evaluate(term, guess.lengths) <= most_at_the_example else []
    if guess.vetter.op.reference_target not in (None, NUMPY):
        terms += _unseen_squares(guess)
    if interpreted and (point := _interpreted(guess, interpreted, {name: guess.lengths[name] for name in sizes})):
        terms += filter(None, [_term(guess, sizes, point, partial(_interpreted, guess, interpreted))])
    guess.work = " + ".join(terms) or None


def _places_to_measure(guess: Guess, sizes: Mapping[str, Size]) -> Iterator[dict[str, int]]:
    def near(wanted: Mapping[str, int]) -> dict[str, int]:
        return {name: _nearest(size, wanted[name]) for name, size in sizes.items()}

    yield near(guess.lengths)
    small = {name: min(_SMALL, guess.lengths[name]) for name in sizes}
    if not _measured(guess, near(small)):
        small = dict(guess.lengths)
    for length, name in itertools.product(_LADDER, sizes):
        yield near({**small, name: length})
    # A size that is no axis of an input may still be one of a result, which is too small to notice on the ladder.
    yield from (near({**small, name: far}) for far in _FAR for name in sizes if not guess.is_an_axis(name))
    for pair in itertools.islice(itertools.combinations(sizes, 2), _MOST_PAIRS):
        yield near({**small, **dict.fromkeys(pair, _PAIR)})


def _nearest(size: Size, length: int) -> int:
    return replace(size, max=size.stretch).nearest(length, {}) or length


def _measured(guess: Guess, lengths: Mapping[str, int]) -> _Point | None:
    if not isinstance(made := guess.case_of(lengths, pinned=True), tuple):
        return None
    params, arguments = made
    query = replace(guess.vetter.query(arguments), excused=None, measures_memory=True)
    if (answer := guess.vetter.ask([query])[0]).rejection:
        return None
    elements = sum(each.size for each in arguments.values() if isinstance(each, np.ndarray))
    # The shape of a result may follow from no formula that the declaration has.
    results = sum(math.prod(shape) for name, shape in answer.shapes.items() if name not in arguments)
    our_bytes = _OUR_BYTES_PER_ELEMENT * (elements + results) + _NOISE * _BYTES_OF_A_UNIT
    of_memory = max(answer.work.peak_bytes - our_bytes, 0) // _BYTES_OF_A_UNIT
    work = _WORK_OF_A_LINE * answer.work.lines + max(of_memory, answer.work.visits // _VISITS_OF_A_UNIT) + results
    return _Point({name: params[name] for name in lengths}, elements, work)


def _interpreted(guess: Guess, kernel: Vetter, lengths: Mapping[str, int]) -> _Point | None:
    if not isinstance(made := guess.case_of(lengths, pinned=True), tuple):
        return None
    params, arguments = made
    if not (steps := kernel.ask([Query(arguments, is_native=True)])[0].work.interpreted_steps):
        return None
    return _Point({name: params[name] for name in lengths}, 0, _WORK_OF_AN_INTERPRETED_STEP * steps)


def _term(
    guess: Guess, sizes: Mapping[str, Size], point: _Point, measured: Callable[[Mapping[str, int]], _Point | None]
) -> str | None:
    """Return the product of sizes that fits the work at this point, or None.

    The coefficient is a power of two, so that a few bytes more or less choose no other cases.
    """
    powers = {}
    for name, size in sizes.items():
        length = point.sizes[name]
        for other in (
            _nearest(size, each)
            for each in ([length // 2] if point.work > 16 * _NOISE else []) + [2 * length, length // 2]
        ):
            if other != length and (moved := measured({**point.sizes, name: other})):
                power = round(math.log(max(moved.work, 1) / point.work, other / length))
                # Only a scalar, such as the size of a block, can save work by growing.
                powers[name] = min(max(power, 0 if guess.is_an_axis(name) else -1), 3)
                break
    exponent = round(math.log2(point.work / math.prod(point.sizes[name] ** power for name, power in powers.items())))
    above = [str(2**exponent)] * (exponent > 0) + [name for name, power in powers.items() for _ in range(power)]
    below = [str(2**-exponent)] * (exponent < 0) + [f"max({name}, 1)" for name, power in powers.items() if power < 0]
    return " // ".join([" * ".join(above) or "1", *below]) if max(powers.values(), default=0) > 0 else None


def _unseen_squares(guess: Guess) -> list[str]:
    """Return terms of work for a length that three float inputs share, which may be squared, as in attention.

    Measuring misses these in a framework's fused op, which holds no tensor of that size.
    """
    inputs = [axes for name, axes in guess.axes.items() if name not in guess.outs and is_float(guess.dtypes[name][0])]
    shared = [size for size in guess.free_sizes() if sum(size in axes[:-1] for axes in inputs) >= 3]
    largest = max(inputs, key=len, default=[])
    return [
        " * ".join([*(f"({each})" for each in largest[:-1]), size]) + " // 8"
        for size in shared
        if size in largest[-3:-1] and _mixes_rows(guess, size)
    ]


def _mixes_rows(guess: Guess, size: str) -> bool:
    """Return whether the first row along a size changes more of a result than one row's share."""
    changes = {name: guess.tensors[name].copy() for name, _ in places_of(guess, size) if name in guess.tensors}
    for name, array in changes.items():
        if is_float(array.dtype):
            np.moveaxis(array, guess.axes[name].index(size), 0)[:1] *= array.dtype.type(1.25)
    answer, usual, length = guess.run(changes), guess.vetter.usual.outputs, guess.lengths[size]
    if answer.rejection or length < 2 or answer.shapes != guess.vetter.usual.shapes:
        return True
    return any(np.count_nonzero(answer.outputs[name] != each) * length > each.size for name, each in usual.items())
