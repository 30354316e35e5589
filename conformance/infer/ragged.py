"""What the examples show of ragged batches: offsets, totals, and integers that follow from other integers."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from conformance.cases.domains.listed import Equals, fitted
from conformance.infer.guess import Guess, counts_up, is_integer, is_vector
from conformance.infer.resizing import SizeUse, grown_to, places_of
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array, is_float
from conformance.spec.errors import DefinitionError
from conformance.spec.expressions import names_in, value_of

# `a` and `b` are integer tensors, and `s` is a size.
_FORMULAS = (
    "starts({a})",
    "cumsum({a})",
    "owners({a})",
    "places({a})",
    "owners(diff({a}))",
    "places(diff({a}))",
    "{a}",
    "{a} - 1",
    "argsort({a})",
    "argsort(argsort({a}))",
    "starts({s} - {a})",
    "cumsum({s} - {a})",
    "{s} * owners({a}) - starts({a})[owners({a})]",
    "starts(ceil_div({a}, {s}))",
    "ceil_div({a}, {s})",
    "({a} - 1) % {s} + 1",
    "bincount({a}, {s})",
    "starts(bincount({a}, {s}))",
    "cumsum(bincount({a}, {s}))",
    "{a} + {b}",
    "diff({a}) + {b}",
)
_FEWEST_TO_MATCH = 3
_MOST_SOURCES, _MOST_CUT = 8, 3


def offsets_in(guess: Guess) -> dict[str, bool]:
    """Return the tensors that are running sums, each with whether it starts from zero."""
    found = {}
    for name in guess.open_tensors(is_integer):
        vectors = [call[name].reshape(-1).astype(np.int64) for call in guess.calls if is_vector(call[name])]
        if not name.isidentifier() or len(vectors) < len(guess.calls):
            continue
        if not all(len(each) > 1 and each[0] >= 0 and (np.diff(each) >= 0).all() for each in vectors):
            continue
        (first, *_), others = vectors, [each for other, each in guess.tensors.items() if other != name and each.ndim]
        if _numbers_the_rows(first, others) or _lengths_before(guess, name):
            continue
        from_zero, total = first[0] == 0, first[-1]
        is_a_total = total >= len(first) and any(
            total in (each.shape[0], each.shape[-1], each.shape[1 % each.ndim]) for each in others
        )
        # Other offsets count the slots too, as those of the queries do for those of the keys.
        slots = (len(each) - _rises_from_zero(each) for each in others)
        has_slots = len(first) > 2 and total > 0 and len(first) - 1 in {*slots, *map(len, others)}
        # Sorted lengths may end in a size too, but that is a width, and their sum is no size.
        is_leading = any(total == len(each) for each in others) and len(np.unique(first)) > 2
        # Beside offsets that are one longer, it has a value for each slot.
        is_a_total &= not any(_rises_from_zero(each) and len(each) == len(first) + 1 for each in others)
        is_alone = len(first) > 2 and _rises_from_zero(first) and not others
        if from_zero and (is_a_total or has_slots):
            found[name] = True
        elif (is_alone or (is_leading and not from_zero)) and _are_ends(guess, name):
            found[name] = bool(from_zero)
    return found


def _lengths_before(guess: Guess, name: str) -> str | None:
    """Return the lengths of which this vector has only the starts. It lacks their total, and so is no offsets."""
    starts = guess.tensors[name]
    if not is_vector(starts) or starts.max(initial=0) < 2:
        return None
    alike = [x for x, each in guess.tensors.items() if each.shape == starts.shape and is_integer(each.dtype)]
    return next((x for x in alike if x.isidentifier() and x != name and _gives(guess, f"starts({x})", name)), None)


def _numbers_the_rows(vector: Array, others: Sequence[Array]) -> bool:
    """Return whether a vector is `arange` of a float tensor's length, as the positions of tokens often are."""
    lengths = {length for each in others if is_float(each.dtype) for length in each.shape[: max(each.ndim - 1, 1)]}
    return len(vector) in lengths and counts_up(vector)


