"""A whole plan, from first to last: every task, and then every cause of failure."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from conformance.files.results import Results
from conformance.session.planning.plan import Plan
from conformance.session.planning.schedule import Task, fuzz_tasks
from conformance.session.planning.subject import Subject
from conformance.session.runner.account import Ending
from conformance.session.runner.bench import Bench
from conformance.session.runner.entry import Entry, Slot, outline_of
from conformance.session.runner.failures.bundling import save_case
from conformance.session.runner.failures.explainer import Explainer
from conformance.session.runner.interruptions import uninterrupted
from conformance.session.runner.ledger import Ledger
from conformance.session.runner.parallel import run_in_parallel
from conformance.session.runner.progress import Progress, no_progress
from conformance.session.runner.session import Session
from conformance.session.runner.summary import summary
from conformance.spec.case import SEARCH, Case
from conformance.spec.op import Op
from conformance.spec.result import Result, SubjectKey
from conformance.spec.text import counted
from conformance.workers.execution.pool import Pool

# They show what else fails, and what the failures have in common.
_STEPS_AFTER_A_FAILURE = 12


def results_of(plan: Plan) -> Results:
    ledger = Ledger()
    with Pool(plan.request.settings.in_process) as pool:
        run_plan(plan, ledger, pool)
    return ledger.close()


def run_plan(plan: Plan, ledger: Ledger, pool: Pool, progress: Progress = no_progress) -> None:
    """Run the plan into the ledger. Whatever ends this early, the ledger holds every case that finished."""
    ledger.plan(outline_of(plan))
    pool.announce(plan.subjects)
    _Run(plan, ledger, Session(plan.request, pool, plan.schedule.cases), progress).run()


def summaries(plan: Plan, results: Iterable[Result]) -> Iterator[str]:
    """Yield a summary of what was varied, for each op whose cases are steps."""
    by_op: dict[str | None, tuple[Op, list[Case], list[Result]]] = {}
    for task in (task for task in plan.tasks if task.subjects[0].op.around is not None):
        by_op.setdefault(task.subjects[0].op.name, (task.subjects[0].op, [], []))[1].append(task.case)
    for result in results if by_op else ():
        if result.op in by_op:
            by_op[result.op][2].append(result)
    return (summary(*each) for each in by_op.values())


class _Run:
    def __init__(self, plan: Plan, ledger: Ledger, session: Session, progress: Progress) -> None:
        self._plan, self._ledger, self._session, self._progress = plan, ledger, session, progress
        self._explainer = Explainer(session)
        self._unavailable: set[SubjectKey] = set()
        self._total = sum(len(task.subjects) for task in plan.tasks_with_searches)
        self._done = 0
        self._saved: list[Path] = []
        self._passed: defaultdict[Subject, list[Case]] = defaultdict(list)
        self._not_clean: set[Subject] = set()
        self._must_stop = False
        self._seconds: defaultdict[Subject, float] = defaultdict(float)
        self._latest = time.monotonic()
        self._cases_since_failure: dict[Subject, int] = {}

    def run(self) -> None:
        request = self._plan.request
        tasks = self._until_stopped(
            self._fuzz_tasks() if request.scope.fuzz_seconds else self._plan.tasks_with_searches
        )
        if request.settings.jobs > 1:
            run_in_parallel(self._plan, tasks, self._record)
        else:
            self._run_in_turn(tasks)
        if request.settings.explain:
            for entry in self._explainer.explain(all_cases_ran=True, progress=self._progress):
                self._ledger.amend(entry)
        if request.settings.bench and not self._must_stop:
            passed = {subject: cases for subject, cases in self._passed.items() if subject not in self._not_clean}
            for entry in Bench(self._session, passed).run(self._progress):
                self._ledger.record(entry)
        for words in summaries(self._plan, self._ledger.results):
            self._ledger.add_notice(words)
        if folder := request.settings.save_cases:
            self._ledger.add_notice(f"Saved {counted(len(self._saved), 'case')} of the search in {folder}.")

    def _run_in_turn(self, tasks: Iterable[Task]) -> None:
        planned, session = self._plan.tasks, self._session
        last_cases = {subject: task.case for task in planned for subject in task.subjects}
        next_cases = {
            (one.subjects[0].op, one.case.id): (other.subjects[0].op, other.case) for one, other in pairwise(planned)
        }
        unfinished = session.executors.pool.with_more_cases
        unfinished.update(last_cases)
        for task in tasks:
            session.trials.upcoming = next_cases.get((task.subjects[0].op, task.case.id))
            for subject in task.subjects:
                if last_cases.get(subject) is task.case:
                    unfinished.discard(subject)
                self._record(subject, task.case, session.run(subject, task.case))

    def _record(self, subject: Subject, case: Case, entry: Entry) -> None:
        with uninterrupted():
            self._ledger.record(entry)
        self._explainer.note(subject, case, entry)
        if folder := self._plan.request.settings.save_cases:
            message = "The search reached new lines with these inputs."
            self._saved += [save_case(self._session, subject, found, folder, message) for found in entry.new_cases]
        if any(result.status not in ("pass", "skip") for result in entry.results):
            self._not_clean.add(subject)
        elif any(result.executed for result in entry.results):
            self._passed[subject].append(case)
        self._done += 1
        self._seconds[subject] += (now := time.monotonic()) - self._latest
        self._latest = now
        if subject in self._cases_since_failure or any(result.status == "fail" for result in entry.results):
            self._cases_since_failure[subject] = self._cases_since_failure.get(subject, -1) + 1
        self._progress(subject.op.name, self._done, self._total or None)
        if entry.obstacle is not None:
            self._unavailable.add(subject.key)
        if self._plan.request.settings.fail_fast and any(result.is_failure for result in entry.results):
            self._must_stop = True
            self._ledger.end_early(Ending.AFTER_FAILURE)

    def _until_stopped(self, tasks: Iterable[Task]) -> Iterator[Task]:
        for task in tasks:
            if self._must_stop:
                return
            ends = {subject: self._end_of(subject, task.case) for subject in task.subjects}
            for subject, entry in ends.items():
                if entry and self._plan.tasks:
                    self._record(subject, task.case, entry)
            if subjects := tuple(subject for subject, entry in ends.items() if entry is None):
                yield Task(task.case, subjects)

    def _end_of(self, subject: Subject, case: Case) -> Entry | None:
        """Return the entry of a case that the subject does not get to."""
        slot, budget = Slot(subject.key, case.id), self._plan.request.settings.budget_for(subject.op)
        if SEARCH in case.tags and subject in self._cases_since_failure:
            return Entry(slot)
        if subject.op.is_a_step(case) and self._cases_since_failure.get(subject, 0) >= _STEPS_AFTER_A_FAILURE:
            return Entry(slot, why_no_verdict="it stopped soon after its first failure", was_given_up=True)
        if self._seconds[subject] > budget and self._plan.tasks:
            reason = f"its budget of {budget:g} s ran out. Raise the budget, or choose a lower level."
            return Entry(slot, why_no_verdict=reason, was_given_up=subject in self._cases_since_failure)
        return None

    def _fuzz_tasks(self) -> Iterator[Task]:
        request = self._plan.request
        for task in fuzz_tasks(self._plan.subjects, request.scope, request.settings):
            if len(self._unavailable) == len(self._plan.subjects):
                return
            if subjects := tuple(each for each in task.subjects if each.key not in self._unavailable):
                yield Task(task.case, subjects)
