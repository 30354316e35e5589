"""Which axes and integer scalars are one size. Equal ones are, unless the reference lets them differ."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from conformance.infer.guess import Guess, is_integer
from conformance.judge.comparison.stated import are_close
from conformance.session.runner.ambiguity import is_order_free
from conformance.session.runner.vetter import same_results
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array, is_float
from conformance.spec.sizes import Size

_MOST_SPLITS_TRIED = 48
_GROWN_ONE, _MOST_PARTS = 3, 8


class SizeUse(NamedTuple):
    name: str
    axis: int | None = None  # None for a scalar


def find_sizes(guess: Guess, offsets: Collection[str], tied: Sequence[Collection[tuple[str, int]]]) -> None:
    """Give a size to each group of equal axes and integer scalars.

    `offsets` get a size later, from their segments. Each set of axes in `tied` stays one size.
    """
    groups: dict[tuple[int, ...], list[SizeUse]] = {}
    for name, array in guess.tensors.items():
        guess.axes[name] = list(map(str, array.shape))
        for axis in range(name in offsets, array.ndim):
            groups.setdefault(tuple(call[name].shape[axis] for call in guess.calls), []).append(SizeUse(name, axis))
    for name, value in guess.example.items():
        # What has a default, and is never read, is a kernel's own setting, such as its tile.
        is_a_setting = name in guess.hints.unused and name in guess.hints.compared
        if type(value) is int and value > 0 and name.isidentifier() and not is_a_setting:
            groups.setdefault(tuple(call[name] for call in guess.calls), []).append(SizeUse(name))
    for (length, *_), places in groups.items():
        if length == 1:
            parts = list(_ones_that_can_grow(guess, places))
        else:
            parts = _split(guess, places, length) if length else []
        for axes in tied:
            together = [part for part in parts if any(each in axes for each in part)]
            parts = [part for part in parts if part not in together[1:]]
            for part in together[1:]:
                together[0] += part
        named = {_name(guess, part, length): part for part in parts}
        for share, whole in itertools.permutations(named, 2):
            if _is_a_share_of(guess, named[share], named[whole], length):
                guess.sizes[share], guess.reasons[share] = Size(max=whole), "the reference takes no more"


def _name(guess: Guess, places: Sequence[SizeUse], length: int) -> str:
    scalars = [each.name for each in places if each.axis is None]
    size = guess.new_size(scalars[0] if scalars else f"{places[0].name}_{places[0].axis}", length)
    for name, axis in places:
        if axis is None:
            guess.scalars[name] = size
        else:
            guess.axes[name][axis] = size
    return size


def _split(guess: Guess, places: list[SizeUse], length: int) -> list[list[SizeUse]]:
    """Split places of one length into the groups that are sizes of their own.

    Two parts are apart if either can be the larger, and if the reference then uses what is new.
    """
    if len(places) < 2:
        return [places]
    if ignored := [each for each in places if _is_ignored(guess, each, length)]:
        return _split_beside(guess, places, ignored, length)
    # A user's kernel may take the shape of one tensor for another's, and no error would show that.
    checks_no_shapes = guess.vetter.is_kernel and not guess.vetter.op.is_built_in
    for part in itertools.islice(_parts(guess, places), _MOST_SPLITS_TRIED):
        rest = [each for each in places if each not in part]
        if not (checks_no_shapes and _are_of_twins(guess, part, rest)) and _are_apart(guess, part, rest, length):
            parts = [*_split(guess, part, length), *_split(guess, rest, length)]
            return sorted(parts, key=lambda each: places.index(each[0]))
    return [places]


def _split_beside(guess: Guess, places: list[SizeUse], ignored: Sequence[SizeUse], length: int) -> list[list[SizeUse]]:
    """Split places of which the reference ignores some. A kernel may rely on those, so each needs a sure part.

    A first axis has one if all the other first axes stay together.
    """
    if any(each.axis != 0 for each in ignored):
        return [places]
    parts = _split(guess, [each for each in places if each not in ignored], length)
    of_rows = [part for part in parts if any(each.axis == 0 for each in part)]
    if len(of_rows) != 1:
        return [places]
    return [[each for each in places if each in part or (each in ignored and part in of_rows)] for part in parts]


def _are_apart(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse], length: int) -> bool:
    one, other = (effect_of(guess, each, 2 * length) for each in (part, rest))
    # If the reference lets only one side grow, that side is `part`.
    if one is None:
        part, rest, one, other = rest, part, other, one
    if one is None or _is_only_reshaped(guess, part, rest, length):
        return False
    if not one and _is_indexed(guess, part, length):
        return True
    if one and other is None:
        # The rest may be tied to something else, as packed weights are to their scales, or tokens to their offsets.
        return bool(effect_of(guess, part, length // 2)) or _is_a_share_of(guess, rest, part, length)
    if one:
        return bool(other) or _is_a_pool(guess, rest, part)
    return bool(other) and _is_a_pool(guess, part, rest)


def _is_only_reshaped(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse], length: int) -> bool:
    """Return whether the reference takes twice the length only because a reshape moves it to another axis.

    Query heads also grow by multiples alone, but they are no rows, and a result grows with them.
    """
    is_unseen = (
        _are_of_twins(guess, part, rest)
        and guess.run(grown_to(guess, part, 2 * length)).shapes == guess.vetter.usual.shapes
    )
    are_rows = all(each.axis == 0 for each in (*part, *rest))
    return (are_rows or is_unseen) and effect_of(guess, part, length + 1) is None


def _is_a_share_of(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse], length: int) -> bool:
    """Return whether `part` counts the first columns of the rows of `rest`, and so cannot be the larger.

    An op may work on those columns alone, as a partial RoPE does.
    """
    is_of_rows = all(
        axis is None or (is_float(guess.tensors[name].dtype) and axis == guess.tensors[name].ndim - 1)
        for name, axis in (*part, *rest)
    )
    if length < 2 or not is_of_rows or effect_of(guess, part, 2 * length) is not None:
        return False
    return bool(effect_of(guess, part, length // 2)) and bool(effect_of(guess, rest, 2 * length))


def _are_of_twins(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse]) -> bool:
    """Return whether a split parts one axis of two tensors that have one shape."""
    one, other = (
        {(guess.tensors[name].shape, axis) for name, axis in each if axis is not None} for each in (part, rest)
    )
    return bool(one & other)


def _is_a_pool(guess: Guess, pool: Sequence[SizeUse], others: Sequence[SizeUse]) -> bool:
    """Return whether these axes are those of a pool, which may have rows to spare.

    A pool is read by indices, so its order matters, and not that of the others.
    """
    own, theirs = ({name: axis for name, axis in places if axis is not None} for places in (pool, others))
    # A table is square by chance, even where the order of its entries does not matter.
    if own and all(
        axis and is_integer(guess.tensors[name].dtype) and SizeUse(name, 0) in others for name, axis in own.items()
    ):
        return True
    if not own or is_order_free(guess.vetter, guess.given, own):
        return False
    # The rows of a table may have entries to spare, too.
    is_a_table = all(axis and is_integer(guess.tensors[name].dtype) for name, axis in own.items())
    return is_a_table or not theirs or is_order_free(guess.vetter, guess.given, theirs)


def _is_indexed(guess: Guess, part: Sequence[SizeUse], length: int) -> bool:
    """Return whether these first axes alone bound some indices, as the pages of a cache do those of a block table."""
    if any(each.axis != 0 for each in part):
        return False
    grown = grown_to(guess, part, 2 * length)
    # An index may count the pages, or the slots in all of them.
    counts = {length, *(length * each for each in guess.tensors[part[0].name].shape[1:-1])}
    for name, count in itertools.product(guess.open_tensors(is_integer), sorted(counts)):
        ids = guess.tensors[name]
        if name not in grown and 0 < ids.max(initial=0) < count <= np.iinfo(ids.dtype).max // 2:
            moved = {name: np.where(ids < 0, ids, ids + count)}
            if guess.run(moved).rejection and not guess.run({**grown, **moved}).rejection:
                return True
    return False


def _is_ignored(guess: Guess, place: SizeUse, length: int) -> bool:
    return place.name in guess.hints.unused or (place.axis is None and effect_of(guess, [place], 2 * length) is False)


def _parts(guess: Guess, places: list[SizeUse]) -> Iterator[list[SizeUse]]:
    """Yield the subsets to try splitting off, the likeliest first: the axes with one position, then small sets."""
    by_position: dict[object, list[SizeUse]] = {}
    for each in places:
        from_the_end = None if each.axis is None else each.axis - guess.tensors[each.name].ndim
        for key in {each.axis, from_the_end}:
            by_position.setdefault(key, []).append(each)
    subsets = (list(part) for count in range(1, len(places) // 2 + 1) for part in itertools.combinations(places, count))
    tried = [places]
    for part in itertools.chain(sorted(by_position.values(), key=lambda each: (-len(each), each)), subsets):
        if part not in tried:
            tried += [part, [each for each in places if each not in part]]
            yield part


def _ones_that_can_grow(guess: Guess, places: list[SizeUse]) -> Iterator[list[SizeUse]]:
    """Yield the groups of axes of length 1 that the reference lets grow.

    As many as possible grow together, since broadcasting lets any one of them stay behind.
    """
    scalars = [each for each in places if each.axis is None]
    ignored = [each for each in scalars if _is_ignored(guess, each, 1)]
    left = [each for each in places if each.axis is not None]
    while left:
        rank = guess.tensors[left[0].name].ndim
        alike = [each for each in left if each.axis == left[0].axis]
        wide = [each for each in alike if guess.tensors[each.name].size > 1]
        same_rank = [each for each in alike if guess.tensors[each.name].ndim == rank]
        options = [
            [*axes, *ignored, *extra]
            for axes in (alike, wide, same_rank)
            for extra in ([], *([x] for x in scalars if x not in ignored))
        ]
        # An output alone could only be filled by broadcasting.
        inputs = {name for name, array in guess.tensors.items() if array.size > 1 and name not in guess.outs}
        is_useful = (each for each in options if any(place.name in inputs for place in each))
        can_grow = (each for each in is_useful if effect_of(guess, each, _GROWN_ONE))
        part = next((each for each in can_grow if not _is_only_a_column(guess, each)), None)
        if part:
            yield part
            scalars, ignored = [each for each in scalars if each not in part], []
        left = [each for each in left if each not in (part or alike)]


def _is_only_a_column(guess: Guess, places: Sequence[SizeUse]) -> bool:
    """Return whether the reference flattens tensors of the shape `[n, 1]`, and so takes more columns for more rows."""
    if not all(axis == 1 and guess.tensors[name].ndim == 2 for name, axis in places):
        return False
    wider = {**guess.given, **grown_to(guess, places, _GROWN_ONE)}
    longer = {**wider, **{name: wider[name].reshape(-1, 1) for name, _ in places}}
    return same_results(wider, guess.run(wider), longer, guess.run(longer))


def effect_of(guess: Guess, places: Sequence[SizeUse], length: int) -> bool | None:
    """Return whether growing to this length changes a result. None if the reference rejects it."""
    changes = grown_to(guess, places, length)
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


def doubled(guess: Guess, size: str) -> Arguments:
    """Return the arguments that change when one size of the example doubles."""
    return grown_to(guess, places_of(guess, size), 2 * guess.lengths[size])


def counts_parts(guess: Guess, size: str) -> bool:
    """Return whether a short axis holds parts, such as x, y and z. The reference ignores any further ones."""
    places, length = places_of(guess, size), guess.lengths[size]
    # A first axis may be a pool with rows to spare, unless the reference names its length.
    may_be_parts = bool(places) and (all(each.axis for each in places) or length in guess.hints.numbers)
    return may_be_parts and length <= _MOST_PARTS and effect_of(guess, places, 2 * length) is False


def places_of(guess: Guess, size: str) -> list[SizeUse]:
    places = [
        SizeUse(name, axis) for name, axes in guess.axes.items() for axis, each in enumerate(axes) if each == size
    ]
    return places + [SizeUse(name) for name, each in guess.scalars.items() if each == size]


def grown_to(guess: Guess, places: Sequence[SizeUse], length: int) -> Arguments:
    changes: dict[str, Array | int] = {}
    for name, axis in places:
        if axis is None:
            changes[name] = length
            continue
        array = np.asarray(changes.get(name, guess.tensors[name]))
        rises = is_integer(array.dtype) and array.ndim == 1 and (np.diff(array) >= 0).all()
        grown = array.take(np.arange(length), axis, mode="clip" if rises else "wrap")
        if is_float(array.dtype):
            # New values show an effect that a repeat would hide, as in a mean or a maximum.
            np.moveaxis(grown, axis, 0)[array.shape[axis] :] *= array.dtype.type(1.25)
        changes[name] = grown
    return changes
