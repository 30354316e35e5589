"""`-j N`: the same sessions, in a process pool."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from multiprocessing.queues import SimpleQueue

import psutil

from conformance.model.case import Case
from conformance.model.errors import UsageError
from conformance.model.result import Result
from conformance.planning.schedule import Task
from conformance.planning.settings import Settings, Subject
from conformance.runner.session import Session
from conformance.worker.parcel import Parcel
from conformance.worker.server import die_with_parent

#: Each task with its subjects' results, in the tasks' order.
Outcomes = Generator[tuple[Task, list[list[Result]]], None, None]

_TASKS_AHEAD_PER_JOB = 8
_job: list[tuple[Session, Sequence[Subject]]] = []


def run_in_parallel(tasks: Iterable[Task], subjects: Sequence[Subject], settings: Settings, jobs: int) -> Outcomes:
    context = multiprocessing.get_context("spawn")
    numbers = context.SimpleQueue()
    for number in range(jobs):
        numbers.put(number)
    positions = {subject: position for position, subject in enumerate(subjects)}
    pending: deque[tuple[Task, Future[list[list[Result]]]]] = deque()
    executor = ProcessPoolExecutor(jobs, context, _start_job, (os.getpid(), numbers, Parcel.wrap(subjects), settings))
    try:
        for task in tasks:
            pending.append((task, executor.submit(_run, task.case, [positions[subject] for subject in task.subjects])))
            if len(pending) >= jobs * _TASKS_AHEAD_PER_JOB:
                yield pending[0][0], pending.popleft()[1].result()
        while pending:
            yield pending[0][0], pending.popleft()[1].result()
    except BrokenProcessPool:
        raise UsageError("a parallel job was killed; the machine may be out of memory") from None
    finally:
        for job in multiprocessing.active_children():
            _kill_tree(job.pid)
        executor.shutdown(cancel_futures=True)


def _kill_tree(pid: int | None) -> None:
    try:
        job = psutil.Process(pid)
        for process in (*job.children(recursive=True), job):
            process.kill()
    except psutil.Error:
        return


def _start_job(parent: int, numbers: "SimpleQueue[int]", subjects: Parcel, settings: Settings) -> None:
    die_with_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _job.append((Session(replace(settings, job=numbers.get())), subjects.unwrap()))


def _run(case: Case, positions: list[int]) -> list[list[Result]]:
    ((session, subjects),) = _job
    return [session.run(subjects[position], case) for position in positions]
