"""What a ledger is told: the outline of a plan, and an entry for each case. Both are plain data that can cross
to another process."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from conformance.backends.lookup import resolve_target
from conformance.cases.probing import kinds_left_to_probe
from conformance.files.results import Run, SourceLines, Timing
from conformance.judge.checks.finding import NotCompared
from conformance.session.planning.demands import Demand
from conformance.session.planning.plan import Plan
from conformance.session.planning.schedule import space_of
from conformance.session.planning.subject import CapturedOutputs, OtherSubject, Recorded, Subject, Widened
from conformance.session.runner.starvation import Steps, recorded_steps, steps_of
from conformance.spec.case import PROBE_KINDS, RECORDED, Case
from conformance.spec.result import Result, SubjectKey
from conformance.spec.target import Device
from conformance.spec.text import short_hash

GIANT_OPTION, SANITIZE_OPTION, BENCH_OPTION = "--giant", "--sanitize", "--bench"
_WHY_IDLE = {
    GIANT_OPTION: "only a declared or a varied op has a giant case, unless its limits or the chosen cases leave it out",
    SANITIZE_OPTION: "it needs a C++ source, or an implementation with a sanitizer as its launcher",
    BENCH_OPTION: "it times only kernels that passed",
}


class Slot(NamedTuple):
    """One case of one subject."""

    subject: SubjectKey
    case: str


@dataclass(frozen=True)
class Entry:
    slot: Slot
    results: Sequence[Result] = ()
    obstacle: Result | None = None  # a skip or an error that keeps the subject from running at all
    why_no_verdict: str | None = None
    shortfalls: Sequence[str] = ()  # what the case left untested, each with its remedy
    was_given_up: bool = False  # after crashes or hangs in a row
    doubts: Mapping[str, NotCompared | None] = field(default_factory=dict)  # by output that passed
    devices: Mapping[str, Device] = field(default_factory=dict)
    coverage: Sequence[SourceLines] = ()  # of the code in which it reached something new
    # Of the search.
    case: Case | None = None  # the try that the results are about
    new_cases: Sequence[Case] = ()  # the tries that passed, and reached something new
    # Of `--bench`.
    timings: Sequence[Timing] = ()
    why_not_timed: str | None = None


@dataclass(frozen=True)
class SubjectOutline:
    limits: Result | None
    op_has_reference: bool
    is_against_peer: bool  # its expected values come from another kernel
    is_reference_of: Sequence[SubjectKey]
    is_lone_rank: bool  # a collective on one rank rightly changes nothing
    is_built_in: bool = False  # a framework's own op, from a capture
    is_sanitized: bool = False
    is_emulated: bool = False
    steps: Steps | None = None


@dataclass(frozen=True)
class Outline:
    header: Run
    subjects: Mapping[SubjectKey, SubjectOutline]
    slots: Sequence[Slot]
    elsewhere: frozenset[SubjectKey]  # subjects whose cases are all in other shards, or deselected
    demands: Sequence[Demand]
    shortfalls: Sequence[str]
    notices: Sequence[str]
    idle_regressions: Sequence[str]


def outline_of(plan: Plan, selected: Collection[Slot] | None = None) -> Outline:
    """Return what a ledger needs to know of a plan. `selected` is the part of it that pytest will run."""
    planned = [Slot(subject.key, task.case.id) for task in plan.tasks_with_searches for subject in task.subjects]
    slots = planned if selected is None else [slot for slot in planned if slot in selected]
    deselected = {slot.subject for slot in planned} - {slot.subject for slot in slots}
    limits = {note.subject: note for note in plan.limits}
    steps: dict[Subject, list[Case]] = {}
    for task in plan.tasks:
        for subject in (each for each in task.subjects if each.op.is_a_step(task.case) or RECORDED in task.case.tags):
            steps.setdefault(subject, []).append(task.case)
    by_op: dict[str, list[Subject]] = {}
    for subject in plan.subjects:
        by_op.setdefault(subject.op.name, []).append(subject)
    subjects = {
        subject.key: SubjectOutline(
            limits=None if subject.key in deselected else limits.get(subject.key),
            op_has_reference=subject.op.has_reference,
            is_against_peer=isinstance(subject.expected_from, OtherSubject | Recorded | Widened | CapturedOutputs),
            is_lone_rank=subject.op.has_ranks and plan.request.settings.ranks_for(subject.op) == 1,
            is_built_in=subject.op.is_built_in,
            is_sanitized=subject.is_sanitized,
            is_emulated=subject.is_emulated,
            steps=_steps(plan, subject, steps[subject]) if subject in steps else None,
            is_reference_of=[other.key for other in by_op[subject.op.name] if _is_compared_with(other, subject)],
        )
        for subject in plan.subjects
    }
    return Outline(
        header=_header(plan, is_narrowed=len(slots) < len(planned)),
        subjects=subjects,
        slots=slots,
        elsewhere=plan.in_other_shards | deselected,
        demands=plan.demands,
        shortfalls=plan.shortfalls,
        notices=plan.notices,
        idle_regressions=plan.idle_regressions,
    )


def _steps(plan: Plan, subject: Subject, cases: Sequence[Case]) -> Steps:
    if subject.op.around is None and isinstance(source := subject.expected_from, Recorded):
        ids = {case.id for case in cases}
        return recorded_steps([x for x in source.recording.manifest.varied[subject.op.name].cases if x.id in ids])
    return steps_of(space_of(subject, plan.request.settings), cases)


def _is_compared_with(subject: Subject, reference: Subject) -> bool:
    source = subject.expected_from
    return isinstance(source, OtherSubject) and reference.runs_the_same_code_as(source.subject)


def _not_promised(plan: Plan) -> list[str]:
    ops = {subject.op for subject in plan.subjects if subject.op.makes_cases}
    return [kind for kind in PROBE_KINDS if any(kind in kinds_left_to_probe(op) for op in ops)]


def _header(plan: Plan, is_narrowed: bool) -> Run:
    selection, scope, settings = plan.request.selection, plan.request.scope, plan.request.settings
    keys = sorted(subject.key for subject in plan.subjects)
    return Run(
        seed=settings.seed,
        level=settings.level,
        ranks=settings.ranks,
        skipped_checks=sorted(settings.skipped_checks),
        shard=None if scope.shard is None else (scope.shard.number, scope.shard.count),
        selection=short_hash(
            keys, settings.seed, settings.level, settings.ranks, scope.glob, [*map(str, scope.inputs)]
        ),
        narrowed=scope.is_narrowed or is_narrowed,
        named_ops=[op.name for op in selection.chosen_ops] if selection.ops else [],
        named_implementations=selection.named_implementations,
        named_targets=[str(target) for target in selection.named_targets],
        required_targets=[str(resolve_target(target)) for target in selection.config.required_targets],
        required_implementations=selection.config.required_implementations,
        known_failures=settings.known_failures,
        call_order=[op.name for op in selection.chosen_ops if op.capture],
        min_coverage=settings.min_coverage,
        not_tried=[] if settings.probe or scope.is_narrowed else _not_promised(plan),
        idle_options={option: why for option, why in _WHY_IDLE.items() if getattr(settings, option.removeprefix("--"))},
    )