def _rises_from_zero(array: Array) -> bool:
    """Return whether a vector looks like offsets.

    A count from 0 does not, as that is a usual way to fill an example.
    """
    if not (is_integer(array.dtype) and array.ndim == 1 and array.size):
        return False
    return bool(array[0] == 0 and array[-1] >= len(array) and (array[1:] >= array[:-1]).all())


def _are_ends(guess: Guess, name: str) -> bool:
    """Return whether a tensor holds the ends of segments.

    Unlike lengths or indices, those cannot be put in another order without losing an element.
    """
    flipped = {name: np.flip(guess.tensors[name]).copy()}
    answer, usual = guess.run(flipped), guess.vetter.usual.outputs
    return bool(answer.rejection) or any(
        np.count_nonzero(x) < np.count_nonzero(usual.get(key, x)) for key, x in answer.outputs.items()
    )


def size_the_segments(guess: Guess, name: str) -> None:
    """Give offsets from zero the length `size + 1`, where the size counts their segments."""
    leading = sorted(
        (axes[0] for axes in guess.axes.values() if axes and axes[0] in guess.lengths),
        key=lambda size: not _counts_integers(guess, size),
    )
    counts = [*leading, *(size for size in guess.scalars.values() if not guess.is_an_axis(size))]
    counts += [axes[0].removesuffix(" + 1") for axes in guess.axes.values() if axes and axes[0].endswith(" + 1")]
    size = next((size for size in counts if guess.holds(f"{size} + 1 == {name}.shape[0]")), None)
    guess.axes[name][0] = f"{size or guess.new_size(f'{name}_segments', len(guess.tensors[name]) - 1)} + 1"


def part_segments_from_rows(guess: Guess, name: str) -> None:
    """Give the segments of these offsets a size of their own, if each has one row by chance, as in a decode step."""
    size = guess.axes[name][0].removesuffix(" + 1")
    if not counts_up(guess.tensors[name].reshape(-1)) or size in guess.scalars.values():
        return
    places = [each for each in places_of(guess, size) if each.axis == 0 and each.name != name]
    if rows := _cut_by(guess, name, places):
        segments = guess.new_size(f"{name}_segments", guess.lengths[size])
        guess.axes[name][0] = f"{segments} + 1"
        for each in set(places) - set(rows):
            guess.axes[each.name][0] = segments


def _counts_integers(guess: Guess, size: str) -> bool:
    return any(axes[:1] == [size] and is_integer(guess.tensors[name].dtype) for name, axes in guess.axes.items())


def part_equal_offsets(guess: Guess, offsets: Mapping[str, bool]) -> set[str]:
    """Give two equal offsets a total each, if the later one may have longer segments. Return their names.

    The first test of an attention has as many keys as queries, and a chunked prefill does not.
    """
    parted = set()
    for one, other in itertools.combinations([x for x in guess.open_tensors(is_integer) if offsets.get(x)], 2):
        totals = [size for size in guess.free_sizes() if guess.holds(f"{size} == {other}[-1]")]
        places = [each for size in totals for each in places_of(guess, size) if each.axis == 0]
        is_equal = all(np.array_equal(call[one], call[other]) for call in guess.calls)
        if is_equal and len(totals) == 1 and (own := _cut_by(guess, other, places)):
            size = guess.new_size(f"{own[0].name}_0", guess.lengths[totals[0]])
            for name, _ in own:
                guess.axes[name][0] = size
            for each, name in ((totals[0], one), (size, other)):
                guess.sizes[each], guess.reasons[each] = f"{name}[-1]", "the rows that it cuts into segments"
            parted |= {one, other}
    return parted


def _cut_by(guess: Guess, name: str, places: Sequence[SizeUse]) -> list[SizeUse]:
    """Return the fewest axes that must grow when the segments of these offsets double."""
    doubled = guess.tensors[name] * 2
    for count in range(min(len(places), _MOST_CUT + 1)):
        for grown in itertools.combinations(places, count):
            if not guess.run({name: doubled, **grown_to(guess, grown, int(doubled.flat[-1]))}).rejection:
                return list(grown)
    return []


