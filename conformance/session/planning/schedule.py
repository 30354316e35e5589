"""Which cases each subject gets, in an order that lets subjects share the work on a case."""

import itertools
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from conformance.backends.sanitizers import tool_in
from conformance.cases.giant import giant_cases
from conformance.cases.plan import fuzz_cases, plan_cases, production_cases
from conformance.cases.space import Space
from conformance.session.planning.settings import Scope, Settings
from conformance.session.planning.subject import IsTheReference, OtherSubject, OwnReference, Subject, Widened
from conformance.spec.case import ADDED, EXTREME, GIANT, GIVEN, PRODUCTION, SEARCH_CASE, Case
from conformance.spec.dtypes import is_float
from conformance.spec.implementation import REFERENCE, Limits
from conformance.spec.op import Op
from conformance.spec.result import LIMITS, Result
from conformance.spec.text import counted

# Each case costs seconds to compile.
_COMPILED_CASES = {"quick": 2, "standard": 6, "full": 12}
# The emulator takes some microseconds for each element.
_MOST_EMULATED_WORK = 1 << 19
_TURNS_BETWEEN_SEARCHES = 4

_ITS_OWN_TRUTH = (
    "varied cases check only its memory and its repeats, as it has no floats to make more precise; "
    "name another target, or a function with --reference-impl"
)


@dataclass(frozen=True)
class Task:
    case: Case
    subjects: tuple[Subject, ...]


def space_of(subject: Subject, settings: Settings) -> Space:
    if _lacks_calibration(subject.op) and not subject.calibrating_kernel:
        return _without_extremes(subject, settings)
    return Space(subject.op, subject.implementation.limits, settings.ranks or 1)


def _without_extremes(subject: Subject, settings: Settings) -> Space:
    limits = subject.implementation.limits or Limits("")
    return Space(subject.op, replace(limits, without=[*limits.without, EXTREME]), settings.ranks or 1)


def _lacks_calibration(op: Op) -> bool:
    gives_floats = any(is_float(dtype) for output in op.outputs for dtype in output.dtypes)
    return gives_floats and op.takes_floats and not op.has_reference and not op.has_open_signature


class Schedule:
    """`stored` holds the cases of each op that are files. Under `--inputs`, they replace the generated ones."""

    def __init__(self, scope: Scope, settings: Settings, stored: dict[Op, list[Case]]) -> None:
        self._scope, self._settings, self._stored = scope, settings, stored
        self._plans: dict[Hashable, list[Case]] = {}

    def cases(self, subject: Subject) -> list[Case]:
        """Return the subject's cases, of all shards together."""
        planned = self._planned(subject)
        if subject.is_emulated:
            return list(filter(_can_be_emulated, planned))
        return planned if subject.mode == "eager" else _thinned(planned, self._settings.level)

    def tasks(self, subjects: Sequence[Subject]) -> list[Task]:
        sharing: dict[tuple[Op, str], tuple[Case, list[Subject]]] = {}
        for subject in subjects:
            for case in self.cases(subject):
                if self._scope.in_shard(subject.op, case):
                    sharing.setdefault((subject.op, case.id), (case, []))[1].append(subject)
        return sorted((Task(case, tuple(group)) for case, group in sharing.values()), key=_place_in_the_program)

    def searches(self, subjects: Sequence[Subject]) -> list[Task]:
        """Return a task for each subject whose planned cases are followed by a search."""
        if self._settings.level == "quick" or self._scope.is_narrowed:
            return []
        searched = (each for each in subjects if _can_be_searched(each, self._settings) and self.cases(each))
        return [Task(SEARCH_CASE, (each,)) for each in searched if self._scope.in_shard(each.op, SEARCH_CASE)]

    def left_out(self, subject: Subject) -> Result | None:
        """A skip that says which parts of its op's space the subject does not get."""
        notes, is_generated = [], not self._scope.inputs
        is_compared = not isinstance(subject.expected_from, IsTheReference)
        if subject.implementation.source is None and not subject.is_staged and subject.key.impl != REFERENCE:
            notes.append("it has no source, so the op's own reference runs in its place")
        if is_generated and subject.implementation.limits:
            notes.append(str(subject.implementation.limits))
        if is_generated and _lacks_calibration(subject.op) and not subject.calibrating_kernel and is_compared:
            notes.append(f"no {EXTREME} cases: they need the limit that a reference or a CPU kernel calibrates")
        if subject.is_emulated:
            notes.append("its device code is emulated on the CPU, which says nothing about the vendor's compiler")
        if (count := len(self.cases(subject))) < len(self._planned(subject)):
            way = "the emulator" if subject.is_emulated else "compiled mode"
            notes.append(f"{way} runs {count} of {counted(len(self._planned(subject)), 'case')}")
        if subject.op.around is not None and _is_its_own_truth(subject):
            notes.append(_ITS_OWN_TRUTH)
        if subject.op.has_ranks and not self._settings.ranks:
            notes.append("one rank only: pass --ranks to run more")
        return subject.result(LIMITS, "skip", "; ".join(notes)) if notes else None

    def _planned(self, subject: Subject) -> list[Case]:
        key = _space_key(subject)
        if key not in self._plans:
            without = subject.implementation.limits.without if subject.implementation.limits else ()
            stored = (case for case in self._stored.get(subject.op, ()) if case.tags.isdisjoint(without))
            cases = [*self._generated(subject), *stored]
            self._plans[key] = list(filter(self._scope.matches, cases))
        return self._plans[key]

    def _generated(self, subject: Subject) -> list[Case]:
        if self._scope.inputs or self._scope.fuzz_seconds:
            return []
        op, settings = subject.op, self._settings
        given = [Case(name, tags=frozenset({GIVEN}), work=each.elements) for name, each in op.examples.items()]
        if not op.makes_cases or _only_vets_new_inputs(subject):
            return given
        cases = plan_cases(space_of(subject, settings), settings.level, settings.probe, subject.constants)
        if _lacks_calibration(subject.op) and subject.calibrating_kernel:
            # The rest are the cases that it would get against a device or a recording.
            extreme = [case for case in cases if EXTREME in case.tags]
            cases = [
                *plan_cases(_without_extremes(subject, settings), settings.level, settings.probe, subject.constants),
                *extreme,
            ]
        if settings.bench and settings.level != "full":
            cases = [*cases, *production_cases(space_of(subject, settings))]
        takes_giant = settings.giant and GIANT not in space_of(subject, settings).without
        return [*given, *cases, *(giant_cases(op) if takes_giant else [])]


