"""From a request to everything that must get a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from conformance.backends.sanitizers import is_a_sanitizer
from conformance.declaration.discovery import files_passed_over
from conformance.files.bundle import is_bundle, read_origin
from conformance.session.planning.demands import Demand, demands_of, shortfalls_of
from conformance.session.planning.request import Request
from conformance.session.planning.schedule import Schedule, Task
from conformance.session.planning.stored_cases import passed_over, recorded_cases, stored_cases
from conformance.session.planning.subject import NUMPY, OWN_REFERENCE, IsTheReference, OtherSubject, Subject
from conformance.session.planning.trial import make_trial, outputs_in_file
from conformance.spec.case import LEVELS, Case
from conformance.spec.errors import UsageError
from conformance.spec.implementation import REFERENCE, Implementation
from conformance.spec.op import Op
from conformance.spec.result import Result, SubjectKey
from conformance.spec.text import counted, listed


@dataclass(frozen=True, eq=False)
class Plan:
    request: Request
    subjects: Sequence[Subject]
    tasks: Sequence[Task]  # none under `--fuzz`, whose tasks are made as it goes
    searches: Sequence[Task]  # each is for one subject, and follows the tasks
    schedule: Schedule
    demands: Sequence[Demand]
    shortfalls: Sequence[str]
    limits: Sequence[Result]  # for each subject that leaves part of its op's space out
    notices: Sequence[str]
    idle_regressions: Sequence[str]  # about bundles that this plan has no use for
    in_other_shards: frozenset[SubjectKey]  # subjects that have cases, and none of them here

    @property
    def tasks_with_searches(self) -> list[Task]:
        return [*self.tasks, *self.searches]


def make_plan(request: Request, subjects: Sequence[Subject] | None = None) -> Plan:
    """`subjects` replace those that the request selects."""
    selection, scope = request.selection, request.scope
    subjects = selection.subjects() if subjects is None else subjects
    if scope.inputs:
        # Stored inputs fit the op that is named, and none of its other forms.
        subjects = [each for each in subjects if not any(each.op.is_form_of(op.name) for op in selection.named_ops)]
    if request.settings.sanitize:
        subjects = [replace(each, is_sanitized=_can_be_sanitized(each)) for each in subjects]
    ops = list(dict.fromkeys(subject.op for subject in subjects))
    _require_fitting_recording(request)
    if scope.inputs and any(op.capture for op in ops):
        raise UsageError("a captured op takes no --inputs; --vary gives it more cases")
    if scope.fuzz_seconds and not all(op.makes_cases for op in ops):
        raise UsageError("a captured op has no sizes to search, so --fuzz needs --vary")
    if scope.inputs:
        if len(ops) > 1:
            raise UsageError("name the one op that --inputs is for")
        stored, idle_regressions = {ops[0]: stored_cases(scope.inputs)}, list[str]()
        subjects = _with_stored_outputs(subjects, stored[ops[0]], request)
    else:
        stored, idle_regressions = _regressions(ops, request)
        _require_something_to_compare_with(subjects)
        if selection.recording and request.settings.vary:
            stored |= {op: recorded_cases(selection.recording, op.name) for op in ops if op.capture}
    schedule = Schedule(scope, request.settings, stored)
    with_cases = {subject.key for subject in subjects if schedule.cases(subject)}
    if scope.glob and not with_cases and not scope.fuzz_seconds:
        raise UsageError(f"no case matches {scope.glob!r} at the {request.settings.level} level; see `list --cases`")
    tasks = schedule.tasks(subjects)
    return Plan(
        request=request,
        subjects=subjects,
        tasks=tasks,
        searches=schedule.searches(subjects),
        schedule=schedule,
        demands=demands_of(selection, subjects),
        shortfalls=list(shortfalls_of(request)),
        limits=list(filter(None, map(schedule.left_out, subjects))),
        notices=_notices(request, subjects),
        idle_regressions=idle_regressions,
        in_other_shards=frozenset(with_cases - {subject.key for task in tasks for subject in task.subjects}),
    )


def _can_be_sanitized(subject: Subject) -> bool:
    """Return whether it is a C++ source, which we build ourselves, or comes with a sanitizer of the user's."""
    implementation = subject.implementation
    return subject.is_cpp or is_a_sanitizer(implementation.launcher, implementation.environment)


def _require_fitting_recording(request: Request) -> None:
    """Refuse a recording with another seed or a lower level.

    A few cases would match, and the run would pass on those alone.
    """
    recording, settings = request.selection.recording, request.settings
    if recording is None or request.scope.inputs:
        return
    made = recording.manifest
    is_too_small = made.level in LEVELS[: LEVELS.index(settings.level)] and not request.scope.glob
    if made.seed != settings.seed or is_too_small:
        difference = f"seed {made.seed} and level {made.level}, and this run has {settings.seed} and {settings.level}"
        raise UsageError(f"the recording {recording.folder} lacks these inputs: it was made with {difference}")


