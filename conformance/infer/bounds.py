"""The range of one integer tensor. The reference shows it by what it rejects, and by where it stops listening."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache

import numpy as np

from conformance.infer.guess import Guess, counts_up, is_integer, is_vector, last_true
from conformance.infer.resizing import grown_to, places_of
from conformance.judge.oracles.vetting import Answer, Rejection
from conformance.session.runner.vetter import same_results
from conformance.spec.call import Arguments
from conformance.spec.dtypes import Array
from conformance.spec.expressions import names_in

_FARTHEST = 1 << 15
_MOST_TERMS, _MOST_TRIED = 5, 8
# By size in bytes. Each is past what a float32, or an int32, can hold, and two of them still add up.
_LARGE = {4: 1 << 26, 8: 1 << 40}
# A value that is this many times smaller than a size shows nothing about that size.
_FAR_BELOW = 8


class Use(Enum):
    INDEX = auto()
    LENGTH = auto()
    DATA = auto()


@dataclass
class Bound:
    use: Use
    terms: list[str] = field(default_factory=list)  # no value is above any of these expressions
    reason: str = ""
    is_enforced: bool = True  # the reference rejects any more

    @property
    def high(self) -> int | str:
        text = self.terms[0] if len(self.terms) == 1 else f"min({', '.join(self.terms)})"
        return int(text) if text.isdigit() else text


class Column:
    """The values of an integer tensor apart from its padding, or the lengths between some offsets."""

    def __init__(self, guess: Guess, name: str, from_zero: bool | None, pad: int | None) -> None:
        self.guess, self.name, self.from_zero, self.array = guess, name, from_zero, guess.tensors[name]
        self.values = self.values_in(guess.example)
        self.is_real = self.values != pad
        real = np.concatenate([each[each != pad] for each in map(self.values_in, guess.calls)])
        self.least, self.most = int(self.values[self.is_real].min()), int(self.values[self.is_real].max())
        self.lowest, self.highest = int(real.min()), int(real.max())  # in any example
        self._at = cache(self._run_with)
        # A probe changes every value, unless they must differ. Then it changes the largest.
        self._probed = self.is_real
        if self._at(self.most).rejection:
            self._probed = np.zeros(self.values.shape, bool)
            self._probed.flat[np.where(self.is_real, self.values, self.least).argmax()] = True

    @property
    def expression(self) -> str:
        return self.name if self.from_zero is None else f"diff({self.name})" if self.from_zero else ""

    @property
    def counts_up(self) -> bool:
        return self.values.size > 2 and counts_up(self.values)

    def values_in(self, call: Arguments) -> Array:
        values = np.asarray(call[self.name], np.int64)
        return values if self.from_zero is None else np.diff(values.reshape(-1), prepend=0)[int(self.from_zero) :]

    def as_argument(self, values: Array) -> Arguments:
        if self.from_zero is not None:
            values = np.cumsum(np.append(0, values))[int(not self.from_zero) :].reshape(self.array.shape)
        return {self.name: np.asarray(values).astype(self.array.dtype)}

    def _run_with(self, value: int) -> Answer:
        return self.guess.run(self._set_to(value))

    def _set_to(self, value: int) -> Arguments:
        return self.as_argument(np.where(self._probed, value, self.values))

    def takes(self, value: int) -> bool:
        return not self._at(value).rejection

    def takes_zero(self) -> bool:
        """Return whether a value may be zero. A divisor may not, although NumPy lets it."""
        zeros = {**self.guess.given, **self._set_to(0)}
        query = replace(self.guess.vetter.query(zeros), is_quick=True, may_divide_by_zero=False)
        return self.takes(0) and not self.guess.vetter.ask([query])[0].rejection

    def tells_apart(self, one: int, other: int) -> bool:
        return not same_results(self.guess.given, self._at(one), self.guess.given, self._at(other))

    def upper_bound(self) -> Bound:
        sizes = dict(self._candidates())
        far = min(2 * min(max(sizes.values(), default=0), _FARTHEST) + 3, np.iinfo(self.array.dtype).max)
        if far <= self.most or self.least < 0:
            return self._as_counts() or Bound(Use.DATA)
        if self._at(far).rejection is Rejection.GIVES_NOTHING and (bound := self._as_counts()):
            return bound
        if self._at(far).rejection not in (None, Rejection.TOO_MUCH_WORK):
            return self._at_limit(last_true(self.takes, self.most, far), sizes, "the reference takes no more")
        if self.takes(far) and (limit := self._last_that_counts(sorted(set(sizes.values())), far)) is not None:
            return self._at_limit(limit, sizes, "the reference ignores any more")
        if bound := self._as_counts():
            return bound
        shown = self.shown_bound(self.from_zero is not None)
        # Ids that are only copied may still be counted by the kernel, if it is told how many there are.
        is_told = any(name in self.guess.scalars.values() for term in shown.terms for name in names_in(term))
        return Bound(Use.DATA) if not is_told and self.largest_carried() else shown

    def _as_counts(self) -> Bound | None:
        """Return a bound if the values set the size of a result. They are then lengths, and a new size bounds them."""
        guess = self.guess
        if self.from_zero is not None or self.least < 0 or self.most < 2:
            return None
        answers = [guess.vetter.usual, *(guess.run(self.as_argument(self.values + more)) for more in (1, 2))]
        if any(each.rejection for each in answers) or not answers[0].shapes != answers[1].shapes != answers[2].shapes:
            return None
        longest = self.shown_bound(are_lengths=True).terms or [guess.new_size(f"longest_{self.name}", self.most)]
        return Bound(Use.LENGTH, longest, "the size of a result follows from it")

    def _candidates(self) -> Iterator[tuple[str, int]]:
        guess = self.guess
        sizes = {size: length for size, length in guess.lengths.items() if self.name not in guess.needs(size)}
        products = itertools.combinations_with_replacement([size for size in sizes if sizes[size] > 1], 2)
        for expression, value in (*sizes.items(), *((f"{a} * {b}", sizes[a] * sizes[b]) for a, b in products)):
            if value >= self.most:
                yield expression, value

    def _last_that_counts(self, sizes: list[int], far: int) -> int | None:
        """Return the value past which the result stops changing, or None.

        A mask or a comparison takes any value, and treats all those past a size alike.
        """
        size = next((size for size in sizes[:_MOST_TRIED] if not self.tells_apart(size, far)), None)
        if size is None or size < 2:
            return None
        if not self.tells_apart(size - 1, far):
            return size - 1 if self.most < size and self.tells_apart(size - 2, far) else None
        # An id that matches nothing gives the same on either side of its range. A length does not.
        return size - 1 if self.most < size and self.array.dtype.kind == "i" and not self.tells_apart(-1, far) else size

    def _at_limit(self, limit: int, sizes: dict[str, int], reason: str) -> Bound:
        options = [
            (Use.INDEX, [f"{each} - 1" for each, value in sizes.items() if value == limit + 1]),
            (Use.LENGTH, [each for each, value in sizes.items() if value == limit]),
        ]
        found, is_enforced = [], not self.takes(limit + 1)
        options.sort(key=lambda option: all("*" in each for each in option[1]))
        for use, terms in (*options, (Use.LENGTH, list(self._what_others_leave(limit, sizes)))):
            if terms := [each for each in terms if self._fits(each)]:
                found.append(Bound(use, terms[:_MOST_TERMS], reason, is_enforced))
                if proven := self._lifted_by_their_sizes(terms, limit, is_enforced):
                    return Bound(use, proven[:_MOST_TERMS], reason, is_enforced)
        # Code with no checks breaks down only at the end of a whole tensor, which is no bound of the op.
        if not found or (self.guess.vetter.is_kernel and "*" in found[0].terms[0]):
            found = [each for each in [self.shown_bound(are_lengths=self.least > 0)] if each.terms] + found
        if found:
            return found[0]
        return Bound(Use.INDEX if self.least == 0 else Use.LENGTH, [str(limit)], reason)

    def _lifted_by_their_sizes(self, terms: list[str], limit: int, is_enforced: bool) -> list[str]:
        """Return the terms whose sizes, when doubled, let the reference take a larger value, and heed it.

        Round sizes are often equal by chance. The true bound rises when one of its sizes grows, and only then.
        """

        @cache
        def lifts(size: str) -> bool | None:
            grown = grown_to(self.guess, places_of(self.guess, size))
            if self.name in grown or self.guess.run(grown).rejection:
                return None
            beyond = self.guess.run({**grown, **self._set_to(limit + 1)})
            if beyond.rejection or is_enforced:
                return not beyond.rejection
            given = {**self.guess.given, **grown}
            return not same_results(given, beyond, given, self.guess.run({**grown, **self._set_to(2 * limit)}))

        effects = {
            term: [lifts(size) for size in names_in(term.partition(" - ")[0])] for term in terms[: 4 * _MOST_TERMS]
        }
        return [term for term, each in effects.items() if any(each) and False not in each]

    def _what_others_leave(self, limit: int, sizes: dict[str, int]) -> Iterator[str]:
        """Yield bounds of the form `size - other`, as for a start that must leave room for its length."""
        guess = self.guess
        others = {size: length for size, length in guess.lengths.items() if self.name not in guess.needs(size)}
        for name, array in guess.tensors.items():
            if (
                name.isidentifier()
                and is_integer(array.dtype)
                and is_vector(array)
                and self.name not in guess.needs(name)
            ):
                if len(array) == len(self.values) + 1:
                    others = {f"diff({name})": int(np.diff(array.reshape(-1)).max(initial=0)), **others}
                elif len(array) == len(self.values) > 0:
                    others = {name: int(array.max()), **others}
        differences = [
            (size, other, value - others[other] - limit)
            for size, value in sizes.items()
            for other in others
            if other != size
        ]
        for spare in (0, 1):
            found = [f"{size} - {other}{' - 1' * spare}" for size, other, left in differences if left == spare]
            yield from found
            if found:
                return

    def _fits(self, bound: str) -> bool:
        """Return whether every example obeys the bound."""
        limits = [np.ravel(self.guess.value_in(bound, call)) for call in self.guess.calls]
        peaks = [np.where(x < 0, 0, x) for x in map(self.values_in, self.guess.calls)]
        return all(
            limit.size in (1, x.size) and (x.reshape(-1) <= limit).all() for limit, x in zip(limits, peaks, strict=True)
        )

    def shown_bound(self, are_lengths: bool = False) -> Bound:
        """Return a size that the values come near, although the reference takes larger ones."""
        guess, axes = self.guess, self.guess.axes[self.name]
        slots = axes[0].removesuffix(" + 1") if axes and is_vector(self.array) else None
        widths = {each[1] for each in guess.axes.values() if len(each) > 1 and each[0] == slots}
        widths = set() if self.counts_up else widths
        ignored = {
            size
            for name, size in guess.scalars.items()
            # A scalar for the longest length may equal an axis by chance. It must still bound the lengths.
            if not guess.is_an_axis(size) or (are_lengths and guess.example[name] == self.most)
            if not guess.has_effect({name: 2 * guess.example[name]})
        }
        plain = sorted((value, size) for size, value in self._candidates() if "*" not in size and size != slots)
        for value, size in plain if self.most > 1 else ():
            is_meant = size in widths | ignored and self.most * _FAR_BELOW > value
            is_reached = self.from_zero is None and self.values.size >= 4 * _FAR_BELOW and value - self.most <= 1
            is_reached &= size in guess.scalars.values() or value > _FAR_BELOW
            if (is_meant or is_reached) and self._fits(size):
                is_index = not are_lengths and self._fits(f"{size} - 1")
                return Bound(
                    Use.INDEX if is_index and not self.least else Use.LENGTH,
                    [f"{size} - 1" if is_index else size],
                    "as in the examples",
                    is_enforced=False,
                )
        return Bound(Use.DATA)

    def lower_bound(self) -> int | str:
        """Return the least that a length may be."""
        if self.name in self.guess.hints.unused:  # the kernel may divide by it
            return min(self.lowest, 1)
        # If all the lengths are zero, the result may be empty. One of them still may be.
        if self.least == 0 or self._at(0).rejection in (None, Rejection.GIVES_NOTHING):
            return 0
        least = last_true(self.takes, self.least, 0) if self.takes(self.least) else self.least
        sizes = (
            size
            for size, length in self.guess.lengths.items()
            if length == least > 1 and self.name not in self.guess.needs(size)
        )
        return next(sizes, least)

    def mark_that_is_tested(self, is_counted: bool) -> int | None:
        """Return a negative value that the examples lack, and that the reference treats as a mark, such as padding.

        If the values are counted with, any negative one changes the result. Then only a test of this name shows it.
        """
        hints = self.guess.hints
        tested = [*hints.compared.get(self.name, ()), *([-1] if hints.tests_a_sign and not is_counted else [])]
        is_signed = self.array.dtype.kind == "i" and self.from_zero is None and self.lowest >= 0
        marks = (x for x in tested if is_signed and type(x) is int and np.iinfo(self.array.dtype).min <= x < 0)
        return next((each for each in marks if self.takes(each) and self.tells_apart(each, self.most)), None)

    def matters_when_small(self) -> bool:
        """Return whether values that have no effect get one once they are small, as a count of steps may."""
        own = self.as_argument(np.where(self.is_real, 1, self.values))
        if self.from_zero is not None or self.highest <= 1 or (answer := self.guess.run(own)).rejection:
            return False
        return self.guess.has_effect(own, answer)

    def largest_carried(self) -> int | None:
        """Return a large bound if the values are only copied or added, so that they reach an output about as large."""
        if (large := _LARGE.get(self.array.itemsize)) is None or self.from_zero is not None or self.most >= large:
            return None
        answer = self.guess.run(self.as_argument(np.where(self.values > 0, self.values + large, self.values)))
        peaks = []
        for output, array in answer.outputs.items():
            # What the op leaves alone says nothing.
            is_written = (
                self.guess.vetter.usual.outputs.get(output, self.array) != self.array if output == self.name else True
            )
            peaks += [int(array.max(initial=0, where=is_written))] if is_integer(array.dtype) else []
        return large if not answer.rejection and large // 2 <= max(peaks, default=0) <= 4 * large else None
