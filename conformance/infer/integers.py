"""The domains of integer and flag tensors."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from conformance.cases.domains.integers import BlockTable, Ints, Offsets
from conformance.cases.domains.listed import Equals, Flags, RowsOf
from conformance.infer.bounds import Bound, Column, Use
from conformance.infer.comparands import find_comparands, share_ranges
from conformance.infer.guess import CHANCE, Guess, is_integer, is_vector
from conformance.infer.indices import index_domains, keep_indices_apart
from conformance.infer.ragged import find_spare_rows
from conformance.spec.case import edge_param
from conformance.spec.domain import Domain
from conformance.spec.dtypes import is_float
from conformance.spec.expressions import names_in

# So many tensors with so few slots obey rules that no example can show, and that a correct kernel relies on.
_TENSORS_OF_A_STATE, _SLOTS_THAT_SHOW_RULES = 6, 16
_DRAWS_THAT_MUST_PASS, _FEW_LENGTHS = 5, 3
# Past what float16 can count. An angle of this size still fits the limits of float32.
_FAR_POSITION = 2101
STATE = "part of a state, whose rules so few slots cannot show"


def slots_of_a_state(guess: Guess) -> str | None:
    inputs = guess.open_tensors(lambda dtype: not is_float(dtype))
    counts = Counter(
        guess.axes[name][0] for name in inputs if guess.axes[name] and guess.axes[name][0] in guess.lengths
    )
    return next(
        (
            size
            for size, count in counts.most_common(1)
            if count >= _TENSORS_OF_A_STATE and guess.lengths[size] < _SLOTS_THAT_SHOW_RULES
        ),
        None,
    )


def keep_a_state(guess: Guess, offsets: Mapping[str, bool], summed: set[str]) -> None:
    for name in guess.open_tensors(lambda dtype: not is_float(dtype)):
        guess.state(name, rows_of(guess, name, offsets.get(name)), STATE)
        if name in offsets and name not in summed:
            find_spare_rows(guess, name)


def rows_of(guess: Guess, name: str, from_zero: bool | None) -> Domain:
    array = guess.tensors[name]
    return (
        RowsOf(array)
        if from_zero is None
        else Offsets(RowsOf(np.diff(array.reshape(-1), prepend=0)[from_zero:].astype(array.dtype)), from_zero)
    )


class Integers:
    """Finds the domains of the integer and flag tensors.

    `offsets` says which tensors are running sums, and `summed` which hold lengths that a size follows from.
    """

    def __init__(self, guess: Guess, offsets: Mapping[str, bool], summed: set[str]) -> None:
        self._guess, self._offsets, self._summed = guess, offsets, summed
        self._bounds: dict[str, Bound] = {}
        self._columns: dict[str, Column] = {}
        self._compared: set[str] = set()

    def state_domains(self) -> None:
        guess = self._guess
        for name in guess.open_tensors(lambda dtype: dtype.kind == "b"):
            share = round(float(guess.tensors[name].mean()), 2) if guess.tensors[name].size else 0.5
            guess.state(name, Flags(), usual=Flags(share if 0 < share < 1 else 0.75 if share else 0.25))
        names = guess.open_tensors(is_integer)
        comparands = find_comparands(guess, but=self._offsets)
        self._compared = {each.name for each in comparands}
        tables = {name: found for name in names if (found := self._filling(name, names))}
        for name, (_, lengths, block, _) in tables.items():
            capacity = f"{guess.axes[name][1]} * {block}".removesuffix(" * 1")
            self._bounds[lengths] = Bound(Use.LENGTH, [capacity], f"{name} has no more entries")
        # Offsets come first, so that other tensors can leave room for their segments.
        for name in sorted(names, key=lambda name: name not in self._offsets):
            self._state(name, tables[name][3] if name in tables else self._pad(name))
        for name, (used, *_, pad) in tables.items():
            if isinstance(valid := guess.domains[name], Ints) and isinstance(
                usual := guess.usual.get(name, valid), Ints
            ):
                ids, usual_ids = (BlockTable(replace(each, pad=pad, sorted=False), used) for each in (valid, usual))
                guess.state(name, ids, "filled as far as its lengths need, as in the examples", usual_ids)
        share_ranges(guess, comparands, [name for name, bound in self._bounds.items() if bound.use is Use.DATA])
        self._state_orders()
        keep_indices_apart(guess, [name for name, bound in self._bounds.items() if bound.use is Use.INDEX])

    def _filling(self, name: str, names: list[str]) -> tuple[str, str, str, int] | None:
        """For a padded table, return the entries that each row uses, their lengths and block, and the padding."""
        guess, table = self._guess, self._guess.tensors[name]
        vectors = [
            each
            for each in names
            if each.isidentifier() and each not in self._offsets and is_vector(guess.tensors[each])
        ]
        for lengths, block in itertools.product(
            vectors if table.ndim == 2 and table.size else (), ["1", *guess.lengths]
        ):
            used = lengths if block == "1" else f"ceil_div({lengths}, {block})"
            if lengths == name or guess.axes[lengths][0] != guess.axes[name][0]:
                continue
            is_used = np.arange(table.shape[1]) < guess.value_in(used).reshape(-1, 1)
            spare, entries = np.unique(table[~is_used]), table[is_used]
            # One 0 is as likely to be an id.
            is_padding = len(spare) == 1 and (spare[0] < 0 or (spare[0] == 0 and (~is_used).sum() > 1))
            if is_padding and entries.size and (entries <= spare[0]).sum() <= (spare[0] == 0):
                return used, lengths, block, int(spare[0])
        return None

    def _pad(self, name: str) -> int | None:
        """Return the likely padding: the one negative value, or a repeated largest one beside distinct values."""
        array = self._guess.tensors[name]
        values, counts = np.unique(array, return_counts=True)
        if array.itemsize == 1 or len(values) < 2 or name in self._offsets:
            return None
        if values[0] < 0 <= values[1]:
            return int(values[0])
        return int(values[-1]) if len(values) > 4 and counts[-1] > 2 and counts[:-1].max() == 1 else None

    def _state(self, name: str, pad: int | None) -> None:
        guess, array, from_zero = self._guess, self._guess.tensors[name], self._offsets.get(name)
        is_constant = not array.size or array.min() == array.max()
        if not array.size or (is_constant and (array.min() < 0 or name in guess.written)) or (pad or 0) > 0:
            return guess.keep_rows(name, "nothing shows what else it may hold")
        column = self._columns[name] = Column(guess, name, from_zero, pad)
        if size := self._size_that_it_holds(name):
            return guess.state(name, Ints(0, size), "it counts no more than there are", Equals(size))
        is_bounded_by_a_table = name in self._bounds
        bound = self._bounds[name] = self._bounds.get(name) or self._bound(column)
        valid: Domain
        usual: Domain
        if bound.use is Use.INDEX:
            valid, usual, reason = index_domains(column, bound, pad)
        elif bound.use is Use.LENGTH:
            is_probed = name not in self._summed and not is_bounded_by_a_table
            low = column.lower_bound() if is_probed else 0
            mark = column.mark_that_is_tested(is_counted=True) if is_probed and pad is None else pad
            valid, reason = Ints(low, bound.high, pad=mark), bound.reason
            usual = Ints(low or min(column.lowest, 1), bound.high, pad=pad)
        else:
            valid, usual, reason = self._data(column, pad)
        wrapped = [each if from_zero is None else Offsets(each, from_zero) for each in (valid, usual)]
        return guess.state(name, wrapped[0], reason, wrapped[1])

    def _size_that_it_holds(self, name: str) -> str | None:
        """Return the size that a tensor of one integer equals, or None. Such a tensor may count the slots in use."""
        guess = self._guess
        leading = (axes[0] for axes in guess.axes.values() if axes and axes[0] in guess.free_sizes())
        is_single = guess.tensors[name].size == 1 and guess.axes[name] in ([], ["1"]) and name.isidentifier()
        return next((size for size in leading if is_single and guess.holds(f"{name} == {size}")), None)

    def _bound(self, column: Column) -> Bound:
        guess, name = self._guess, column.name
        if name not in self._summed and not _is_quantized(column):
            bound = column.upper_bound()
            if column.from_zero is None:
                return bound
            if bound.terms and not bound.terms[0].isdigit():
                return replace(bound, use=Use.LENGTH)
            if bound.terms:
                find_spare_rows(guess, name)
        elif name not in self._summed:
            return Bound(Use.DATA)
        shown = column.shown_bound(are_lengths=True)
        if shown.terms:
            return replace(shown, use=Use.LENGTH)
        longest = guess.new_size(f"longest_{name}", max(column.most, 1))
        return Bound(Use.LENGTH, [longest], "the lengths of the segments", is_enforced=False)

    def _data(self, column: Column, pad: int | None) -> tuple[Domain, Domain, str]:
        array, limits = column.array, np.iinfo(column.array.dtype)
        low, high = column.lowest, column.highest
        if _is_quantized(column):
            # Values that fill most of some bits may fill them all.
            top = min((1 << max(high, -low - 1).bit_length()) - 1, limits.max)
            usual = Ints(0 if low >= 0 else -top, top)
            # The sign of a word of flags is one more flag.
            is_signed = low < 0 or (top == limits.max and limits.min < 0 and self._guess.hints.works_on_bits)
            return Ints(-top - 1 if is_signed else 0, top), usual, "as many bits as in the examples"
        is_counted = self._guess.has_effect(column.as_argument(column.values + 1))
        mark = column.mark_that_is_tested(is_counted) if pad is None else None
        pad = pad if mark is None else mark
        if not is_counted:
            if mark is not None or column.name in self._compared or column.matters_when_small():
                least = min(low, 0 if pad != 0 and column.takes_zero() else 1)
                return Ints(least, high, pad=pad), RowsOf(array), "it is only compared"
            return RowsOf(array), RowsOf(array), "the reference shows nothing about it"
        if large := column.largest_carried():
            return Ints(-large if low < 0 else min(low, 1), large, pad=pad), RowsOf(array), "it is only copied or added"
        if low == high:
            low, high = min(low, 1), min(max(2 * high, 7), limits.max)
        if column.counts_up and column.takes(_FAR_POSITION) and limits.max >= _FAR_POSITION:
            return Ints(0, max(high, _FAR_POSITION), pad=pad), RowsOf(array), "`arange` says nothing about its range"
        # A padded slot has a length of zero, and an example seldom has such a slot.
        if low > 0 and pad != 0 and column.takes_zero():
            low = 0
        elif low > 1 and column.takes(1):
            low = 1
        return Ints(low, high, pad=pad), RowsOf(array), "up to the largest in the examples"

    def _state_orders(self) -> None:
        """Bound one vector by another where it is at most that one in each slot, as one length may be."""
        guess = self._guess
        columns = [
            each
            for each in self._columns.values()
            if each.name in self._bounds and each.values.size > 1 and is_vector(each.array) and each.name.isidentifier()
        ]
        for one, other in itertools.permutations(columns, 2):
            slots = {guess.axes[each.name][0].removesuffix(" + 1") for each in (one, other)}
            if len(slots) > 1 or not other.expression or one.name in guess.needs(other.name) or not one.values.any():
                continue
            if not all((one.values_in(call).ravel() <= other.values_in(call).ravel()).all() for call in guess.calls):
                continue
            # Such as those of the queries and the keys. Few slots cannot show it, and a reference seldom checks it.
            lengths = [each for each in columns if self._bounds[each.name].use is Use.LENGTH]
            lengths = [each for each in lengths if guess.axes[each.name][0].removesuffix(" + 1") in slots]
            are_lengths = {one, other} <= set(lengths) and len(lengths) <= _FEW_LENGTHS
            by_chance = float((one.values.reshape(-1, 1)[:256] <= other.values.ravel()[:256]).mean()) ** one.values.size
            is_shown = by_chance < CHANCE / math.comb(len(columns), 2)
            if (are_lengths or is_shown) and (valid := _ints_in(guess.domains[one.name])) and not valid.distinct:
                terms = self._bounds[one.name].terms or [str(valid.high)]
                self._bounds[one.name].terms = [*terms, other.expression]
                self._restate(one.name)
                guess.reasons[one.name] = f"at most {other.expression}, as in the examples"
                self._let_fall(other.name, one.most)

    def _let_fall(self, name: str, floor: int) -> None:
        """Drop a lower bound that only the largest value of a smaller vector has set. That vector now falls with it."""
        guess = self._guess
        valid, usual = guess.domains[name], guess.usual.get(name, guess.domains[name])
        if not (isinstance(valid, Ints) and isinstance(usual, Ints)):
            return
        if isinstance(low := guess.lengths.get(str(valid.low), valid.low), int) and 1 < low <= floor:
            guess.state(name, replace(valid, low=0), guess.reasons[name], replace(usual, low=1))

    def _restate(self, name: str) -> None:
        guess, high = self._guess, self._bounds[name].high
        valid = _with_high(guess.domains[name], high)
        usual = guess.usual.get(name, valid)
        guess.state(
            name, valid, guess.reasons[name], valid if isinstance(usual, RowsOf) else usual and _with_high(usual, high)
        )

    def keep_what_cannot_be_drawn(self, but: Collection[str]) -> None:
        """Make tensors keep the example's rows where the reference rejects new values.

        Rules that were not found may tie tensors together. A step may still move some values.
        """
        guess = self._guess
        if self._draws_pass():
            return
        names = [name for name in guess.domains if name in guess.tensors and not is_float(guess.tensors[name].dtype)]
        names = [name for name in names if name not in but and not isinstance(guess.domains[name], Equals)]
        wanted = {name: guess.usual.get(name) for name in names}
        guess.usual |= {name: rows_of(guess, name, self._offsets.get(name)) for name in names}
        for name in names:
            kept = guess.usual.pop(name)
            guess.usual |= {name: wanted[name]} if wanted[name] else {}
            if not self._draws_pass():
                guess.usual[name] = kept
                guess.reasons[name] = "the reference rejects most other values"

    def _draws_pass(self) -> bool:
        return not any(
            self._guess.drawn({"draw": 1 + number}, number % 3).rejection for number in range(_DRAWS_THAT_MUST_PASS)
        )

    def count_new_tokens(self, but: Collection[str]) -> None:
        """Raise the lower bound of lengths to the number of new tokens.

        Where each slot brings several tokens, and no length is below their number, the lengths count them.
        """
        guess = self._guess
        for name, column in self._columns.items():
            valid, usual = guess.domains[name], guess.usual.get(name, guess.domains[name])
            is_a_length = (
                name in self._bounds and self._bounds[name].use is Use.LENGTH and name not in {*self._summed, *but}
            )
            if not (is_a_length and isinstance(valid, Ints) and isinstance(usual, Ints) and is_vector(column.array)):
                continue
            counts = (
                each
                for each in _tokens_per_slot(guess, guess.axes[name][0], valid.high)
                if each not in guess.needs(name)
            )
            if count := next((each for each in counts if guess.lengths[each] <= column.lowest), None):
                valid = replace(valid, low=f"{count} if {count} > 1 else {valid.low}")
                guess.state(name, valid, f"{guess.reasons[name]}; it counts the new tokens", replace(usual, low=count))

    def drop_idle_terms(self, but: Collection[str]) -> None:
        """Drop the terms of each bound that the reference does not need, where it would reject a value past one.

        Several sizes may equal a bound in the example.
        """
        for name, bound in self._bounds.items():
            if name in self._guess.hints.unused or not bound.is_enforced:
                continue
            for term in reversed([each for each in bound.terms if self._guess.lengths.keys() >= set(names_in(each))]):
                before = list(bound.terms)
                if len(before) > 1 and name not in but and _ints_in(self._guess.domains[name]):
                    bound.terms.remove(term)
                    self._restate(name)
                    if not self._is_safe_without(name, term):
                        bound.terms = before
                        self._restate(name)

    def _is_safe_without(self, name: str, term: str) -> bool:
        guess, is_tried = self._guess, False
        edge = {edge_param(name): "highest"} if "highest" in guess.domains[name].edges(None, True) else {}
        for size in (
            size
            for size in guess.free_sizes()
            if any(size in guess.needs(each) for each in names_in(" + ".join([term, *self._bounds[name].terms])))
        ):
            for length in (2 * guess.lengths[size], guess.lengths[size] // 2):
                if not isinstance(made := guess.case_of({size: length}), tuple):
                    continue
                known = {**guess.known_in(made[1]), **made[0]}
                if np.max(guess.value_in(str(self._bounds[name].high), known)) > guess.value_in(term, known):
                    if guess.drawn({size: length, **edge}).rejection or guess.drawn({size: length}, call=1).rejection:
                        return False
                    is_tried = True
        return is_tried


def _tokens_per_slot(guess: Guess, slots: str, longest: object) -> Iterator[str]:
    """Yield the sizes that may be `tokens` in `[slots * tokens, ...]` or `[slots, tokens, heads, width]`.

    A tensor with an axis for the `longest` length holds all the tokens, and not only new ones.
    """
    for axes in (axes for name, axes in guess.axes.items() if len(axes) > 1 and name not in guess.hints.unused):
        factors = str(guess.sizes.get(axes[0])).split(" * ")
        if slots in factors:
            yield from (each for each in factors if each != slots and each in guess.lengths)
        elif axes[0] == slots and len(axes) >= 4 and axes[1] in guess.lengths and longest not in axes:
            yield axes[1]


def _is_quantized(column: Column) -> bool:
    is_wide = max(column.highest, -column.lowest) >= 1 << 24
    return is_wide or (column.array.itemsize == 1 and column.array.ndim > 1 and len(np.unique(column.array)) > 16)


def _ints_in(domain: Domain) -> Ints | None:
    inner = getattr(domain, "lengths", None) or getattr(domain, "ids", domain)
    return inner if isinstance(inner, Ints) else None


def _with_high(domain: Domain, high: int | str) -> Domain:
    if isinstance(domain, Ints):
        return replace(domain, high=high)
    for field in ("lengths", "ids"):
        if isinstance(inner := getattr(domain, field, None), Ints):
            return replace(domain, **{field: replace(inner, high=high)})  # type: ignore[type-var]
    return domain