def _require_something_to_compare_with(subjects: Sequence[Subject]) -> None:
    sources = [subject.expected_from for subject in subjects]
    references = [source.subject for source in sources if isinstance(source, OtherSubject)]
    for subject in subjects:
        is_alone = isinstance(subject.expected_from, IsTheReference) and not subject.op.has_open_signature
        if is_alone and not any(map(subject.runs_the_same_code_as, references)):
            raise UsageError(
                f"{subject.op.name} has no NumPy reference, and {subject.implementation.name} on {subject.target} "
                "would be compared only with itself: name a second --target, or a target or a recording as --reference"
            )


def _with_stored_outputs(subjects: Sequence[Subject], cases: Sequence[Case], request: Request) -> list[Subject]:
    """Read the input files, so that a bad one is refused at once. Where they hold outputs, check the reference too."""
    op = subjects[0].op
    holds_outputs = [_holds_outputs(op, case, request) for case in cases]
    if not all(holds_outputs):
        _require_something_to_compare_with(subjects)
    from_files = [
        holds and not is_bundle(case.path) for case, holds in zip(cases, holds_outputs, strict=True) if case.path
    ]
    is_checked = any(subject.implementation.source is None and subject.target == NUMPY for subject in subjects)
    if is_checked or not op.has_reference or not any(from_files):
        return list(subjects)
    own = Implementation(REFERENCE)
    return [
        *subjects,
        replace(subjects[0], implementation=own, target=NUMPY, mode="eager", expected_from=OWN_REFERENCE),
    ]


def _holds_outputs(op: Op, case: Case, request: Request) -> bool:
    assert case.path is not None
    trial = make_trial(op, case, request.settings)
    return is_bundle(case.path) or bool(outputs_in_file(trial, request.settings.memory_limit))


def _regressions(ops: Sequence[Op], request: Request) -> tuple[dict[Op, list[Case]], list[str]]:
    """Each op's regression bundles, and a sentence about each bundle that is left out."""
    by_name = {op.name: op for op in ops if not op.has_open_signature}
    kept: dict[Op, list[Case]] = {}
    left_out = []
    for case in stored_cases(request.config.regression_paths):
        assert case.path is not None
        origin = read_origin(case.path)
        op, ranks = by_name.get(origin.op), origin.ranks or 1
        if op is None:
            left_out.append(
                f"The regression bundle {case.id} did not run: it is for {origin.op}, which is not selected."
            )
        elif ranks != request.settings.ranks_for(op):
            left_out.append(f"The regression bundle {case.id} did not run: it needs --ranks {ranks}.")
        elif not request.scope.fuzz_seconds:
            kept.setdefault(op, []).append(case)
    return kept, left_out


def _notices(request: Request, subjects: Sequence[Subject]) -> list[str]:
    """Return a sentence about each thing that the user may take to have been tested, and was not."""
    selection, notices = request.selection, []
    if others := passed_over(request.scope.inputs or request.config.regression_paths):
        files = listed([request.shown(path) for path in others])
        notices.append(f"Not read, as only .npz files, .safetensors files and bundles are: {files}.")
    if not selection.ops and (others := files_passed_over([*request.config.op_paths, *selection.op_paths])):
        notices.append(f"Not searched for ops, unless --ops names them: {listed([*map(request.shown, others)])}.")
    if request.settings.sanitize and (plain := [each.key.impl for each in subjects if not each.is_sanitized]):
        names = listed(list(dict.fromkeys(plain)))
        notices.append(f"Run with no sanitizer, as --sanitize needs a C++ source, or a launcher that we know: {names}.")
    captures = [op.capture for op in selection.chosen_ops if op.capture]
    if request.settings.vary and not (captures or request.config.vary):
        notices.append("--vary changed nothing: it varies captured calls, and a declared op's cases vary already.")
    varied = selection.recording.manifest.varied if selection.recording else {}
    for name in (op.name for op in selection.chosen_ops if op.name in varied):
        cases = f"{name}: the recording has {counted(len(varied[name].cases), 'varied case')}."
        notices.append(f"{cases}\n{varied[name].summary}" if request.settings.vary else f"{cases} --vary runs them.")
    if not selection.named_ops:
        for capture in captures:
            notices += [f"Not replayed, as {reason}: {listed(ops)}." for reason, ops in capture.gaps.left_out.items()]
    for place in selection.places_of_ops:
        if absent := [op.name for op in selection.chosen_ops if all(each.op is not op for each in subjects)]:
            notices.append(f"Not run, as {place} does not register them: {listed(absent)}.")
    if selection.impls or selection.targets:
        return notices
    tested = {(subject.op, subject.implementation.name) for subject in subjects}
    if idle := [op.name for op in selection.chosen_ops if all(op is not other for other, _ in tested)]:
        notices.append(f"No implementation is selected for {listed(idle)}.")
    configured = [(op, each.name) for op in selection.chosen_ops for each in selection.configured.get(op, ())]
    if idle := [f"{name} of {op.name}" for op, name in configured if (op, name) not in tested]:
        notices.append(f"Not run, as the config's targets leave them out: {listed(idle)}.")
    return notices
