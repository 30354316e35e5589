"""Which cases each subject gets, in an order that lets subjects share the work on a case."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from conformance.inputs.plan import fuzz_cases, plan_cases
from conformance.inputs.space import Space
from conformance.model.case import EXTREME, PRODUCTION, Case
from conformance.model.dtypes import is_float
from conformance.model.errors import UsageError
from conformance.model.implementation import Limits
from conformance.model.op import Op
from conformance.model.result import LIMITS, Result
from conformance.model.text import counted, short_hash
from conformance.planning.settings import Settings, Subject
from conformance.stored.bundle import is_bundle, read_bundle
from conformance.stored.tensors import SUFFIXES

# Each case costs seconds to compile.
_COMPILED_CASES = {"quick": 2, "standard": 6, "full": 12}


@dataclass(frozen=True)
class Task:
    case: Case
    subjects: tuple[Subject, ...]


@dataclass(frozen=True)
class Scope:
    """What narrows or replaces the cases of a level."""

    glob: str | None = None
    inputs: Sequence[Path] = ()
    regressions: Sequence[Path] = ()
    shard: tuple[int, int] | None = None
    fuzz_seconds: float | None = None

    @property
    def is_narrowed(self) -> bool:
        return bool(self.glob or self.inputs or self.fuzz_seconds)

    def matches(self, case: Case) -> bool:
        return self.glob is None or case.id == self.glob or fnmatchcase(case.id, self.glob)

    def in_shard(self, op: Op, case: Case) -> bool:
        return self.shard is None or int(short_hash(op.name, case.id), 16) % self.shard[1] == self.shard[0] - 1


def space_of(subject: Subject, settings: Settings) -> Space:
    limits = subject.implementation.limits
    if _lacks_calibration(subject):
        limits = replace(limits or Limits(""), without=[*(limits.without if limits else ()), EXTREME])
    return Space(subject.op, limits, settings.ranks or 1)


def _lacks_calibration(subject: Subject) -> bool:
    has_floats = any(is_float(dtype) for output in subject.op.outputs for dtype in output.dtypes)
    return has_floats and subject.op.takes_floats and subject.reference is not None


def plan_tasks(subjects: Sequence[Subject], scope: Scope, settings: Settings) -> tuple[list[Task], list[Result]]:
    """The tasks, and a skip for each part of an op's space that a subject leaves out."""
    tasks: dict[tuple[Op, str], Task] = {}
    notes: list[Result] = []
    plans: dict[tuple[Op, int, bool], list[Case]] = {}
    for subject in subjects:
        key = (subject.op, id(subject.implementation.limits), _lacks_calibration(subject))
        if key not in plans:
            plans[key] = [case for case in _cases(subject, scope, settings) if scope.matches(case)]
        cases = plans[key] if subject.mode == "eager" else _thinned(plans[key], settings.level)
        notes += [
            subject.result(LIMITS, "skip", note) for note in _left_out(subject, cases, plans[key], scope, settings)
        ]
        for case in cases:
            if scope.in_shard(subject.op, case):
                earlier = tasks.get((subject.op, case.id), Task(case, ()))
                tasks[subject.op, case.id] = Task(case, (*earlier.subjects, subject))
    return list(tasks.values()), notes


def fuzz_tasks(subjects: Sequence[Subject], scope: Scope, settings: Settings) -> Iterator[Task]:
    """Takes turns between the subjects' spaces until the time is up."""
    sharing: dict[tuple[Op, int], list[Subject]] = {}
    for subject in subjects:
        sharing.setdefault((subject.op, id(subject.implementation.limits)), []).append(subject)
    searches = [
        zip(fuzz_cases(space_of(group[0], settings), settings.seed), itertools.repeat(tuple(group)))
        for group in sharing.values()
    ]
    deadline = time.monotonic() + (scope.fuzz_seconds or 0)
    for found in itertools.zip_longest(*searches):
        for case, group in filter(None, found):
            if scope.matches(case) and scope.in_shard(group[0].op, case):
                yield Task(case, group)
            if time.monotonic() > deadline or case.id == scope.glob:
                return


def stored_cases(paths: Sequence[Path]) -> list[Case]:
    """Files and bundles. Any other folder stands for those inside it."""
    found = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no such file: {path}")
        if path.is_dir() and not is_bundle(path):
            inside = [entry for entry in sorted(path.iterdir()) if entry.suffix in SUFFIXES or is_bundle(entry)]
            if not inside:
                raise UsageError(f"{path} holds no .npz file, .safetensors file or bundle")
            found += inside
        else:
            found.append(path)
    names = [path.name for path in found]
    # A bare name is the same on every machine, so it is the id wherever it is enough.
    return [Case(path.name if names.count(path.name) == 1 else str(path), path=path) for path in dict.fromkeys(found)]


def _cases(subject: Subject, scope: Scope, settings: Settings) -> list[Case]:
    if scope.inputs:
        return stored_cases(scope.inputs)
    ranks = (settings.ranks or 1) if subject.op.has_ranks else 1
    kept = []
    for case in stored_cases(scope.regressions):
        assert case.path is not None
        origin = read_bundle(case.path, settings.memory_limit).origin
        kept += [case] if origin.op == subject.op.name and (origin.ranks or 1) == ranks else []
    return plan_cases(space_of(subject, settings), settings.level) + kept


def _thinned(cases: list[Case], level: str) -> list[Case]:
    always = [case for case in cases if case.path or PRODUCTION in case.tags]
    # The first case has every size at its least, and compilers treat a size of 1 as a constant.
    others = [case for case in cases if not (case.path or PRODUCTION in case.tags)]
    others = others[1:] if len(others) > _COMPILED_CASES[level] else others
    return others[:: -(-len(others) // _COMPILED_CASES[level]) or 1] + always


def _left_out(subject: Subject, cases: list[Case], planned: list[Case], scope: Scope, settings: Settings) -> list[str]:
    notes = [str(subject.implementation.limits)] if subject.implementation.limits and not scope.inputs else []
    if _lacks_calibration(subject) and not scope.inputs:
        notes.append(f"no {EXTREME} cases: they need the tolerance that a NumPy reference calibrates")
    if len(cases) < len(planned):
        notes.append(f"compiled mode runs {len(cases)} of {counted(len(planned), 'case')}")
    if subject.op.has_ranks and not settings.ranks:
        notes.append("one rank only: pass --ranks to run more")
    return ["; ".join(notes)] if notes else []
