"""Finding out what happened when a worker raises, dies or hangs."""

import signal
from collections.abc import Mapping
from dataclasses import replace

from conformance.backends.sanitizers import finding_in
from conformance.spec.call import Breakdown
from conformance.spec.kind import Kind
from conformance.spec.text import quoted
from conformance.workers.execution.process import LocalWorker, ProcessWorker, Worker
from conformance.workers.execution.supervision import Conversation
from conformance.workers.serving.messages import Died, Halted, Raised, Silent


def sanitizers_finding(reports: Mapping[int, str], is_late: bool = False) -> Breakdown | None:
    """Return a breakdown for the first of the ranks' reports, or None.

    A launcher may report and let the kernel go on.
    """
    for rank, report in ((rank, report) for rank, report in reports.items() if report):
        headline, start = finding_in(report)
        who = "A sanitizer found a fault" + f" on rank {rank}" * (len(reports) > 1)
        late = "\nThis tool may report late, so the fault may be in an earlier case." * is_late
        return Breakdown(Kind.SANITIZER, f"{who}: {headline}{late}\nThe start of its report:\n{quoted(start)}", rank)
    return None


def breakdown_of(workers: Mapping[int, Worker], conversations: Mapping[int, Conversation]) -> Breakdown | None:
    """Of the ranks that broke down, blame the one that most likely brought the others down."""
    is_alone = len(workers) == 1
    for rank, conversation in conversations.items():
        if isinstance(conversation.end, Died):
            who = "The worker" if is_alone else f"Rank {rank}"
            return _with_output(_death(who, rank, workers[rank]), workers[rank])
    for rank, conversation in conversations.items():
        if isinstance(halted := conversation.end, Halted):
            return Breakdown(halted.fault.kind, halted.fault.message, rank, name=halted.fault.name)
        if isinstance(raised := conversation.end, Raised):
            who = "The kernel" if is_alone else f"Rank {rank}"
            message = f"{who} raised {raised.traceback}"
            return _with_output(
                Breakdown(Kind.RAISED, message, rank, raised.error_type, raised.error_text, raised.is_on_purpose),
                workers[rank],
            )
    for conversation in conversations.values():
        if isinstance(conversation.end, Silent):
            return _hang(workers, conversations, conversation.end.seconds)
    return None


def _death(who: str, rank: int, worker: Worker) -> Breakdown:
    if isinstance(worker, LocalWorker):
        return Breakdown(Kind.EXITED, f"{who} was told to exit.", rank)
    status = worker.exit_status()
    if status is None:
        return Breakdown(Kind.EXITED, f"{who} closed its connection.", rank)
    if status >= 0:
        return Breakdown(Kind.EXITED, f"{who} exited with status {status}.", rank)
    name = {member.value: member.name for member in signal.Signals}.get(-status, f"signal {-status}")
    return Breakdown(Kind.SIGNAL, f"{who} was killed by {name} ({signal.strsignal(-status)}).", rank, name)


def _hang(workers: Mapping[int, Worker], conversations: Mapping[int, Conversation], seconds: float) -> Breakdown:
    finished_calls = {rank: len(conversation.observations) for rank, conversation in conversations.items()}
    behind = [rank for rank in workers if finished_calls[rank] == min(finished_calls.values())]
    ahead = [rank for rank in workers if rank not in behind]
    for rank in behind:
        if isinstance(worker := workers[rank], ProcessWorker):
            worker.dump_stack()
    if len(workers) == 1:
        hung = Breakdown(Kind.HUNG, f"The call did not return within {seconds:g} s.", behind[0])
        return _with_output(hung, workers[behind[0]])
    waiting = [rank for rank in behind if "/distributed/" in workers[rank].output_tail()]
    stuck = [rank for rank in behind if rank not in waiting]
    message = f"{_ranks(stuck or waiting).capitalize()} did not return within {seconds:g} s."
    if waiting:
        message += f" Waiting in a collective: {_ranks(waiting)}."
    if ahead:
        message += f" Returned{' without joining it' if waiting else ''}: {_ranks(ahead)}."
    return _with_output(Breakdown(Kind.HUNG, message, (stuck or ahead or waiting)[0]), workers[(stuck or waiting)[0]])


def _ranks(ranks: list[int]) -> str:
    return ", ".join(f"rank {rank}" for rank in ranks)


def _with_output(breakdown: Breakdown, worker: Worker) -> Breakdown:
    if tail := worker.output_tail():
        return replace(breakdown, message=f"{breakdown.message}\nThe end of its output:\n{quoted(tail)}")
    return breakdown
