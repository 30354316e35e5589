"""A whole run: every task, then every cause, with the results on disk as they come."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.model.case import Case
from conformance.model.errors import UsageError
from conformance.model.implementation import REFERENCE, Implementation
from conformance.model.result import Result
from conformance.model.text import short_hash
from conformance.planning.schedule import Scope, Task, fuzz_tasks, plan_tasks, stored_cases
from conformance.planning.selection import NUMPY
from conformance.planning.settings import STORED_REFERENCE, Settings, Subject
from conformance.planning.trial import make_trial
from conformance.runner.failures.causes import Failure, group_by_cause
from conformance.runner.failures.explanation import SHRINK_SECONDS, explain
from conformance.runner.known import stale_entries
from conformance.runner.parallel import Outcomes, run_in_parallel
from conformance.runner.session import Session
from conformance.stored.results import Results, Run
from conformance.stored.spool import Spool
from conformance.worker.environment import describe_environment

_SHRINK_SECONDS_IN_ALL = 60.0

#: Told what is happening, with the steps done and their total where it is known.
Progress = Callable[[str, int, int | None], None]


@dataclass(frozen=True)
class Job:
    subjects: Sequence[Subject]
    scope: Scope
    settings: Settings
    results_file: Path
    named_targets: Sequence[str] = ()
    required_targets: Sequence[str] = ()
    processes: int = 1
    fail_fast: bool = False
    explain: bool = True  # shrink and bundle the failures, and check the reference against stored outputs


def run_job(job: Job, progress: Progress = lambda *_: None) -> Results:
    """After Ctrl-C this still returns, with the results so far in a run that is marked incomplete."""
    with Session(job.settings) as session:
        return _Runner(job, session, progress).run()


class _Runner:
    def __init__(self, job: Job, session: Session, progress: Progress) -> None:
        self._job, self._session, self._progress = job, session, progress
        self._spool = Spool()
        self._subjects = _with_reference_check(job)
        self._failures: dict[Subject, list[Failure]] = {}
        self._history: dict[Subject, list[Case]] = {}
        self._ready: list[Subject] = []
        self._stopped_early = False

    def run(self) -> Results:
        job, complete = self._job, False
        tasks, notes = ([], []) if job.scope.fuzz_seconds else plan_tasks(self._subjects, job.scope, job.settings)
        if not tasks and job.scope.glob and not (job.scope.fuzz_seconds or job.scope.shard):
            raise UsageError(
                f"no case matches {job.scope.glob!r} at the {job.settings.level} level; see `list --cases`"
            )
        try:
            self._spool.checkpoint(job.results_file, self._describe(complete))
            self._load_subjects(notes)
            self._execute(tasks)
            if job.explain:
                self._explain_failures()
            complete = True
            if not (job.scope.is_narrowed or job.scope.shard or self._stopped_early):
                for result in stale_entries(self._spool, job.settings.known_failures):
                    self._spool.append(result)
        except KeyboardInterrupt:
            self._session.pool.close()
        finally:
            self._spool.save(job.results_file, self._describe(complete))
        return Results([self._describe(complete)], self._spool)

    def _load_subjects(self, notes: Sequence[Result]) -> None:
        self._session.pool.announce(self._subjects)
        for number, subject in enumerate(self._subjects):
            self._progress(f"loading {subject.op.name} on {subject.target}", number, len(self._subjects))
            obstacle = self._session.obstacle(subject)
            for result in [obstacle] if obstacle else [note for note in notes if note.subject == subject.key]:
                self._spool.append(result)
            self._ready += [] if obstacle else [subject]

    def _execute(self, planned: Sequence[Task]) -> None:
        job, ready = self._job, set(self._ready)
        runnable = [Task(task.case, tuple(filter(ready.__contains__, task.subjects))) for task in planned]
        runnable = [task for task in runnable if task.subjects]
        tasks = fuzz_tasks(self._ready, job.scope, job.settings) if job.scope.fuzz_seconds else runnable
        with closing(self._outcomes(tasks)) as outcomes:
            for number, (task, by_subject) in enumerate(outcomes):
                self._progress(task.subjects[0].op.name, number + 1, len(runnable) or None)
                for subject, results in zip(task.subjects, by_subject, strict=True):
                    self._record(subject, task.case, results)
                self._spool.checkpoint(job.results_file, self._describe(complete=False))
                if job.fail_fast and any(result.status in ("fail", "error") for each in by_subject for result in each):
                    self._stopped_early = True
                    return

    def _outcomes(self, tasks: Iterable[Task]) -> Outcomes:
        if self._job.processes > 1:
            self._session.pool.close()
            return run_in_parallel(tasks, self._ready, self._job.settings, self._job.processes)
        return ((task, [self._session.run(subject, task.case) for subject in task.subjects]) for task in tasks)

    def _record(self, subject: Subject, case: Case, results: list[Result]) -> None:
        for result in results:
            position = self._spool.append(result)
            if result.status == "fail":
                self._failures.setdefault(subject, []).append(Failure(result, case, position))
        if any(result.executed for result in results):
            self._history.setdefault(subject, []).append(case)

    def _explain_failures(self) -> None:
        causes = [(subject, group) for subject, found in self._failures.items() for group in group_by_cause(found)]
        for number, (subject, group) in enumerate(causes):
            self._progress(f"shrinking a failure of {subject.op.name}", number, len(causes))
            seconds = min(SHRINK_SECONDS, _SHRINK_SECONDS_IN_ALL / len(causes))
            explained = explain(self._session, subject, group, self._history[subject], seconds)
            for failure, result in zip(group, explained, strict=True):
                self._spool.amend(failure.position, result)

    def _describe(self, complete: bool) -> Run:
        job, settings = self._job, self._job.settings
        ready = sorted(subject.key for subject in self._ready)
        return Run(
            settings.seed,
            settings.level,
            settings.ranks,
            sorted(settings.skipped_checks),
            job.scope.shard,
            short_hash(ready, settings.seed, settings.level, settings.ranks, job.scope.glob),
            job.scope.is_narrowed or self._stopped_early,
            complete,
            () if self._stopped_early else job.named_targets,
            job.required_targets,
            settings.known_failures,
            describe_environment(self._session.pool.devices),
        )


def _with_reference_check(job: Job) -> list[Subject]:
    """Read the input files, so that a bad one is refused at once. Where they hold outputs, check the reference too."""
    subjects = list(job.subjects)
    for op in dict.fromkeys(subject.op for subject in job.subjects):
        trials = (make_trial(op, case, job.settings) for case in stored_cases(job.scope.inputs))
        given_by = [trial.given_by if trial.given else None for trial in trials]
        unreferenced = [subject for subject in subjects if subject.op is op and subject.reference is None]
        if unreferenced and not op.has_reference and not (given_by and all(given_by)):
            raise UsageError(f"{op.name} has no NumPy reference: name a target or a recording with --reference")
        is_covered = any(subject.implementation.source is None and subject.target == NUMPY for subject in unreferenced)
        if STORED_REFERENCE in given_by and op.has_reference and not is_covered and job.explain:
            template = next(subject for subject in subjects if subject.op is op)
            own = replace(
                template, implementation=Implementation(REFERENCE), target=NUMPY, mode="eager", reference=None
            )
            subjects.append(own)
    return subjects
