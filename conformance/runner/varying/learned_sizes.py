"""Which sizes may change, and which must change together. The reference shows it by what it refuses.

Each size becomes a fixed number times some factors, and a case chooses the factors. With 8 heads and 2 KV heads, one
factor scales both and another scales the heads alone.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from conformance.model.expressions import names_in
from conformance.model.pattern import Pattern
from conformance.model.sizes import Size
from conformance.runner.varying.prober import answer_at
from conformance.runner.varying.referee import Referee

_MOST_PROBES = 200
_MOST_TOGETHER = 4
# A ratio this large between two axes is a block, which kernels build in. A smaller one is a group, which they do not.
_BLOCK = 16
_SHORT, _LONG, _SQUARE_GROWTH = 384, 1536, 9


@dataclass(frozen=True)
class _Factor:
    sizes: tuple[str, ...]
    value: int  # in the first example


def with_learned_sizes(referee: Referee, pattern: Pattern) -> Pattern:
    learner = _Learner(referee, pattern)
    factors = learner.factors()
    sizes, derived = {}, {}
    names = {factor: _name(factor, learner.rest, factors) for factor in factors}
    for factor in factors:
        sizes[names[factor]] = Size(_least(pattern, factor))
    for size, rest in learner.rest.items():
        if size not in sizes:
            parts = [names[factor] for factor in factors if size in factor.sizes]
            derived[size] = " * ".join([str(rest), *parts] if rest > 1 or not parts else parts)
    lengths = {**pattern.lengths, **{name: factor.value for factor, name in names.items()}}
    pattern = replace(pattern, sizes=sizes, derived={**derived, **pattern.derived}, lengths=lengths)
    pattern = _with_room_for_distinct_values(_with_orders(referee, pattern))
    return replace(pattern, quadratic=tuple(size for size in pattern.sizes if _is_quadratic(referee, pattern, size)))


class _Learner:
    def __init__(self, referee: Referee, pattern: Pattern) -> None:
        self._referee, self._pattern, self._probes = referee, pattern, 0
        free = [size for size in pattern.lengths if size not in pattern.derived and size not in pattern.measured]
        self._faulty: set[str] = set()  # the sizes at whose change a kernel broke down
        #: What is left of each size after the factors that were found.
        self.rest = {size: pattern.lengths[size] for size in free}

    def factors(self) -> list[_Factor]:
        found: list[_Factor] = []
        for count in range(1, _MOST_TOGETHER + 1):
            for sizes in itertools.combinations(self.rest, count):
                # A scalar that the reference never holds against an axis may be anything, such as a tile's size.
                is_shown = any(map(self._pattern.axis_of, sizes)) and all(self._is_tied(size, sizes) for size in sizes)
                if is_shown and (factor := self._finest_factor(sizes)):
                    found.append(factor)
                    self.rest |= {size: self.rest[size] // factor.value for size in sizes}
        # A kernel's crash is no reason to hold a size fixed.
        for size in (size for size in self.rest if size in self._faulty and not any(size in x.sizes for x in found)):
            if self._pattern.axis_of(size):
                found.append(_Factor((size,), self.rest[size]))
                self.rest[size] = 1
        return found

    def _is_tied(self, size: str, sizes: Sequence[str]) -> bool:
        if self._pattern.axis_of(size) or self.rest[size] == 1:
            return True
        others = [other for other in sizes if other != size]
        unit = math.gcd(*(self.rest[each] for each in sizes))
        return unit > 1 and not self._takes(others, unit, unit + 1)

    def _finest_factor(self, sizes: Sequence[str]) -> _Factor | None:
        common = math.gcd(*(self.rest[size] for size in sizes))
        for value in (value for value in range(common, 1, -1) if common % value == 0):
            if self._takes(sizes, value, value + 1) and self._takes(sizes, value, value - 1):
                return _Factor(tuple(sizes), value) if self._is_no_block(sizes, value) else None
        return None

    def _is_no_block(self, sizes: Sequence[str], value: int) -> bool:
        """A reference may accept a remainder silently, or work a block's size out from the shapes."""
        lengths, is_multiple = self._pattern.lengths, False
        for size, other in itertools.product(sizes, self.rest.keys() - set(sizes)):
            if lengths[size] % lengths[other] or not self._pattern.axis_of(other):
                continue
            is_stepped = len(sizes) == 1 and lengths[size] // value == lengths[other]
            if is_stepped and lengths[size] // lengths[other] >= _BLOCK:
                return False
            is_multiple = True
        return not is_multiple or self._takes(sizes, value, 2 * value)

    def _takes(self, sizes: Sequence[str], old: int, new: int) -> bool:
        self._probes += 1
        lengths = {size: self._pattern.lengths[size] // old * new for size in sizes}
        if self._probes > _MOST_PROBES:
            return False
        answer = answer_at(self._referee, self._pattern, lengths)
        if len(sizes) == 1 and self._referee.has_fault(answer):
            self._faulty.update(sizes)
        return answer.veto is None


def _name(factor: _Factor, rest: Mapping[str, int], factors: Sequence[_Factor]) -> str:
    for size in factor.sizes:
        if rest[size] == 1 and sum(size in each.sizes for each in factors) == 1:
            return size
    return "_".join(size.rstrip("_") for size in factor.sizes) + "_factor"


def _least(pattern: Pattern, factor: _Factor) -> int:
    """A small integer scalar may be a position or a count along the last axis of some tensor."""
    example = pattern.examples[0]
    numbers = [value for name, value in example.items() if type(value) is int and name not in pattern.equals]
    least = 1
    for size in factor.sizes:
        if any(len(axes) > 1 and axes[-1] == size for axes in pattern.axes.values()):
            needed = max((number + 1 for number in numbers if number < pattern.lengths[size]), default=1)
            least = max(least, math.ceil(needed * factor.value / pattern.lengths[size]))
    return least


def _with_orders(referee: Referee, pattern: Pattern) -> Pattern:
    """The slots in use are at most the slots that there are."""
    lengths = pattern.lengths
    ordered = sorted(pattern.sizes, key=lambda size: -lengths[size])
    sizes = {size: pattern.sizes[size] for size in ordered}

    def takes(changed: Mapping[str, int]) -> bool:
        return answer_at(referee, pattern, changed).veto is None

    for larger, smaller in itertools.combinations(filter(pattern.axis_of, ordered), 2):
        if sizes[smaller].max is None and _are_alike(pattern, larger, smaller):
            # The smaller length is tried on both, as it is the cheaper one.
            length = lengths[smaller]
            is_refused = not takes({larger: length, smaller: length + 1}) or _both_count_slots(pattern, larger, smaller)
            if is_refused and takes({larger: length}):
                sizes[smaller] = replace(sizes[smaller], max=larger)
    return replace(pattern, sizes=sizes)


def _are_alike(pattern: Pattern, one: str, other: str) -> bool:
    """Both are the first axis of some tensor, or neither is, or one is the last axis of another's rows."""
    places = [{axes.index(size) > 0 for axes in pattern.axes.values() if size in axes} for size in (one, other)]
    return bool(places[0] & places[1])


def _both_count_slots(pattern: Pattern, one: str, other: str) -> bool:
    """A reference may cut the longer tensors to the shorter ones' length, and silently accept the reverse too."""
    example = pattern.examples[0]
    vectors = [
        name for name in pattern.axes if name not in pattern.floats and example[name].shape[:1] == (example[name].size,)
    ]
    return {one, other} <= {pattern.axes[name][0] for name in vectors}


def _with_room_for_distinct_values(pattern: Pattern) -> Pattern:
    """A size that distinct indices point into grows with their number, as a cache does with its block table."""
    sizes, derived, lengths = dict(pattern.sizes), dict(pattern.derived), dict(pattern.lengths)
    for name, form in pattern.integers.items():
        bounded_by = names_in(form.bounds[0]) if len(form.bounds) == 1 else ()
        if len(bounded_by) != 1 or not (form.is_distinct or form.has_distinct_rows):
            continue
        (bound,) = bounded_by
        axes = pattern.axes[name] if form.is_distinct else pattern.axes[name][-1:]
        needs = [None if derived.get(each or "", "").isdigit() else each for each in axes]
        is_a_term = any(bound in names_in(expression) for expression in derived.values())
        is_a_max = any(each.max == bound for each in sizes.values())
        if bound not in sizes or bound in needs or is_a_term or is_a_max:
            continue
        if all(each in sizes for each in filter(None, needs)):
            shape = pattern.examples[0][name].shape[-len(needs) :]
            count = " * ".join(size or str(length) for size, length in zip(needs, shape, strict=True))
            spare = f"{bound}_spare"
            lengths[spare] = max(lengths[bound] - math.prod(shape), 0)
            del sizes[bound]
            if lengths[spare]:
                sizes[spare] = Size(0)
            derived[bound] = f"{count} + {spare}" if lengths[spare] else count
    return replace(pattern, sizes=sizes, derived=derived, lengths=lengths)


def _is_quadratic(referee: Referee, pattern: Pattern, size: str) -> bool:
    """Attention takes the square of a length that no tensor holds squared."""
    floats = [name for name in pattern.floats if size in pattern.axes[name]]
    if len(floats) < 2:
        return False
    small = {
        name: min(pattern.lengths[name], max(each.bounds(pattern.lengths)[0], 2))
        for name, each in pattern.sizes.items()
    }
    short, long = (
        min(answer_at(referee, pattern, {**small, size: n}).seconds for _ in range(2)) for n in (_SHORT, _LONG)
    )
    return long > _SQUARE_GROWTH * short or long > 0.02 > 2 * short