def find_formulas(guess: Guess, offsets: Collection[str], but: Collection[str]) -> None:
    names = [name for name in guess.open_tensors(is_integer) if name not in {*guess.written, *but}]
    for name in sorted(names, key=lambda name: (name not in offsets, -guess.tensors[name].size, -names.index(name))):
        array = guess.tensors[name]
        if lengths := _lengths_before(guess, name):
            guess.state(name, Equals(f"starts({lengths})"), "as in the examples")
            continue
        if array.size < _FEWEST_TO_MATCH - (name in offsets) or array.min() == array.max() or array.ndim > 2:
            continue
        _state_formula(guess, name, offsets)
    # Counts that the host needs are often given as a list.
    for name, items in guess.example.items():
        are_integers = type(items) is list and all(type(each) is int for each in items)
        if are_integers and name not in guess.domains and len(items) >= _FEWEST_TO_MATCH and len(set(items)) > 1:
            _state_formula(guess, name, offsets)


def _state_formula(guess: Guess, name: str, offsets: Collection[str]) -> None:
    if formula := next((each for each in _formulas(guess, name, offsets) if _gives(guess, each, name)), None):
        guess.state(name, Equals(formula), "as in the examples")


def _formulas(guess: Guess, name: str, offsets: Collection[str]) -> Iterator[str]:
    integers = [each for each, array in guess.tensors.items() if is_integer(array.dtype) and each not in guess.outs]
    sources = [
        each for each in integers if each.isidentifier() and name not in guess.needs(each) and _is_small(guess, each)
    ]
    for formula in _FORMULAS:
        seconds = sources[:_MOST_SOURCES] if "{b}" in formula else guess.lengths if "{s}" in formula else [""]
        for a, second in itertools.product(sources[: 4 * _MOST_SOURCES], seconds):
            # A running sum of running sums can match only by chance, and so can their blocks.
            if a == second or (a in offsets and formula.startswith(("starts", "cumsum", "ceil_div"))):
                continue
            # Sorted ids follow from their counts. The other way round, they would lose their order.
            if "bincount" in formula and _names_segments(guess.tensors[a]):
                continue
            if guess.tensors[a].any() and (second not in guess.tensors or guess.tensors[second].any()):
                yield formula.format(a=a, b=second, s=second)


def _names_segments(ids: Array) -> bool:
    steps = np.diff(ids.reshape(-1).astype(np.int64))
    return is_vector(ids) and bool((steps >= 0).all() and not steps.all())


def _is_small(guess: Guess, name: str) -> bool:
    array = guess.tensors[name]
    return bool(array.size and array.ndim and array.itemsize > 1 and np.abs(array).sum(dtype=np.float64) < 1 << 24)


def _gives(guess: Guess, formula: str, name: str) -> bool:
    """Return whether the formula gives this argument in every call.

    Only the last of some running sums may be left out, and only of a tensor.
    """

    def matches(known: Arguments) -> bool:
        try:
            value = value_of(formula, known)
        except DefinitionError:
            return False
        given = np.asarray(known[name])
        may_be_cut = formula.startswith("starts") and name in guess.tensors
        return value.size - given.size in (0, may_be_cut) and np.array_equal(fitted(value, given.shape), given)

    # A count from 0 is what many formulas give, and is no evidence for one.
    return not counts_up(np.ravel(guess.example[name])) and all(matches(guess.known_in(call)) for call in guess.calls)


