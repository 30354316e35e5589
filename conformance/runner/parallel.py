"""`-j N`: a session in each of several processes."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from conformance.execution.pool import Pool
from conformance.model.case import Case
from conformance.model.errors import UsageError
from conformance.planning.plan import Plan, make_plan
from conformance.planning.request import Request
from conformance.planning.schedule import Task
from conformance.planning.subject import Subject
from conformance.runner.entry import Entry
from conformance.runner.interruptions import INTERRUPTIONS, uninterrupted
from conformance.runner.session import Session
from conformance.worker.keeper import die_with_parent

Record = Callable[[Subject, Case, Entry], None]

_STOP_SECONDS = 30.0


@dataclass
class _Job:
    process: BaseProcess
    connection: Connection
    owed: deque[tuple[Subject, Case]] = field(default_factory=deque)

    def take(self, task: Task) -> None:
        self.owed.extend((subject, task.case) for subject in task.subjects)
        self.connection.send((task.case, [subject.key for subject in task.subjects]))

    def hand_over(self, record: Record) -> None:
        with uninterrupted():
            entry = self.connection.recv()
            record(*self.owed.popleft(), entry)


def run_in_parallel(plan: Plan, tasks: Iterator[Task], record: Record) -> None:
    """Each entry is recorded as soon as it is made, so a case that hangs holds no others back."""
    jobs: list[_Job] = []
    try:
        for number in range(plan.request.settings.jobs):
            jobs.append(_start(plan.request, number))
        while busy := _give_work(jobs, tasks):
            ready = wait([job.connection for job in busy])
            for job in busy:
                if job.connection in ready:
                    job.hand_over(record)
    except (EOFError, ConnectionError):
        raise UsageError("a parallel job was killed; the machine may be out of memory") from None
    finally:
        with uninterrupted():
            _stop(jobs, record)


def _start(request: Request, number: int) -> _Job:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    # A copy holds only the names that the user typed, and none of the ops that they were found to mean.
    names_only = replace(request, selection=replace(request.selection))
    process = context.Process(target=_serve, args=(os.getpid(), number, names_only, theirs))
    process.start()
    theirs.close()
    return _Job(process, ours)


def _give_work(jobs: list[_Job], tasks: Iterator[Task]) -> list[_Job]:
    """Returns the jobs that are busy."""
    for job in jobs:
        if not job.owed and (task := next(tasks, None)):
            job.take(task)
    return [job for job in jobs if job.owed]


def _stop(jobs: list[_Job], record: Record) -> None:
    for job in jobs:
        with suppress(EOFError, OSError):
            while job.owed and job.connection.poll():
                job.hand_over(record)
        job.connection.close()
    for job in jobs:
        # An idle job closes its workers by itself. A busy one is killed, and its workers' keepers then do.
        job.process.join(0 if job.owed else _STOP_SECONDS)
        job.process.kill()
        job.process.join()


def _serve(parent: int, number: int, request: Request, connection: Connection) -> None:
    die_with_parent(parent)
    for interruption in INTERRUPTIONS:
        signal.signal(interruption, lambda *_: None)
    subjects = {subject.key: subject for subject in make_plan(request).subjects}
    with Pool(job=number) as pool, suppress(EOFError, ConnectionError):
        session = Session(request, pool)
        while True:
            case, keys = connection.recv()
            for key in keys:
                connection.send(session.run(subjects[key], case))
