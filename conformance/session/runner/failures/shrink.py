"""Reducing a failing case. Inputs are generated anew for each candidate, so they always meet the op's contract."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from conformance.cases.edits import edited
from conformance.cases.space import Space
from conformance.spec.case import Case

# A smaller case has other values, which can miss the fault by chance.
_DRAWS_PER_CANDIDATE = 3
_CHEAP_WORK = 1 << 21


class Shrinker:
    """It shrinks towards the op's `around`, or else towards the smallest case."""

    def __init__(self, space: Space, fails: Callable[[Case], bool], deadline: float) -> None:
        self._space, self._fails, self._deadline = space, fails, deadline
        self._tried: set[str] = set()

    def shrink(self, case: Case) -> Case:
        self._tried.add(case.id)
        while True:
            start = case
            if self._space.op.around is not None:
                case = self._with_fewer_steps(case)
            for name in sorted(self._space.sizes, key=lambda name: -start.params[name]):
                case = self._shrink_size(case, name)
            for name, values in self._space.choices.items():
                if name not in self._space.op.dtype_params.values() and case.params[name] != values[0]:
                    case = self._attempt(case, {name: values[0]}) or case
            for tag in self._space.tags:
                if tag in case.tags:
                    case = self._attempt(case, {}, without={tag}) or case
            case = self._with_fewer_edits(case)
            if case is start:
                return case

    def _with_fewer_steps(self, case: Case) -> Case:
        """Undo the steps away from `around` that the failure does not need.

        The choices go first, as they cost nothing to undo, and then the sizes that are above the usual.
        """
        usual, steps = self._space.usual, self._space.steps_of(case)
        for name in sorted(
            steps, key=lambda name: (name in self._space.sizes, name in self._space.sizes and steps[name] < usual[name])
        ):
            case = self._attempt(case, {name: usual.get(name, "")}) or case
        return case

    def _with_fewer_edits(self, case: Case) -> Case:
        """Undo those steps of the search that the failure does not need."""
        for part in (*case.edits.changes, *case.edits.variables) if case.edits else ():
            assert case.edits is not None
            changes = tuple(each for each in case.edits.changes if each != part)
            variables = tuple(each for each in case.edits.variables if each != part)
            plain = self._space.case(case.params, [tag for tag in self._space.tags if tag in case.tags])
            if plain and self._newly_fails(
                fewer := edited(plain, replace(case.edits, changes=changes, variables=variables))
            ):
                case = fewer
        return case

    def _newly_fails(self, candidate: Case) -> bool:
        is_new = candidate.id not in self._tried and time.monotonic() <= self._deadline
        self._tried.add(candidate.id)
        return is_new and self._fails(candidate)

    def _shrink_size(self, case: Case, name: str) -> Case:
        least = self._space.sizes[name].bounds(case.params)[0]
        if self._space.op.around is not None:
            least = self._space.usual[name] + 1
        # Many faults show at the very smallest sizes, and others do not grow steadily with size.
        for value in range(least, min(least + 3, case.params[name])):
            if smaller := self._attempt(case, {name: value}):
                return smaller
        passes_up_to = least + 2
        while case.params[name] - passes_up_to > 1:
            middle = (passes_up_to + case.params[name]) // 2
            if smaller := self._attempt(case, {name: middle}):
                case = smaller
            else:
                passes_up_to = middle
        return case

    def _attempt(self, case: Case, changes: Mapping[str, Any], without: Collection[str] = ()) -> Case | None:
        """Return a failing case with the changes. A size may have to take its twins along."""
        twins = {
            twin: value
            for name, value in changes.items()
            for twin in self._space.twins_of(name)
            if case.params[twin] == case.params[name]
        }
        found = self._drawn(case, changes, without)
        return self._drawn(case, {**changes, **twins}, without) if twins and not found else found

    def _drawn(self, case: Case, changes: Mapping[str, Any], without: Collection[str]) -> Case | None:
        tags = [tag for tag in self._space.tags if tag in case.tags and tag not in without]
        for draw in range(_DRAWS_PER_CANDIDATE):
            candidate = self._space.case({**case.params, **changes, "draw": draw}, tags)
            if candidate is None or not self._is_smaller(candidate, case, changes):
                return None
            if self._newly_fails(candidate := edited(candidate, case.edits) if case.edits else candidate):
                return candidate
        return None

    def _distance(self, case: Case) -> tuple[int, int]:
        return len(self._space.steps_of(case)), sum(case.params[name] for name in self._space.sizes)

    def _is_smaller(self, candidate: Case, case: Case, changes: Mapping[str, Any]) -> bool:
        sizes = self._space.sizes
        if self._space.op.around is not None:
            return self._distance(candidate) < self._distance(case) and candidate.work <= max(case.work, _CHEAP_WORK)
        none_grew = all(candidate.params[name] <= case.params[name] for name in sizes)
        return none_grew and all(candidate.params[name] < case.params[name] for name in changes if name in sizes)
