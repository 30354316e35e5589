"""Waiting for workers' replies, and putting it into words when one does not come."""

import select
import time
from collections.abc import Iterator, Mapping

from conformance.execution.process import LocalWorker, ProcessWorker, Worker
from conformance.model.call import Breakdown
from conformance.model.result import CRASH, EXCEPTION, TIMEOUT
from conformance.worker.messages import Message, Reply

#: For start-up, loading, compiling and copying, none of which `--timeout` covers.
PREPARATION_SECONDS = 900.0
_POLL_SECONDS = 0.2
# When one rank dies, the others raise. The death is the cause, so it gets this long to show.
_GRACE_SECONDS = 1.0
_ENDS = (Reply.READY, Reply.UNAVAILABLE, Reply.REFUSED, Reply.RAISED, Reply.DIED, Reply.SILENT)


def replies(workers: Mapping[int, Worker], observations: int, timeout: float) -> Iterator[tuple[int, Message]]:
    """Each rank's messages, until all have ended or made that many observations, or shortly after one breaks down."""
    remaining = dict.fromkeys(workers, observations)
    deadlines = dict.fromkeys(workers, time.monotonic() + PREPARATION_SECONDS)
    last_moment = float("inf")
    while remaining and time.monotonic() < last_moment:
        for rank, (reply, payload) in _poll({rank: workers[rank] for rank in remaining}, deadlines, timeout):
            busy = reply is Reply.CALLING or (reply is Reply.COMPILING and not payload)
            deadlines[rank] = time.monotonic() + (timeout if busy and observations else PREPARATION_SECONDS)
            remaining[rank] -= reply is Reply.OBSERVED
            if reply in _ENDS or (reply is Reply.OBSERVED and not remaining[rank]):
                del remaining[rank]
            if reply in _ENDS and reply is not Reply.READY:
                last_moment = min(last_moment, time.monotonic() + (0 if reply is Reply.DIED else _GRACE_SECONDS))
            yield rank, (reply, payload)


def _poll(workers: Mapping[int, Worker], deadlines: dict[int, float], timeout: float) -> list[tuple[int, Message]]:
    processes = {rank: worker for rank, worker in workers.items() if isinstance(worker, ProcessWorker)}
    if not processes:
        return [(rank, worker.receive()) for rank, worker in workers.items() if isinstance(worker, LocalWorker)]
    poller = select.poll()
    for worker in processes.values():
        poller.register(worker.replies.fileno(), select.POLLIN)
    ready = dict(poller.poll(min(_POLL_SECONDS, timeout) * 1000))
    messages: list[tuple[int, Message]] = []
    for rank, worker in processes.items():
        if worker.replies.fileno() in ready:
            messages.append((rank, worker.receive()))
        elif worker.has_died():
            messages.append((rank, (Reply.DIED, None)))
        elif not ready and any(other.is_running_a_compiler() for other in processes.values()):
            # A kernel that builds itself on its first call is not hanging.
            deadlines[rank] = max(deadlines[rank], time.monotonic() + timeout)
        elif time.monotonic() > deadlines[rank]:
            messages.append((rank, (Reply.SILENT, None)))
    return messages


def explain(
    workers: Mapping[int, Worker], ends: Mapping[int, Message], finished_calls: Mapping[int, int], timeout: float
) -> Breakdown:
    """Of the ranks that broke down, blame the one that most likely brought the others down."""
    for reply in (Reply.DIED, Reply.RAISED):
        for rank in (rank for rank, (ended, _) in ends.items() if ended is reply):
            who = f"Rank {rank}" if len(workers) > 1 else "The worker" if reply is Reply.DIED else "The kernel"
            if reply is Reply.DIED:
                return _with_output(CRASH, f"{who} {workers[rank].describe_end()}.", rank, workers[rank])
            return _with_output(EXCEPTION, f"{who} raised {ends[rank][1][0]}", rank, workers[rank])
    return _explain_hang(workers, finished_calls, timeout)


def _explain_hang(workers: Mapping[int, Worker], finished_calls: Mapping[int, int], timeout: float) -> Breakdown:
    behind = [rank for rank in workers if finished_calls[rank] == min(finished_calls.values())]
    ahead = [rank for rank in workers if rank not in behind]
    for rank in behind:
        if isinstance(worker := workers[rank], ProcessWorker):
            worker.dump_stack()
    if len(workers) == 1:
        return _with_output(TIMEOUT, f"The call did not return within {timeout:g} s.", behind[0], workers[behind[0]])
    waiting = [rank for rank in behind if "/distributed/" in workers[rank].output_tail()]
    stuck = [rank for rank in behind if rank not in waiting]
    message = f"{_ranks(stuck or waiting).capitalize()} did not return within {timeout:g} s."
    if waiting:
        message += f" Waiting in a collective: {_ranks(waiting)}."
    if ahead:
        message += f" Returned{' without joining it' if waiting else ''}: {_ranks(ahead)}."
    return _with_output(TIMEOUT, message, (stuck or ahead or waiting)[0], workers[(stuck or waiting)[0]])


def _ranks(ranks: list[int]) -> str:
    return ", ".join(f"rank {rank}" for rank in ranks)


def _with_output(check: str, message: str, rank: int, worker: Worker) -> Breakdown:
    tail = worker.output_tail()
    return Breakdown(check, message + (f"\nThe end of its output:\n{tail}" if tail else ""), rank)
