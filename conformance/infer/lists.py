"""The values of short lists of numbers, such as a stride for each axis or the widths of some sections.

A list may repeat a part of a shape, and a reference seldom checks that. The examples then show it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, permutations
from typing import Any

from conformance.cases.domains.listed import OneOf
from conformance.infer.guess import Guess
from conformance.infer.scalars import Setting, is_a_block, keeps_results, other_values
from conformance.spec.leaves import flatten, rebuilt

# A longer list is data.
_MOST_ITEMS, _VALUES_OF_AN_ITEM, _MOST_ORDERS = 6, 4, 6
# A smaller number fits some axis by chance.
_TELLING = 8


def state_lists(guess: Guess) -> None:
    for name in (name for name in guess.example if name not in guess.domains and _holds_settings(guess, name)):
        given = guess.given[name]
        totals = _sizes_that_it_adds_up_to(guess, given)
        alone = [] if totals else list(_with_one_item_changed(guess, name))
        for size in totals or ([] if alone else _sizes_that_it_repeats(guess, given)):
            guess.fix_size(size, f"{name} follows it, as in the examples")
        together = _with_items_moved(guess, name, has_a_total=bool(totals))
        ones = [each for each in (_with_ones(guess, name) if alone else ()) if each not in alone]
        guess.state(name, OneOf(given, *alone, *together, *ones))


def _holds_settings(guess: Guess, name: str) -> bool:
    """Return whether an argument is a short list of numbers, or of such lists, as the paddings of each axis are."""
    if not isinstance(guess.example[name], list | tuple):
        return False
    first, *others = (flatten("", call[name]) for call in guess.calls)
    is_short = 0 < len(first) <= _MOST_ITEMS and all(each.keys() == first.keys() for each in others)
    return is_short and all(type(each) in (int, float) for each in first.values())


def _sizes_that_it_adds_up_to(guess: Guess, items: Sequence[Any]) -> list[str]:
    # Two equal numbers are rather a height and a width.
    are_parts = all(type(each) is int and each > 0 for each in items) and (len(items) > 2 or len(set(items)) > 1)
    if not are_parts or sum(items) < _TELLING:
        return []
    return [size for size in guess.free_sizes() if guess.is_an_axis(size) and guess.lengths[size] == sum(items)]


def _sizes_that_it_repeats(guess: Guess, items: Sequence[Any]) -> set[str]:
    owners = [name for name, array in guess.tensors.items() if array.shape[-len(items) :] == tuple(items)]
    return {size for name in owners for size in guess.axes[name][-len(items) :]} & set(guess.free_sizes())


def _with_one_item_changed(guess: Guess, name: str) -> Iterator[Any]:
    for item in _free_items(guess, name):
        yield from islice(other_values(Setting(guess, name, item)), _VALUES_OF_AN_ITEM)


def _free_items(guess: Guess, name: str) -> dict[str, Any]:
    return {item: value for item, value in flatten("", guess.given[name]).items() if not is_a_block(guess, value)}


def _with_ones(guess: Guess, name: str) -> list[Any]:
    """Return the list with 1 for each item, if the reference takes that. Kernels have a short cut for it."""
    given, items = guess.given[name], _free_items(guess, name)
    values = list(items.values())
    if len(values) == 2 and values[0] < values[1]:  # it may be a range
        return []
    ones = rebuilt("", given, {item: type(value)(1) for item, value in items.items()})
    return [ones] if ones != given and keeps_results(guess, {name: ones}, guess.run({name: ones})) else []


def _with_items_moved(guess: Guess, name: str, has_a_total: bool) -> Iterator[Any]:
    """Yield a permutation, or the parts of a total, in other orders. A part may also pass one element on."""
    given = guess.given[name]
    if not (has_a_total or all(each in given for each in range(len(given)))):
        return
    moved = (tuple(x + (n == to) - (n == to - 1) for n, x in enumerate(given)) for to in range(1, len(given)))
    wanted = list(islice(dict.fromkeys(permutations(given)), 1, _MOST_ORDERS))
    wanted += [each for each in moved if has_a_total and min(each) > 0]
    for each in (rebuilt("", given, {f"[{n}]": x for n, x in enumerate(new)}) for new in dict.fromkeys(wanted)):
        if keeps_results(guess, {name: each}, answer := guess.run({name: each})) and guess.has_effect({}, answer):
            yield each
