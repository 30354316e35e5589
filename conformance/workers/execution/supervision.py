"""Waiting for workers' replies, and deciding when one is not coming."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from conformance.spec.call import Observation
from conformance.spec.dtypes import Array, same_bits
from conformance.workers.execution.process import LocalWorker, ProcessWorker, Worker
from conformance.workers.serving.channel import ready
from conformance.workers.serving.messages import Clock, Died, Done, End, Observed, Reply, Silent, starts_the_clock

#: For start-up, loading, compiling and copying, none of which `--timeout` covers.
PREPARATION_SECONDS = 900.0
_POLL_SECONDS = 0.2
_LARGE_BYTES = 1 << 20
# When one rank dies, the others raise. The death is the cause, so it gets this long to show.
_GRACE_SECONDS = 1.0


@dataclass
class Conversation:
    """One worker's replies to one request."""

    observations: list[Observation] = field(default_factory=list)
    end: End | None = None  # None where another rank broke down first
    allowed: float = PREPARATION_SECONDS
    deadline: float = field(default_factory=lambda: time.monotonic() + PREPARATION_SECONDS)
    last_heard: float = field(default_factory=time.monotonic)

    def hear(self, reply: Reply, timeout: float) -> None:
        if isinstance(reply, Observed):
            self._share_repeats(reply.observation.outputs)
            self.observations.append(reply.observation)
        elif not isinstance(reply, Clock):
            self.end = reply
        self.last_heard = time.monotonic()
        self.allowed = timeout if starts_the_clock(reply) else PREPARATION_SECONDS
        self.deadline = self.last_heard + self.allowed

    def _share_repeats(self, outputs: dict[str, Array]) -> None:
        """Replace each large output that repeats the first call's by that array. Most do, and one copy is enough."""
        for name, first in self.observations[0].outputs.items() if self.observations else ():
            if first.nbytes >= _LARGE_BYTES and name in outputs and same_bits(first, outputs[name]):
                outputs[name] = first

    def wait_for_compiler(self) -> None:
        """Put the deadline off, up to a bound. A kernel that builds itself on its first call is not hanging."""
        extended = min(time.monotonic(), self.last_heard + PREPARATION_SECONDS) + self.allowed
        self.deadline = max(self.deadline, extended)


def listen(workers: Mapping[int, Worker], timeout: float) -> dict[int, Conversation]:
    """Return each rank's replies, when every rank has ended or shortly after one breaks down."""
    conversations = {rank: Conversation() for rank in workers}
    waiting, last_moment = dict(workers), math.inf
    while waiting and time.monotonic() < last_moment:
        for rank, reply in _next_replies(waiting, conversations, timeout).items():
            conversations[rank].hear(reply, timeout)
            if (end := conversations[rank].end) is None:
                continue
            del waiting[rank]
            if not isinstance(end, Done):
                last_moment = min(last_moment, time.monotonic() + (0 if isinstance(end, Died) else _GRACE_SECONDS))
    return conversations


def _next_replies(
    workers: Mapping[int, Worker], conversations: Mapping[int, Conversation], timeout: float
) -> dict[int, Reply]:
    processes = {rank: worker for rank, worker in workers.items() if isinstance(worker, ProcessWorker)}
    if not processes:
        return {rank: worker.receive() for rank, worker in workers.items() if isinstance(worker, LocalWorker)}
    speaking = ready([worker.channel for worker in processes.values()], min(_POLL_SECONDS, timeout))
    is_compiling = not speaking and any(worker.is_running_a_compiler() for worker in processes.values())
    replies: dict[int, Reply] = {}
    for rank, worker in processes.items():
        if is_compiling:
            conversations[rank].wait_for_compiler()
        if worker.channel in speaking:
            replies[rank] = worker.receive()
        elif worker.has_died():
            replies[rank] = Died()
        elif time.monotonic() > conversations[rank].deadline:
            replies[rank] = Silent(conversations[rank].allowed)
    return replies
