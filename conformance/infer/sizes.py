"""How sizes follow from each other, and how far each may go. The reference shows it by what it rejects."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from conformance.cases.domains.integers import Apart, BlockTable, Ints
from conformance.infer.axes import counts_parts
from conformance.infer.guess import Guess, is_integer, last_true
from conformance.judge.oracles.vetting import Answer, Rejection
from conformance.spec.dtypes import is_float
from conformance.spec.expressions import ceil_div, names_in
from conformance.spec.sizes import Size

_NEEDED, _NO_MORE = "the reference takes no other", "the reference takes no more"
_FORMULAS = {
    1: ("{0} + 1", "{0} - 1", "{0} // 2 + 1"),
    2: ("ceil_div({0}, {1})", "{0} + {1}", "{0} + {1} - 1", "{0} + 2 * {1}", "{0} - {1} + 1"),
    3: ("({0} + 2 * {1}) * {2}", "({0} + {1}) * {2}", "{0} + {1} + {2}"),
}
_MOST_PROBES, _MOST_TOGETHER, _MOST_OPERANDS = 240, 6, 10
# A ratio this large between two axes is a block, which kernels build in. A smaller one is a group, which they do not.
_BLOCK = 16
_FAR = 300


class Sizes:
    def __init__(self, guess: Guess) -> None:
        self._guess, self._lengths = guess, guess.lengths
        self._answers: dict[object, Answer] = {}
        self._draws_integers = any(not is_float(each.dtype) for each in guess.tensors.values())

    def _answer(self, steps: Mapping[str, int]) -> Answer:
        key = (frozenset(steps.items()), repr(self._guess.sizes))
        if key not in self._answers:
            # The values of one draw may be to blame.
            first = self._guess.drawn(steps)
            self._answers[key] = self._guess.drawn(steps, call=1) if first.rejection and self._draws_integers else first
        return self._answers[key]

    def _takes(self, steps: Mapping[str, int]) -> bool:
        return not self._answer(steps).rejection

    def make_room_for_distinct_values(self) -> None:
        """Make a size that distinct indices point into grow with their number, as a cache does with its block table."""
        guess = self._guess
        # Indices that must keep apart from others need twice the room, so they come first.
        for name, domain in sorted(guess.domains.items(), key=lambda each: not isinstance(each[1], Apart)):
            ids = domain.ids if isinstance(domain, Apart | BlockTable) else domain
            if not isinstance(ids, Ints) or not ids.distinct or not isinstance(ids.high, str) or name not in guess.axes:
                continue
            axes = [each for each in guess.axes[name][-1 if ids.distinct == "rows" else 0 :] if each != "1"]
            count = " * ".join(
                ["2"] * isinstance(domain, Apart) + [f"({each})" if " " in each else each for each in axes]
            )
            pool, *others = names_in(ids.high)
            if (
                count
                and pool in guess.free_sizes()
                and pool not in guess.needs(name) - {*names_in(ids.high)}
                and pool not in axes
            ):
                per_row = f"ceil_div({count}, {others[0]})" if len(others) == 1 and "*" in ids.high else count
                self._at_least(pool, per_row, f"room for the values of {name}")

    def _at_least(self, size: str, needed: str, reason: str) -> None:
        guess = self._guess
        if any(size in guess.needs(each) for each in names_in(needed)):
            return
        smaller = guess.sizes.get(needed)
        if isinstance(smaller, Size) and smaller.max is None and isinstance(guess.sizes[size], Size):
            guess.sizes[needed], guess.reasons[needed] = replace(smaller, max=size), reason
        elif not any(isinstance(each, Size) and each.max == size for each in guess.sizes.values()):
            least = guess.new_size(f"least_{size}", self._lengths[size])
            guess.sizes[least] = guess.sizes[size] if isinstance(guess.sizes[size], Size) else Size()
            guess.sizes[size], guess.reasons[size] = f"max({least}, {needed})", reason

    def find_formulas(self) -> None:
        """Find the sizes that follow from others by a formula.

        Only sizes that the reference does not let grow alone can be operands.
        """
        guess = self._guess
        tied = [size for size in guess.free_sizes() if not self._is_free(size)]
        measured = [size for size, each in guess.sizes.items() if isinstance(each, str)]
        for size in sorted(guess.free_sizes(), key=lambda size: size in guess.scalars.values()):
            operands = [
                each
                for each in dict.fromkeys([*tied, *guess.free_sizes()])
                if each != size and each in guess.free_sizes()
            ]
            for formula in self._formulas(size, operands[:_MOST_OPERANDS], measured) if tied else ():
                if size in guess.free_sizes() and guess.holds(f"{size} == {formula}") and self._follows(size, formula):
                    guess.sizes[size], guess.reasons[size] = formula, _NEEDED
                    break

    def _is_free(self, size: str) -> bool:
        length = self._lengths[size]
        return all(self._takes({size: each}) for each in {length + 1, max(length - 1, 1), 2 * length})

    def _can_change(self, size: str) -> bool:
        return any(self._takes({size: each}) for each in (2 * self._lengths[size], max(self._lengths[size] // 2, 1)))

    def _formulas(self, size: str, operands: Sequence[str], measured: Sequence[str]) -> Iterator[str]:
        guess, length = self._guess, self._lengths[size]
        if any(isinstance(each, Size) and each.max == size for each in guess.sizes.values()) or not guess.is_an_axis(
            size
        ):
            return
        if self._takes({size: length - 1}):
            return
        usable = [each for each in measured if size not in guess.needs(each)]
        for count, formulas in _FORMULAS.items():
            for formula, names in itertools.product(formulas, itertools.permutations([*operands, *usable], count)):
                yield formula.format(*names)
        # 4 is the square of 2 by chance, if the two can double together.
        sides = (each for each in operands if self._lengths[each] ** 2 == length)
        yield from (f"{x} * {x}" for x in sides if not self._takes({size: 2 * length, x: 2 * self._lengths[x]}))
        yield from (f"{one} * {other}" for one in usable for other in operands)
        for other in (*operands, *usable):
            block = 1 << max(math.ceil(math.log2(max(self._lengths[other] / length, 1))), 1)
            yield f"ceil_div({other}, {block})"

    def _follows(self, size: str, formula: str) -> bool:
        """Return whether the size follows the formula: an operand is unable to change alone, and able to with it."""
        guess, free = self._guess, self._guess.free_sizes()
        operands = [each for name in names_in(formula) for each in guess.needs(name) if each in free]
        movable = [each for each in operands if self._can_change(each)]
        for operand in dict.fromkeys(sorted(operands)):
            length = self._lengths[operand]
            is_ragged = formula.startswith(f"ceil_div({operand},") or "ceil_div" not in formula
            for lengths in (
                [length + 1, 2 * length + 3],
                *([] if "ceil_div" in formula else [[2 * length, 3 * length]]),
            ):
                if is_ragged and not all(self._takes({operand: each}) for each in lengths):
                    before, guess.sizes[size] = guess.sizes[size], formula
                    is_taken = all(self._takes({operand: each}) for each in lengths)
                    # A formula with many operands holds by chance, and then it stops one of them from changing.
                    is_taken = is_taken and all(self._can_change(each) for each in movable)
                    guess.sizes[size] = before
                    if is_taken:
                        return True
        return False

    def find_factors(self) -> None:
        """Each size becomes a number times some factors.

        With 8 heads and 2 KV heads, one factor scales both, and another scales the heads alone.
        """
        guess, probes = self._guess, len(self._answers)
        rest = {size: self._lengths[size] for size in guess.free_sizes()}
        factors: list[tuple[tuple[str, ...], int]] = []
        free = [size for size in rest if rest[size] == 1]
        for count in range(1, _MOST_TOGETHER + 1):
            sets = list(itertools.combinations(rest, count))
            if count > 2:  # a large factor could use up a size that is the product of two
                sets.sort(key=lambda sizes: math.gcd(*(rest[size] for size in sizes)))
            for sizes in sets:
                common = math.gcd(*(rest[size] for size in sizes))
                values = (each for each in range(min(common, 1 << 16), 1, -1) if common % each == 0)
                is_worth_trying = count == 1 or len(self._answers) - probes < _MOST_PROBES
                if is_worth_trying and (
                    value := next((each for each in values if self._is_factor(sizes, each, rest)), None)
                ):
                    factors.append((sizes, value))
                    rest |= {size: rest[size] // value for size in sizes}
        for size in (size for size in rest if size not in free and not any(size in sizes for sizes, _ in factors)):
            self._without_a_factor(size)
        self._state_factors(factors, rest)
        for size in rest:
            self._vary_the_block(size)

    def _vary_the_block(self, size: str) -> None:
        """Give a size other blocks, if the kernel works the block out from the shapes, and the reference does too."""
        guess, before = self._guess, self._guess.sizes[size]
        block, _, count = str(before).partition(" * ")
        is_worked_out = any(count in guess.axes.get(name, ()) for name in guess.hints.shapes.divisors)
        if not (is_worked_out and block.isdigit() and int(block) >= _BLOCK):
            return
        name, usual = guess.new_size(f"{size}_block", int(block)), int(block)
        guess.sizes[size] = f"{name} * {count}"
        taken = [each for each in (usual // 4, usual // 2, 2 * usual) if each >= _BLOCK and self._takes({name: each})]
        guess.sizes[name], guess.reasons[name] = Size(only=sorted([usual, *taken])), "the kernel works it out"
        if not taken:
            guess.drop_size(name)
            guess.sizes[size] = before

    def _is_factor(self, sizes: Sequence[str], value: int, rest: Mapping[str, int]) -> bool:
        def takes(new: int) -> bool:
            steps = {size: self._lengths[size] // value * new for size in sizes}
            # A size that bounds one of them makes room.
            return (
                not self._guess.drawn(steps, pinned=True).rejection if self._is_bounded(sizes) else self._takes(steps)
            )

        if not (takes(value + 1) and takes(value - 1)):
            return False
        # A reference may accept a remainder silently, or work the size of a block out from the shapes.
        divisors = [
            (size, other)
            for size, other in itertools.product(sizes, rest.keys() - set(sizes))
            if self._lengths[other] > 1
            and self._lengths[size] % self._lengths[other] == 0
            and self._guess.is_an_axis(other)
        ]
        for size, other in divisors if len(sizes) == 1 and value < self._lengths[sizes[0]] else ():
            is_stepped = self._lengths[size] // value % self._lengths[other] == 0 and not self._is_free(other)
            if is_stepped and self._lengths[size] // self._lengths[other] >= _BLOCK:
                return False
        return not divisors or len(sizes) > 1 or takes(2 * value) or self._is_held_back(sizes[0])

    def _is_bounded(self, sizes: Sequence[str]) -> bool:
        return any(isinstance(each := self._guess.sizes[size], Size) and each.max is not None for size in sizes)

    def _is_held_back(self, size: str) -> bool:
        """Return whether a smaller length is fine, so that only some other size stops this one."""
        return self._takes({size: max(self._lengths[size] // 2 - 1, 1)}) and not self._guess.is_an_axis(size)

    def _without_a_factor(self, size: str) -> None:
        guess, length = self._guess, self._lengths[size]
        answers = [self._answer({size: each}) for each in (length + 1, length - 1, 2 * length)]
        # Past a gap, a length is taken only by accident, as where a count of steps has become 0.
        smaller, larger = (
            list(itertools.takewhile(lambda each: each and self._takes({size: each}), lengths))
            for lengths in ((length >> n for n in range(1, 5)), (length << n for n in range(1, 8)))
        )
        powers = [*reversed(smaller), length, *larger]
        # NumPy broadcasts an axis of 1 against any length, whether the op means that or not. So it does a half of 2.
        powers = [length] if powers in ([1, length], [2, length]) and length > 2 * powers[0] else powers
        grows, shrinks = not answers[0].rejection, not answers[1].rejection
        if len(powers) > 1 and not grows and not shrinks:
            guess.sizes[size], guess.reasons[size] = Size(only=powers), _NEEDED
        elif (
            any(map(guess.vetter.has_fault, answers))
            or (grows and not answers[2].rejection)
            or (shrinks and len(powers) > 1)
        ):
            return  # a kernel's crash is no reason to hold a size fixed
        elif not self._counts_slots(size) or length in guess.hints.numbers or any(each.is_stated for each in answers):
            guess.fix_size(size, _NEEDED)

    def _counts_slots(self, size: str) -> bool:
        """Return whether the size is the first axis of several tensors, one of them of integers.

        Such a size is no constant of the op. If it cannot change, the run is starved, and must say so.
        """
        owners = [name for name, axes in self._guess.axes.items() if axes[:1] == [size]]
        return len(owners) > 1 and any(is_integer(self._guess.tensors[name].dtype) for name in owners)

    def _state_factors(self, factors: Sequence[tuple[tuple[str, ...], int]], rest: Mapping[str, int]) -> None:
        guess = self._guess
        own = {size: [each for each in factors if size in each[0]] for size in rest}
        names = {}
        for factor in factors:
            sizes, value = factor
            # A size that has this factor alone stands for it.
            alone = sorted(
                (size for size in sizes if len(own[size]) == 1),
                key=lambda size: (rest[size], size not in guess.scalars.values()),
            )
            if (
                alone
                and all(rest[each] % rest[alone[0]] == 0 for each in sizes[1:])
                and (len(sizes) == 1 or rest[alone[0]] == 1)
            ):
                names[factor] = size = alone[0]
                if rest[size] > 1 and isinstance(before := guess.sizes[size], Size):
                    guess.sizes[size], guess.reasons[size] = (
                        replace(before, min=rest[size], multiple_of=rest[size]),
                        _NEEDED,
                    )
            else:
                names[factor] = guess.new_size(f"{sizes[-1]}_factor", value)
        for size, parts in own.items():
            if parts and names[parts[0]] != size:
                terms = [*([str(rest[size])] if rest[size] > 1 else []), *(names[each] for each in parts)]
                guess.sizes[size], guess.reasons[size] = " * ".join(terms), _NEEDED
        for size, each in guess.sizes.items():
            if isinstance(each, Size) and isinstance(each.max, str) and not isinstance(guess.sizes[each.max], Size):
                guess.sizes[size] = replace(each, max=None)

    def find_ranges(self) -> None:
        for size in self._guess.free_sizes():
            if size in self._guess.free_sizes() and not self._size(size).only:
                self._find_most(size)
        for size in self._guess.free_sizes():
            if not self._size(size).only:
                self._find_least(size)

    def _size(self, size: str) -> Size:
        found = self._guess.sizes[size]
        assert isinstance(found, Size)
        return found

    def _is_fine(self, steps: Mapping[str, int]) -> bool:
        return self._guess.drawn(steps, pinned=True).rejection in (None, Rejection.TOO_MUCH_WORK, Rejection.OVERFLOWS)

    def _find_most(self, size: str) -> None:
        guess, length, step = self._guess, self._lengths[size], self._size(size).multiple_of
        far = max(8 * length, _FAR) // step + 1
        if self._is_fine({size: far * step}):
            return
        most = step * last_true(lambda count: self._is_fine({size: count * step}), length // step, far)
        others = [each for each in guess.free_sizes() if each != size and size not in guess.needs(each)]
        beyond = min(far * step, 8 * (most + step))
        # With padding, a window may be a little larger than the axis that bounds it.
        bounds = [each for each in others if max(length, most // 2 + 1) <= self._lengths[each] < most + step]
        for other in sorted(bounds, key=lambda each: -self._lengths[each]) if not self._size(size).max else ():
            if self._is_fine({size: beyond, other: self._size(other).nearest(beyond + step, self._lengths) or 0}):
                self._at_least(other, size, _NO_MORE)
                return
        if self._make_room(size, beyond, others) or guess.vetter.has_fault(guess.drawn({size: most + step})):
            return
        if most > length or not self._counts_slots(size):
            guess.sizes[size], guess.reasons[size] = replace(self._size(size), stretch=most), _NO_MORE

    def _make_room(self, size: str, beyond: int, others: Sequence[str]) -> bool:
        """Make other sizes, such as that of a buffer or a table, grow along with this one.

        Return whether any had to.
        """
        guess, growth = self._guess, ceil_div(beyond, self._lengths[size])
        formulas = [each for each, found in guess.sizes.items() if isinstance(found, str) and f"least_{each}" in others]
        roomy = [each for each in others if not self._size(each).only and self._takes({each: 2 * self._lengths[each]})]
        needed_by = [each for each, found in guess.sizes.items() if isinstance(found, str)]
        roomy = [each for each in roomy if all(each == f"least_{x}" or each not in guess.needs(x) for x in needed_by)]
        roomy.sort(key=lambda each: -self._lengths[each])
        sets = itertools.chain(*(itertools.combinations(roomy[:8], count) for count in (1, 2)))
        tried = (
            each
            for each in sets
            if not guess.drawn({size: beyond, **{x: growth * self._lengths[x] for x in each}}).rejection
        )
        for other in (found := next(tried, ())):
            needed = f"{self._lengths[other]} * ceil_div({size}, {self._lengths[size]})"
            owner = next((each for each in formulas if f"least_{each}" == other), None)
            if owner:
                guess.sizes[owner] = f"{guess.sizes[owner]}".removesuffix(")") + f", {needed})"
            else:
                self._at_least(other, needed, f"the reference needs room for {size}")
        return bool(found)

    def _find_least(self, size: str) -> None:
        guess, found = self._guess, self._size(size)
        step, length = found.multiple_of, self._lengths[size]

        def is_fine(count: int) -> bool:
            answer = guess.drawn({size: count * step})
            return answer.rejection in (None, Rejection.OVERFLOWS) or guess.vetter.has_fault(answer)

        if length > step and not is_fine(1):
            least = step * last_true(is_fine, length // step, 1)
            guess.sizes[size] = replace(found, min=least)
            guess.reasons.setdefault(size, "the reference takes no less")
        after = self._size(size)
        if after.min == length and (after.stretch == length or (length > step and counts_parts(guess, size))):
            guess.fix_size(size, _NEEDED)