def _only_vets_new_inputs(subject: Subject) -> bool:
    """Return whether the kernel is the reference of varied cases. It sees each input first, and is not tested on it."""
    return subject.op.around is not None and isinstance(subject.expected_from, IsTheReference)


def _place_in_the_program(task: Task) -> float:
    captured = task.subjects[0].op.captured_as(task.case)
    return captured.position if captured else math.inf


def _can_be_searched(subject: Subject, settings: Settings) -> bool:
    """Return whether the subject gets a search for the lines that its cases miss.

    One with a known failure gets none: the search would find it again, under an id that its entry does not have.
    """
    has_a_live_reference = isinstance(subject.expected_from, OwnReference | OtherSubject | Widened)
    is_known_to_fail = any(each.is_about(subject.key) for each in settings.known_failures)
    is_open = subject.is_traceable and subject.op.makes_cases and not subject.op.has_ranks
    # Each try would need a new worker.
    is_open &= not ((tool := tool_in(subject.implementation.launcher)) and tool.may_report_late)
    return settings.coverage and is_open and has_a_live_reference and not is_known_to_fail


def _can_be_emulated(case: Case) -> bool:
    return case.is_the_users or (GIANT not in case.tags and case.work <= _MOST_EMULATED_WORK)


def _is_its_own_truth(subject: Subject) -> bool:
    source, capture = subject.expected_from, subject.op.capture
    if not isinstance(source, Widened) or capture is None:
        return False
    return not capture.takes_floats and subject.runs_the_same_code_as(source.subject)


def fuzz_tasks(subjects: Sequence[Subject], scope: Scope, settings: Settings) -> Iterator[Task]:
    """Yield random cases from each subject's space in turn, until the time is up. Each gets at least one turn."""
    sharing: dict[Hashable, list[Subject]] = {}
    for subject in subjects:
        sharing.setdefault(_space_key(subject), []).append(subject)
    searches = [
        zip(fuzz_cases(space_of(group[0], settings), settings.seed), itertools.repeat(tuple(group)))
        for group in sharing.values()
    ]
    deadline = math.inf
    searched = [each for each in subjects if _can_be_searched(each, settings) and not scope.glob]
    for number, turn in enumerate(itertools.zip_longest(*searches), 1):
        for case, group in filter(None, turn):
            takers = tuple(each for each in group if not each.is_emulated or _can_be_emulated(case))
            if takers and scope.matches(case) and scope.in_shard(group[0].op, case):
                yield Task(case, takers)
            if time.monotonic() > deadline or case.id == scope.glob:
                return
        if not number % _TURNS_BETWEEN_SEARCHES:
            yield from (Task(SEARCH_CASE, (each,)) for each in searched)
        # The first turn opens the targets and loads the kernels, so the time counts from its end.
        deadline = min(deadline, time.monotonic() + (scope.fuzz_seconds or 0))


def _space_key(subject: Subject) -> Hashable:
    """Return a key that is equal for subjects with the same cases. Limits hold lists, so they cannot be hashed."""
    limits, is_calibrated = id(subject.implementation.limits), subject.calibrating_kernel is not None
    return subject.op, limits, is_calibrated, _only_vets_new_inputs(subject), subject.constants


def _thinned(cases: list[Case], level: str) -> list[Case]:
    always = [case for case in cases if case.path or not case.tags.isdisjoint({PRODUCTION, GIANT})]
    others = [case for case in cases if not case.path and case.tags.isdisjoint({PRODUCTION, ADDED})]
    if len(others) > _COMPILED_CASES[level]:
        # The first case has every size at its least, and compilers treat a size of 1 as a constant.
        others = others[1:]
    step = max(1, math.ceil(len(others) / _COMPILED_CASES[level]))
    return others[::step] + always
