"""Finding other forms of the example: those that the kernel means to take, and the reference gives its values in."""

import itertools
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial

import numpy as np

from conformance.cases.domains.listed import OneOf
from conformance.infer.guess import Guess
from conformance.infer.resizing import places_of
from conformance.infer.scalars import keeps_results, names_an_axis
from conformance.judge.comparison.stated import are_close
from conformance.judge.oracles.vetting import Answer
from conformance.spec.dtypes import FLOAT64, Array, convert
from conformance.spec.expressions import names_in
from conformance.spec.form import Change, Form
from conformance.spec.placeholders import PAIRS

_MOST_OF_A_KIND = 6


def find_forms(guess: Guess, is_kept: Callable[[Form], bool]) -> list[Form]:
    found: list[Form] = []
    is_meant = cache(partial(_is_meant, guess))
    for options in (_other_ranks(guess), _broadcasts(guess), _other_orders(guess, is_meant), _without_a_tensor(guess)):
        wanted = (each for each in dict.fromkeys(options) if not is_kept(each) and is_meant(each))
        found += itertools.islice(wanted, _MOST_OF_A_KIND)
    return found


def _other_ranks(guess: Guess) -> Iterator[Form]:
    shapes = guess.hints.shapes
    for name, array in guess.tensors.items():
        every = tuple(range(array.ndim))
        changes = [(Change.SPLIT, every[:1])] if name in shapes.leading_axes and array.ndim > 1 else []
        if name in shapes.any_rank and every:
            changes = [(Change.SPLIT, every[:1]), (Change.SPLIT, every[-1:])]
            changes += [(Change.DROPPED, every[:1]), (Change.DROPPED, every)]
        alike = [each for each in guess.tensors if guess.axes[each] == guess.axes[name]]
        for change, axes in changes:
            if not any(_is_used_elsewhere(guess, guess.axes[name][axis], alike) for axis in axes):
                yield Form(change, tuple((each, axes) for each in alike), f"{alike[0]}.ndim")


def _is_used_elsewhere(guess: Guess, axis: str, tensors: Collection[str]) -> bool:
    """Return whether another argument goes with this axis. The reference would only broadcast it, or ignore it."""
    used = {
        each for name in guess.example if name not in tensors for each in guess.needs(guess.scalars.get(name, name))
    }
    return not used.isdisjoint(names_in(axis))


def _broadcasts(guess: Guess) -> Iterator[Form]:
    inputs = guess.hints.shapes.broadcast - guess.written - guess.outs
    groups = []
    for size in (size for size, length in guess.lengths.items() if length > 1):
        places = [(name, axis) for name, axis in places_of(guess, size) if axis is not None and name in guess.tensors]
        own = [each for each in places if each[0] in inputs]
        groups += [(group, places) for group in (own, *([each] for each in own)) if 0 < len(group) < len(places)]
    for group, places in sorted(groups, key=lambda each: -len(each[0])):
        tied = (group[0], next(each for each in places if each not in group))
        keep = " == ".join(f"{name}.shape[{axis}]" for name, axis in tied)
        yield Form(Change.ONE, tuple((name, (axis,)) for name, axis in group), keep)


def _other_orders(guess: Guess, is_meant: Callable[[Form], bool]) -> Iterator[Form]:
    """Yield forms for the modes that the reference does not take alone, such as `trans_a` or `data_format`."""
    for name, value in guess.example.items():
        domain = guess.domains.get(name)
        if not (isinstance(value, bool | str) and isinstance(domain, OneOf)):
            continue
        known = [not value] if isinstance(value, bool) else guess.hints.compared.get(name, ())
        known = [*known, *guess.hints.modes_of_kernel.get(name, ())]
        for mode in dict.fromkeys(each for each in known if type(each) is type(value) and each not in domain.values):
            options = (Form(Change.REORDERED, axes, name, (name, mode)) for axes in _reorderings(guess))
            yield from itertools.islice(filter(is_meant, options), 1)


def _reorderings(guess: Guess) -> Iterator[tuple[tuple[str, tuple[int, ...]], ...]]:
    """Yield the usual other orders, such as transposed or channels last, for one tensor or for all of a rank."""
    ranks = {name: array.ndim for name, array in guess.tensors.items() if array.ndim > 1 and not name.endswith(PAIRS)}
    for rank in sorted(set(ranks.values()), reverse=True):
        names = [name for name in ranks if ranks[name] == rank]
        first, second, *others = axes = tuple(range(rank))
        orders = [(*axes[:-2], axes[-1], axes[-2]), (second, first, *others)]
        if others:
            orders += [
                (first, *others, second),
                (first, axes[-1], *axes[1:-1]),
                (first, others[0], second, *others[1:]),
            ]
        for order, group in itertools.product(dict.fromkeys(orders), (*([each] for each in names), names)):
            yield tuple((name, order) for name in group)


def _without_a_tensor(guess: Guess) -> Iterator[Form]:
    """Yield forms for the optional tensors that a size follows from, as with the offsets of a ragged batch."""
    for name in guess.tensors:
        if name in guess.hints.may_be_none and name not in guess.written and guess.is_read(name):
            yield Form(Change.LEFT_OUT, (), name, (name, None))


def _is_meant(guess: Guess, form: Form) -> bool:
    """Return whether the reference gives the same values as in the usual form. NumPy takes many shapes by accident."""
    changed = form.applied_to(guess.given)
    if not keeps_results(guess, changed, answer := guess.vetter.run(changed)):
        return False
    if form.change is Change.LEFT_OUT:
        return True
    # An op that is told its axis gives other results with other axes, and has no meaning with none.
    if form.changes_the_rank and names_an_axis(guess):
        return all(changed[name].ndim for name in form.tensors)
    usual = guess.vetter.run(form.usual_form_of(guess.given))
    return not usual.rejection and _have_the_same_values(answer, usual, in_order=form.mode is None)


def _have_the_same_values(one: Answer, other: Answer, in_order: bool) -> bool:
    def values(answer: Answer, name: str) -> Array:
        flat = np.ravel(answer.outputs[name])
        return flat if in_order else flat[np.argsort(convert(flat, FLOAT64))]

    if not one.outputs or one.outputs.keys() != other.outputs.keys():
        return False
    return all(are_close(values(one, name), values(other, name)) for name in one.outputs)