def find_totals(guess: Guess, offsets: Collection[str]) -> set[str]:
    """Make sizes follow from the lengths that they sum up. Return the tensors that hold such lengths."""
    summed = set()
    for name in (name for name in guess.tensors if name not in guess.outs and _may_be_lengths(guess, name)):
        total = f"{name}[-1]" if name in offsets else f"sum({name})"
        equal = [
            size for size in guess.free_sizes() if size not in guess.needs(name) and guess.holds(f"{size} == {total}")
        ]
        leading = [
            size
            for size in equal
            if not guess.is_an_axis(size) or any(axes[:1] == [size] for axes in guess.axes.values())
        ]
        are_segments = name in offsets or bool(leading and _are_lengths(guess, name))
        # The sum of several different numbers is seldom another argument by chance.
        if are_segments or len(np.unique(guess.tensors[name])) > 2:
            _state_single_values(guess, total)
        if not are_segments:
            continue
        for size in leading or equal[:1]:
            guess.sizes[size], guess.reasons[size] = total, "as in the examples"
        if equal:
            summed |= guess.needs(name) & guess.tensors.keys()
    _count_flags(guess)
    for name in offsets:
        _state_longest(guess, f"max(diff({name}))")
    return summed


def _may_be_lengths(guess: Guess, name: str) -> bool:
    array = guess.tensors[name]
    # A jagged batch has a table of lengths: one for each feature of each sample.
    has_the_form = is_integer(array.dtype) and (is_vector(array) or array.ndim == 2)
    is_possible = bool(name.isidentifier() and has_the_form and array.size and array.min() >= 0)
    return is_possible and not _lengths_before(guess, name)


def _count_flags(guess: Guess) -> None:
    """Make a size follow from a mask, where the reference needs one row for each flag that is set."""
    for name in guess.open_tensors(lambda dtype: dtype.kind == "b"):
        flags, leading = guess.tensors[name], {axes[0] for axes in guess.axes.values() if axes}
        sizes = [size for size in guess.free_sizes() if size in leading - guess.needs(name)]
        if not name.isidentifier() or flags.all() or flags.sum() < 2:
            continue
        equal = [size for size in sizes if guess.holds(f"{size} == sum({name})")]
        one_more = flags.copy()
        one_more.flat[flags.argmin()] = True
        for size in equal if equal and guess.run({name: one_more}).rejection else ():
            guess.sizes[size], guess.reasons[size] = f"sum({name})", "the reference takes no other"


def _are_lengths(guess: Guess, name: str) -> bool:
    """Return whether a tensor whose sum is a size holds the lengths of segments.

    Other integers may have that sum by chance. One more item in the last segment would lie past the end.
    """
    if any(name in names_in(each) for domain in guess.domains.values() for each in domain.expressions()):
        return True
    longer = guess.tensors[name].copy()
    longer.flat[-1] += 1
    answer = guess.run({name: longer})
    is_only_summed = all(
        not guess.is_an_axis(size) for size in guess.lengths if guess.lengths[size] == guess.tensors[name].sum()
    )
    return longer.size > 1 and (
        bool(answer.rejection) or is_only_summed or not guess.has_effect({name: longer}, answer)
    )


def _state_single_values(guess: Guess, expression: str) -> None:
    for name in guess.open_tensors(is_integer):
        is_single = guess.tensors[name].size == 1 and name not in guess.written and name not in names_in(expression)
        if is_single and name.isidentifier() and guess.holds(f"{name} == {expression}"):
            guess.state(name, Equals(expression), "as in the examples")


def _state_longest(guess: Guess, expression: str) -> None:
    for name, size in guess.scalars.items():
        is_free = size in guess.free_sizes() and not guess.is_read(size)
        if is_free and guess.holds(f"{size} == {expression}") and not guess.has_effect({name: 2 * guess.example[name]}):
            guess.sizes[size], guess.reasons[size] = expression, "as in the examples"


def find_spare_rows(guess: Guess, name: str) -> None:
    """Make a size follow from some offsets, where they end before the tensors that they point into do."""
    total, slots = int(guess.tensors[name].reshape(-1)[-1]), guess.axes[name][0].removesuffix(" + 1")
    leading = {axes[0] for axes in guess.axes.values() if axes and slots not in axes}
    longer = [size for size in guess.free_sizes() if size in leading and total < guess.lengths[size] <= 4 * total]
    for size in sorted(longer, key=guess.lengths.__getitem__)[:1]:
        guess.sizes[size] = f"{name}[-1] + {guess.lengths[size] - total}"
        guess.reasons[size] = "the example has spare rows"
