"""`-j N`: a session in each of several processes."""

import os
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from conformance.session.planning.plan import Plan, make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.schedule import Task
from conformance.session.planning.subject import Subject
from conformance.session.runner.entry import Entry
from conformance.session.runner.interruptions import INTERRUPTIONS, uninterrupted
from conformance.session.runner.session import Session
from conformance.spec.case import Case
from conformance.spec.errors import UsageError
from conformance.workers.execution.pool import Pool
from conformance.workers.serving.channel import Channel, python_command, ready
from conformance.workers.serving.keeper import die_with_parent

Record = Callable[[Subject, Case, Entry], None]

_STOP_SECONDS = 30.0


@dataclass
class _Job:
    process: subprocess.Popen[bytes]
    channel: Channel
    owed: deque[tuple[Subject, Case]] = field(default_factory=deque)

    def take(self, task: Task) -> None:
        self.owed.extend((subject, task.case) for subject in task.subjects)
        self.channel.send((task.case, [subject.key for subject in task.subjects]))

    def hand_over(self, record: Record) -> None:
        with uninterrupted():
            entry = self.channel.receive()
            record(*self.owed.popleft(), entry)


def run_in_parallel(plan: Plan, tasks: Iterator[Task], record: Record) -> None:
    """Share the tasks out among the jobs.

    Each entry is recorded as soon as it is made, so a case that hangs holds no others back.
    """
    jobs: list[_Job] = []
    try:
        for number in range(plan.request.settings.jobs):
            jobs.append(_start(plan.request, number))
        while busy := _give_work(jobs, tasks):
            speaking = ready([job.channel for job in busy], None)
            for job in busy:
                if job.channel in speaking:
                    job.hand_over(record)
    except (EOFError, ConnectionError):
        raise UsageError("a parallel job was killed; the machine may be out of memory") from None
    finally:
        with uninterrupted():
            _stop(jobs, record)


def _start(request: Request, number: int) -> _Job:
    channel, theirs = Channel.open()
    process = subprocess.Popen(python_command(serve_as_job, theirs), pass_fds=theirs, start_new_session=True)
    for descriptor in theirs:
        os.close(descriptor)
    # A copy holds only the names that the user typed, and none of the ops that they were found to mean.
    channel.send((os.getpid(), number, replace(request, selection=replace(request.selection))))
    return _Job(process, channel)


def _give_work(jobs: list[_Job], tasks: Iterator[Task]) -> list[_Job]:
    """Give each idle job a task, and return the jobs that are busy."""
    for job in jobs:
        if not job.owed and (task := next(tasks, None)):
            job.take(task)
    return [job for job in jobs if job.owed]


def _stop(jobs: list[_Job], record: Record) -> None:
    for job in jobs:
        with suppress(EOFError, OSError):
            while job.owed and ready([job.channel], 0):
                job.hand_over(record)
        job.channel.close()
    for job in jobs:
        # An idle job closes its workers by itself. A busy one is killed, and its workers' keepers then do.
        with suppress(subprocess.TimeoutExpired):
            job.process.wait(0 if job.owed else _STOP_SECONDS)
        job.process.kill()
        job.process.wait()


def serve_as_job(*descriptors: int) -> None:
    channel = Channel(*descriptors)
    parent, number, request = channel.receive()
    die_with_parent(parent)
    for interruption in INTERRUPTIONS:
        signal.signal(interruption, lambda *_: None)
    plan = make_plan(request)
    subjects = {subject.key: subject for subject in plan.subjects}
    with Pool(job=number) as pool, suppress(EOFError, ConnectionError):
        session = Session(request, pool, plan.schedule.cases)
        while True:
            case, keys = channel.receive()
            for key in keys:
                channel.send(session.run(subjects[key], case))
