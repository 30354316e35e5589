"""What the cases of a session have reached in each kernel and reference."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from conformance.cases.probing import kind_of
from conformance.cases.same_tensors import changing_scalar
from conformance.files.results import SourceLines, source_digest
from conformance.session.planning.subject import OtherSubject, Subject, Widened
from conformance.session.runner.reach.maps import CodeMap, Function, Line, Spot, map_of
from conformance.spec.call import Reach
from conformance.spec.case import GIANT, PRODUCTION, Case
from conformance.spec.implementation import REFERENCE
from conformance.spec.op import Op
from conformance.spec.text import short_hash

_CASES_OF_A_SPOT, _CHEAP_WORK = 4, 1 << 12

#: A kernel, or the op whose reference is meant.
Code = Subject | Op


class Reached:
    """What the cases have reached in one kernel or reference. Nothing here depends on their order."""

    def __init__(self) -> None:
        self.spots: set[Spot] = set()
        self.cases: set[str] = set()
        self._maps: dict[str, CodeMap] = {}
        self._functions: list[Function] = []
        self._lines: set[Line] = set()
        self._left: list[tuple[Function, int]] = []
        self._starts: defaultdict[Spot, list[tuple[tuple[object, ...], Case]]] = defaultdict(list)

    @property
    def is_whole(self) -> bool:
        return bool(self.cases) and not self._left

    def add(self, case: Case, reach: Reach) -> bool:
        """Record what the case reached, and return whether any of it is new."""
        self.cases.add(case.id)
        self._maps |= {unit: map_of(unit) for unit in reach if unit not in self._maps}
        spots = [spot for unit, jumps in reach.items() for spot in self._maps[unit].spots_at(jumps)]
        # A case of the search has one call, so it is known which of its inputs came here.
        rank = (max(case.work, _CHEAP_WORK), case.edits is None, short_hash(case.id))
        for starts in (self._starts[each] for each in spots) if _can_be_changed(case) else ():
            if (len(starts) < _CASES_OF_A_SPOT or rank < starts[-1][0]) and all(rank != x for x, _ in starts):
                starts[:] = sorted([*starts, (rank, case)], key=lambda each: each[0])[:_CASES_OF_A_SPOT]
        if is_new := not self.spots.issuperset(spots):
            self.spots.update(spots)
            self._take_stock()
        return is_new

    def _take_stock(self) -> None:
        self._lines = {line for spot in self.spots for line in spot.lines}
        self._functions = [
            function
            for unit, code in sorted(self._maps.items())
            for function in code.functions_behind(each for each in self.spots if each.unit == unit)
        ]
        self._left = [
            (function, place)
            for function in self._functions
            for place, spot in enumerate(function.spots)
            if spot not in self.spots and (spot.is_a_choice or not self._lines.issuperset(spot.lines))
        ]

    def closest_cases(self) -> list[list[Case]]:
        """For each stretch of code that is left, return the cases that ran the last spot before it."""
        gates = (
            next((each for each in reversed(function.spots[:place]) if self._starts.get(each)), None)
            for function, place in self._left
        )
        return [[case for _, case in self._starts[gate]] for gate in dict.fromkeys(gates) if gate]

    def lines(self) -> dict[str, dict[int, bool]]:
        by_file: defaultdict[str, dict[int, bool]] = defaultdict(dict)
        for line in sorted({line for each in self._functions for spot in each.spots for line in spot.lines}):
            by_file[line.file][line.number] = line in self._lines
        return by_file


class Coverage:
    """What a session has reached in all its code. Calls are traced only inside `of`, and while a branch is left."""

    def __init__(self, is_wanted: bool, shown: Callable[[Path], str]) -> None:
        self._is_wanted, self._shown = is_wanted, shown
        self._reached: defaultdict[Code, Reached] = defaultdict(Reached)
        self._case: Case | None = None
        self._changed: dict[Code, None] = {}

    @contextmanager
    def of(self, case: Case) -> Iterator[None]:
        self._case = case if self._is_wanted else None
        try:
            yield
        finally:
            self._case = None

    def wants(self, code: Code) -> bool:
        is_traceable = code.reference is not None if isinstance(code, Op) else code.is_traceable
        return self._case is not None and is_traceable and not self._reached[code].is_whole

    def add(self, code: Code, reach: Reach) -> None:
        if self._case is not None and self._reached[code].add(self._case, reach):
            self._changed[code] = None

    def behind(self, subject: Subject) -> list[Reached]:
        """Return what was reached in the subject, and in the code that it is compared with."""
        source = subject.expected_from
        reference = source.subject if isinstance(source, OtherSubject | Widened) else subject.op
        return [self._reached[each] for each in (subject, reference)]

    def news(self) -> list[SourceLines]:
        """Return the lines of all code that has got further since the last time."""
        changed, self._changed = self._changed, {}
        return [
            SourceLines(
                op=code.name if isinstance(code, Op) else code.op.name,
                impl=REFERENCE if isinstance(code, Op) or code.implementation.source is None else code.key.impl,
                file=self._shown(Path(file)),
                digest=source_digest(Path(file)) or "",
                ran=[number for number, has_run in lines.items() if has_run],
                missed=[number for number, has_run in lines.items() if not has_run],
            )
            for code in changed
            for file, lines in self._reached[code].lines().items()
        ]


def _can_be_changed(case: Case) -> bool:
    is_plain = kind_of(case) is None and changing_scalar(case.params) is None
    return bool(case.params) and is_plain and case.tags.isdisjoint({GIANT, PRODUCTION})
