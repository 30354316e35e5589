"""Putting it into words when a worker raises, dies or hangs."""

from collections.abc import Mapping

from conformance.backends.sanitizers import finding_in
from conformance.execution.process import ProcessWorker, Worker
from conformance.execution.supervision import Conversation
from conformance.model.call import Breakdown
from conformance.model.result import CRASH, EXCEPTION, TIMEOUT
from conformance.model.text import quoted
from conformance.worker.messages import Died, Raised, Silent


def breakdown_of(workers: Mapping[int, Worker], conversations: Mapping[int, Conversation]) -> Breakdown | None:
    """Of the ranks that broke down, blame the one that most likely brought the others down."""
    is_alone = len(workers) == 1
    # A launcher may report a finding and let the kernel go on.
    for rank, worker in workers.items():
        if report := worker.sanitizer_report():
            headline, start = finding_in(report)
            who = "A sanitizer found a fault" if is_alone else f"A sanitizer found a fault on rank {rank}"
            return Breakdown(CRASH, f"{who}: {headline}\nThe start of its report:\n{quoted(start)}", rank)
    for rank, conversation in conversations.items():
        if isinstance(conversation.end, Died):
            who = "The worker" if is_alone else f"Rank {rank}"
            return _with_output(CRASH, f"{who} {workers[rank].describe_end()}.", rank, workers[rank])
    for rank, conversation in conversations.items():
        if isinstance(conversation.end, Raised):
            who = "The kernel" if is_alone else f"Rank {rank}"
            return _with_output(EXCEPTION, f"{who} raised {conversation.end.traceback}", rank, workers[rank])
    for conversation in conversations.values():
        if isinstance(conversation.end, Silent):
            return _hang(workers, conversations, conversation.end.seconds)
    return None


def _hang(workers: Mapping[int, Worker], conversations: Mapping[int, Conversation], seconds: float) -> Breakdown:
    finished_calls = {rank: len(conversation.observations) for rank, conversation in conversations.items()}
    behind = [rank for rank in workers if finished_calls[rank] == min(finished_calls.values())]
    ahead = [rank for rank in workers if rank not in behind]
    for rank in behind:
        if isinstance(worker := workers[rank], ProcessWorker):
            worker.dump_stack()
    if len(workers) == 1:
        return _with_output(TIMEOUT, f"The call did not return within {seconds:g} s.", behind[0], workers[behind[0]])
    waiting = [rank for rank in behind if "/distributed/" in workers[rank].output_tail()]
    stuck = [rank for rank in behind if rank not in waiting]
    message = f"{_ranks(stuck or waiting).capitalize()} did not return within {seconds:g} s."
    if waiting:
        message += f" Waiting in a collective: {_ranks(waiting)}."
    if ahead:
        message += f" Returned{' without joining it' if waiting else ''}: {_ranks(ahead)}."
    return _with_output(TIMEOUT, message, (stuck or ahead or waiting)[0], workers[(stuck or waiting)[0]])


def _ranks(ranks: list[int]) -> str:
    return ", ".join(f"rank {rank}" for rank in ranks)


def _with_output(check: str, message: str, rank: int, worker: Worker) -> Breakdown:
    if tail := worker.output_tail():
        message += f"\nThe end of its output:\n{quoted(tail)}"
    return Breakdown(check, message, rank)
