"""Which axes and integer scalars are one size. Equal ones are, unless the reference lets them differ."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from conformance.infer.guess import Guess, is_integer
from conformance.infer.resizing import SizeUse, effect_of, grown_to, length_of, places_of
from conformance.session.runner.ambiguity import is_order_free
from conformance.session.runner.vetter import same_results
from conformance.spec.dtypes import is_float
from conformance.spec.sizes import Size

_MOST_SPLITS_TRIED, _MOST_UNIONS_TRIED = 48, 128
_MOST_PARTS = 8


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
    split = [
        part
        for (length, *_), places in groups.items()
        if length
        for part in (_ones_that_can_grow(guess, places) if length == 1 else _split(guess, places, length))
    ]
    named = {_name(guess, part): part for part in _joined(_split_with_others(guess, split), tied)}
    for share, whole in itertools.permutations(named, 2):
        if _is_a_share_of(guess, named[share], named[whole]):
            guess.sizes[share], guess.reasons[share] = Size(max=whole), "the reference takes no more"
        elif _counts_groups_of(guess, named[share], named[whole]):
            factor = guess.new_size(f"{whole}_factor", guess.lengths[whole] // guess.lengths[share])
            guess.sizes[whole], guess.reasons[whole] = f"{share} * {factor}", "the reference takes no other"


def _name(guess: Guess, places: Sequence[SizeUse]) -> str:
    length = length_of(guess, places[0])
    scalars = [each.name for each in places if each.axis is None]
    size = guess.new_size(scalars[0] if scalars else f"{places[0].name}_{places[0].axis}", length)
    for name, axis in places:
        if axis is None:
            guess.scalars[name] = size
        else:
            guess.axes[name][axis] = size
    return size


def _split(guess: Guess, places: list[SizeUse], length: int) -> list[list[SizeUse]]:
    """Split places of one length into the groups that are sizes of their own."""
    if len(places) < 2:
        return [places]
    if ignored := [each for each in places if _is_ignored(guess, each)]:
        return _split_beside(guess, places, ignored, length)
    tried = itertools.islice(_parts(guess, places), _MOST_SPLITS_TRIED)
    splits = [(part, [each for each in places if each not in part]) for part in tried]
    # A user's kernel may take the shape of one tensor for another's, and no error would show that.
    if guess.vetter.is_kernel and not guess.vetter.op.is_built_in:
        splits = [each for each in splits if not _are_of_twins(guess, *each)]
    either_way = sorted((*splits, *(each[::-1] for each in splits)), key=lambda each: len(each[0]))
    found = next((each for each in splits if _are_apart(guess, *each, length)), None)
    found = found or next((each for each in either_way if _grows_alone(guess, *each, length)), None)
    parts = [part for side in found for part in _split(guess, side, length)] if found else [places]
    return sorted(parts, key=lambda each: places.index(each[0]))


def _split_with_others(guess: Guess, parts: list[list[SizeUse]]) -> list[list[SizeUse]]:
    """Split the parts of which some places can grow only along with other sizes, as a weight does with its scales.

    That takes many tries. So it is done only for a square tensor, and for a scalar that equals an axis.
    """
    longer = [part for part in parts if length_of(guess, part[0]) > 1]
    doubtful = [part for part in longer if _is_doubtful(guess, part)]
    units = [unit for part in doubtful for unit in _twins_in(guess, part)]
    units += [part for part in longer if doubtful and part not in doubtful and effect_of(guess, part) is None]
    for grown in itertools.islice(_unions_of(units, range(2, len(units))), _MOST_UNIONS_TRIED):
        sides = [([x for x in part if x in grown], [x for x in part if x not in grown]) for part in doubtful]
        cuts = [(own, rest) for own, rest in sides if own and rest]
        if cuts and effect_of(guess, grown) and not any(effect_of(guess, side) for cut in cuts for side in cut):
            whole = [part for part in parts if not any(own[0] in part for own, _ in cuts)]
            order = [each for part in parts for each in part]
            split = sorted([*whole, *itertools.chain(*cuts)], key=lambda part: order.index(part[0]))
            return _split_with_others(guess, split)
    return parts


def _is_doubtful(guess: Guess, places: Sequence[SizeUse]) -> bool:
    is_mixed = _has_a_square(places) or len({each.axis is None for each in places}) == 2
    return is_mixed and not any(_is_ignored(guess, each) for each in places) and not effect_of(guess, places)


def _has_a_square(places: Sequence[SizeUse]) -> bool:
    return len({each.name for each in places}) < len(places)


def _split_beside(guess: Guess, places: list[SizeUse], ignored: Sequence[SizeUse], length: int) -> list[list[SizeUse]]:
    """Split places of which the reference ignores some. A kernel may rely on those.

    So each stays with all the axes that are like it. If there are none, it could go with any, unless it counts slots.
    """
    heeded = [each for each in places if each not in ignored]
    ties = {each: [other for other in places if _are_alike(guess, each, other)] for each in ignored}
    slots = [each for each in ignored if each.axis == 0 and is_integer(guess.tensors[each.name].dtype)]
    if not heeded or any(each not in slots and set(tie).isdisjoint(heeded) for each, tie in ties.items()):
        return [places]
    parts = _joined([*_split(guess, heeded, length), *([each] for each in ignored)], ties.values())
    return [[each for each in places if each in part] for part in parts]


def _are_alike(guess: Guess, one: SizeUse, other: SizeUse) -> bool:
    """Return whether two axes are both first, or follow the same lengths in tensors of floats or of integers."""
    if one.axis is None or one.axis != other.axis:
        return False
    first, second = guess.tensors[one.name], guess.tensors[other.name]
    is_one_kind = is_float(first.dtype) == is_float(second.dtype)
    return one.axis == 0 or (is_one_kind and first.shape[: one.axis] == second.shape[: one.axis])


def _joined(parts: list[list[SizeUse]], ties: Iterable[Collection[tuple[str, int | None]]]) -> list[list[SizeUse]]:
    """Return the parts, with those that have a place in one tie as one."""
    for tie in ties:
        together = [part for part in parts if any(each in tie for each in part)]
        whole = [each for part in together for each in part]
        parts = [whole if part in together else part for part in parts if part not in together[1:]]
    return parts


def _are_apart(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse], length: int) -> bool:
    """Return whether either part can be the larger, and the reference then uses what is new, or may leave it spare."""
    one, other = (effect_of(guess, each) for each in (part, rest))
    # If the reference lets only one side grow, that side is `part`.
    if one is None:
        part, rest, one, other = rest, part, other, one
    if one is None or _is_only_reshaped(guess, part, rest, length):
        return False
    if not one and _is_indexed(guess, part, length):
        return True
    if _are_columns_of_a_table(guess, part, rest) or (other is not None and _are_columns_of_a_table(guess, rest, part)):
        return True
    if one and other is None:
        # The rest may be tied to something else, as packed weights are to their scales, or tokens to their offsets.
        return bool(effect_of(guess, part, length // 2))
    if one:
        return bool(other) or _is_a_pool(guess, rest, part)
    return bool(other) and _is_a_pool(guess, part, rest)


def _grows_alone(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse], length: int) -> bool:
    """Return whether the reference uses more of these inner axes, although it takes no fewer.

    A page cannot shrink while the lengths fill it, and query heads cannot be fewer than KV heads. Further rows may
    only be copied.
    """
    if _are_rows(guess, part) or not effect_of(guess, part):
        return False
    return effect_of(guess, rest) is None and not _is_only_reshaped(guess, part, rest, length)


def _are_rows(guess: Guess, places: Sequence[SizeUse]) -> bool:
    """Return whether these count rows. A vector beside an inner axis has an entry for each head or column."""
    first_axes = [each for each in places if each.axis == 0]
    return len(first_axes) == len(places) or any(guess.tensors[each.name].ndim > 1 for each in first_axes)


def _counts_groups_of(guess: Guess, groups: Sequence[SizeUse], members: Sequence[SizeUse]) -> bool:
    """Return whether `members` must be a multiple of `groups`, as query heads are of KV heads.

    Only one group, or groups of one, need this. With any others, the lengths have a common factor that shows it.
    """
    count, length = length_of(guess, groups[0]), length_of(guess, members[0])
    if length < 2 or count not in (1, length) or _are_rows(guess, groups):
        return False
    if count == 1:
        return effect_of(guess, groups, 2 * length) is None and bool(effect_of(guess, [*groups, *members], 2 * length))
    takes_others = (effect_of(guess, members, each) is not None for each in (length + 1, 3 * length // 2))
    return _grows_alone(guess, members, groups, length) and not any(takes_others) and bool(effect_of(guess, groups, 1))


def _is_only_reshaped(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse], length: int) -> bool:
    """Return whether the reference takes twice the length only because a reshape moves it to another axis.

    Query heads also grow by multiples alone, but they are no rows, and a result grows with them.
    """
    is_unseen = (
        _are_of_twins(guess, part, rest) and guess.run(grown_to(guess, part)).shapes == guess.vetter.usual.shapes
    )
    are_rows = all(each.axis == 0 for each in (*part, *rest))
    return (are_rows or is_unseen) and effect_of(guess, part, length + 1) is None


def _is_a_share_of(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse]) -> bool:
    """Return whether `part` counts the first columns of the rows of `rest`, and so cannot be the larger.

    An op may work on those columns alone, as a partial RoPE does.
    """
    is_of_rows = all(
        axis is None or (is_float(guess.tensors[name].dtype) and axis == guess.tensors[name].ndim - 1)
        for name, axis in (*part, *rest)
    )
    length = length_of(guess, part[0])
    if not (1 < length == length_of(guess, rest[0]) and is_of_rows) or effect_of(guess, part) is not None:
        return False
    return bool(effect_of(guess, part, length // 2)) and bool(effect_of(guess, rest))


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
    if not own or is_order_free(guess.vetter, guess.given, own):
        return False
    # The rows of a table may have entries to spare, too.
    is_a_table = all(axis and is_integer(guess.tensors[name].dtype) for name, axis in own.items())
    return is_a_table or not theirs or is_order_free(guess.vetter, guess.given, theirs)


def _are_columns_of_a_table(guess: Guess, part: Sequence[SizeUse], rest: Sequence[SizeUse]) -> bool:
    """Return whether these are the columns of integers whose rows are in `rest`. Such a table is square by chance."""
    return all(axis and is_integer(guess.tensors[name].dtype) and SizeUse(name, 0) in rest for name, axis in part)


def _is_indexed(guess: Guess, part: Sequence[SizeUse], length: int) -> bool:
    """Return whether these first axes alone bound some indices, as the pages of a cache do those of a block table."""
    if any(each.axis != 0 for each in part):
        return False
    grown = grown_to(guess, part)
    # An index may count the pages, or the slots in all of them.
    counts = {length, *(length * each for each in guess.tensors[part[0].name].shape[1:-1])}
    for name, count in itertools.product(guess.open_tensors(is_integer), sorted(counts)):
        ids = guess.tensors[name]
        if name not in grown and 0 < ids.max(initial=0) < count <= np.iinfo(ids.dtype).max // 2:
            moved = {name: np.where(ids < 0, ids, ids + count)}
            if guess.run(moved).rejection and not guess.run({**grown, **moved}).rejection:
                return True
    return False


def _is_ignored(guess: Guess, place: SizeUse) -> bool:
    return place.name in guess.hints.unused or (place.axis is None and effect_of(guess, [place]) is False)


def _parts(guess: Guess, places: list[SizeUse]) -> Iterator[list[SizeUse]]:
    """Yield the subsets to try splitting off, the likeliest first.

    Those are the axes with one position, then sets that keep tensors of one shape together, then any small sets.
    Sets that leave no tensor square come before the others.
    """
    by_position: dict[object, list[SizeUse]] = {}
    for each in places:
        for key in {each.axis, None if each.axis is None else each.axis - guess.tensors[each.name].ndim}:
            by_position.setdefault(key, []).append(each)
    subsets = (
        sorted(union, key=places.index)
        for units in (_twins_in(guess, places), [[each] for each in places])
        for union in _unions_of(units, range(1, len(units) // 2 + 1))
    )
    likeliest = sorted(
        itertools.islice(subsets, _MOST_UNIONS_TRIED),
        key=lambda part: _has_a_square(part) or _has_a_square([each for each in places if each not in part]),
    )
    tried = [places]
    for part in (*sorted(by_position.values(), key=lambda each: (-len(each), each)), *likeliest):
        if part not in tried:
            tried += [part, [each for each in places if each not in part]]
            yield part


def _twins_in(guess: Guess, places: Sequence[SizeUse]) -> list[list[SizeUse]]:
    """Return the places in groups: each has one axis of the tensors of one shape and dtype. A vector stands alone."""
    twins: dict[object, list[SizeUse]] = {}
    for each in places:
        array = guess.tensors.get(each.name, np.zeros(()))
        twins.setdefault((array.shape, array.dtype, each.axis) if array.ndim > 1 else each, []).append(each)
    return list(twins.values())


def _unions_of(units: Sequence[Sequence[SizeUse]], counts: Iterable[int]) -> Iterator[list[SizeUse]]:
    return (list(itertools.chain(*chosen)) for count in counts for chosen in itertools.combinations(units, count))


def _ones_that_can_grow(guess: Guess, places: list[SizeUse]) -> Iterator[list[SizeUse]]:
    """Yield the groups of axes of length 1 that the reference lets grow.

    As many as possible grow together, since broadcasting lets any one of them stay behind.
    """
    scalars = [each for each in places if each.axis is None]
    ignored = [each for each in scalars if _is_ignored(guess, each)]
    left = [each for each in places if each.axis is not None]
    # Broadcasting would take the length of another axis.
    grown = next(n for n in itertools.count(3, 2) if all(n not in each.shape for each in guess.tensors.values()))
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
        can_grow = (each for each in is_useful if effect_of(guess, each, grown) or _may_count_groups(guess, each))
        part = next((each for each in can_grow if not _is_only_a_column(guess, each, grown)), None)
        if part:
            yield part
            scalars, ignored = [each for each in scalars if each not in part], []
        left = [each for each in left if each not in (part or alike)]


def _may_count_groups(guess: Guess, places: Sequence[SizeUse]) -> bool:
    """Return whether axes of length 1 take both 2 and 4. Broadcasting would let them take only one other length."""
    return not _are_rows(guess, places) and all(effect_of(guess, places, each) for each in (2, 4))


def _is_only_a_column(guess: Guess, places: Sequence[SizeUse], columns: int) -> bool:
    """Return whether the reference flattens tensors of the shape `[n, 1]`, and so takes more columns for more rows."""
    if not all(axis == 1 and guess.tensors[name].ndim == 2 for name, axis in places):
        return False
    wider = {**guess.given, **grown_to(guess, places, columns)}
    longer = {**wider, **{name: wider[name].reshape(-1, 1) for name, _ in places}}
    return same_results(wider, guess.run(wider), longer, guess.run(longer))


def counts_parts(guess: Guess, size: str) -> bool:
    """Return whether a short axis holds parts, such as x, y and z. The reference ignores any further ones."""
    places, length = places_of(guess, size), guess.lengths[size]
    # A first axis may be a pool with rows to spare, unless the reference names its length.
    may_be_parts = bool(places) and (all(each.axis for each in places) or length in guess.hints.numbers)
    return may_be_parts and length <= _MOST_PARTS and effect_of(guess, places) is False
