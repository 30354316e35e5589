"""A long-lived worker for each rank of one target, started again after a crash or a hang."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from conformance.backends.lookup import backend_class
from conformance.backends.sanitizers import sanitizing_environment, tool_in, why_not_checking
from conformance.spec.call import Breakdown, Outcome, joined
from conformance.spec.errors import (
    BrokenReference,
    CannotBeSent,
    HungReference,
    KilledReference,
    Unavailable,
    UsageError,
    Withdrawn,
    describe_exception,
)
from conformance.spec.kind import Kind
from conformance.spec.result import CRASH
from conformance.spec.target import Device, Target
from conformance.spec.text import quoted_after_first_line
from conformance.workers.execution.breakdowns import breakdown_of, sanitizers_finding
from conformance.workers.execution.network import PrivateNetwork, has_only_loopback
from conformance.workers.execution.process import LocalWorker, ProcessWorker, Worker, WorkerSpec
from conformance.workers.execution.supervision import PREPARATION_SECONDS, Conversation, listen
from conformance.workers.serving.messages import (
    CallKernel,
    Done,
    Evaluate,
    Halted,
    Load,
    Mirror,
    Open,
    Raised,
    Refused,
    Request,
    Skipped,
    TryContract,
)

_TORCH_CPU = Target("torch", "cpu")


class WorkerGroup:
    """The workers of one target. `ranks` is None for a lone worker that joins no others and opens no port."""

    def __init__(
        self, target: Target, ranks: int | None = None, in_process: bool = False, spec: WorkerSpec | None = None
    ) -> None:
        self._wanted = spec or WorkerSpec()
        self._target, self._ranks, self.in_process = target, ranks, in_process
        self._workers: dict[int, Worker] = {}
        self.loaded: dict[str, Any] = {}  # by key, the answer to each load
        self.mirrored: dict[str, Any] = {}  # by key, the state that its code was last given
        self._device: Device | None = None
        self._network: PrivateNetwork | None = None
        self._meeting_place: Path | None = None
        self._unanswered: _Answer | None = None
        self._reports_late = (tool := tool_in(self._wanted.launcher)) is not None and tool.may_report_late
        self._has_called = False

    def open(self) -> Device:
        """Start the workers and open the target, once. Raises `Unavailable` where the target cannot run."""
        if self._device is None:
            try:
                self.start()
                requests = {
                    rank: Open(self._target.shifted(rank), rank, self._ranks or 1, self._meeting_place)
                    for rank in self._workers
                }
                self._device = self._prepare(requests)
            except UsageError as error:
                raise Unavailable(f"{self._target} cannot be opened: {error}") from None
            finally:
                if self._device is None:
                    self.stop()
        return self._device

    def start_test(self) -> None:
        for worker in self._workers.values():
            worker.start_test()

    def broken_promises(self) -> list[str]:
        """Return the promises of the backend contract that the target's backend breaks."""
        return list(self.ask(TryContract()))

    def load(self, request: Load) -> None:
        """Load code once in each worker.

        Raises `Unavailable` if it cannot run here, and `UsageError` if it is broken.
        """
        self._catch_up()
        if request.key not in self.loaded:
            self.loaded[request.key] = self.ask(request)

    def ask(self, request: Load | Mirror | TryContract) -> Any:
        """Send every rank the same request, and return the first one's answer."""
        self._catch_up()
        self.open()
        return self._prepare(dict.fromkeys(self._workers, request))

    def call(self, requests: Mapping[int, CallKernel], timeout: float, is_last: bool = True) -> Callable[[], Outcome]:
        """Start a sequence of calls on each of some ranks, and return a function that waits for the outcome.

        That function raises `Unavailable` where a layout cannot be made. After the last sequence, it hears a sanitizer
        that may report late to its end.
        """
        workers, self._has_called = self._send(requests), True
        return partial(self._outcome, workers, timeout, is_last)

    def _outcome(self, workers: Mapping[int, Worker], timeout: float, is_last: bool) -> Outcome:
        conversations = listen(workers, timeout)
        ends = [conversation.end for conversation in conversations.values()]
        is_trusted = self._can_be_trusted(conversations)
        is_idle = all(isinstance(end, Done | Raised | Skipped) for end in ends)
        must_finish = self._reports_late and is_idle and (is_last or not is_trusted)
        finding = self._sanitizers_finding(workers, must_finish)
        breakdown = finding or breakdown_of(workers, conversations)
        if must_finish or not is_trusted or (breakdown and breakdown.check == CRASH):
            self.stop()
        _raise_refusal([] if finding else ends)
        if breakdown and all(isinstance(end, Done) for end in ends):
            # A sanitizer let the calls go on, and its report does not say which of them it is about.
            return Outcome({rank: [] for rank in conversations}, breakdown)
        observations = {rank: conversation.observations for rank, conversation in conversations.items()}
        reaches = [end.answer for end in ends if isinstance(end, Done) and end.answer is not None]
        return Outcome(observations, breakdown, joined(reaches) if reaches else None)

    def evaluate(self, request: Evaluate, timeout: float) -> Callable[[], Any]:
        """Start the work, and return a function that waits for its answer."""
        workers = self._send({0: request})

        def wait() -> Any:
            conversations = listen(workers, timeout)
            self._unanswered = None
            if breakdown := self._sanitizers_finding(workers) or breakdown_of(workers, conversations):
                self.stop()
                if breakdown.kind is Kind.HUNG:
                    raise HungReference(breakdown.message)
                raise (KilledReference if breakdown.error_type == "SIGKILL" else BrokenReference)(breakdown.message)
            return _answer(conversations)

        self._unanswered = _Answer(wait)
        return self._unanswered

    def stop(self) -> None:
        """Kill the workers. The group starts again when it is next used."""
        workers, self._workers = self._workers, {}
        for worker in workers.values():
            worker.stop()
        if self._network:
            self._network.close()
        if self._meeting_place:
            shutil.rmtree(self._meeting_place, ignore_errors=True)
        self.loaded, self.mirrored, self._has_called = {}, {}, False
        self._device = self._network = self._meeting_place = self._unanswered = None

    def start(self) -> None:
        """Start the workers, and do not wait for them as `open` does."""
        if self._workers:
            return
        if self.in_process and self._wanted != WorkerSpec():
            raise UsageError("a launcher, an environment and --sanitize each need a worker, and --in-process has none")
        count = self._ranks or 1
        backend = backend_class(self._target.backend)
        if count > 1 and getattr(backend, "listens_everywhere", False) and not has_only_loopback():
            self._network = PrivateNetwork()
        if self._ranks:
            self._meeting_place = Path(tempfile.mkdtemp(prefix="conformance-ranks-"))
        # NumPy reads a rank's share of the threads as it is imported.
        shares_threads = bool(self._ranks) and "OMP_NUM_THREADS" not in os.environ
        fresh = self._wanted != WorkerSpec() or shares_threads or self._network is not None
        for rank in range(count):
            self._workers[rank] = (
                LocalWorker() if self.in_process else ProcessWorker(self._spec(rank), self._target, fresh)
            )

    def _spec(self, rank: int) -> WorkerSpec:
        index = self._target.shifted(rank).index
        identity = {"RANK_ID": str(rank), "DEVICE_ID": str(rank if index is None else index)}
        defaults = identity
        if self._ranks:
            defaults = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // self._ranks, 1))}
        if self._target == _TORCH_CPU:
            # Triton reads this as it is imported, and has no other way to run on a CPU.
            defaults["TRITON_INTERPRET"] = "1"
        environment = {name: os.environ.get(name, value) for name, value in defaults.items()}
        environment |= identity if self._ranks else {}
        environment |= sanitizing_environment() if self._wanted.is_sanitized else {}
        launcher = (*(self._network.launcher if self._network else ()), *self._wanted.launcher)
        return WorkerSpec(launcher, {**environment, **self._wanted.environment})

    def _catch_up(self) -> None:
        """Collect an answer that nobody has waited for, as a worker takes one request at a time."""
        if self._unanswered is not None:
            self._unanswered.collect()

    def _send(self, requests: Mapping[int, Request]) -> dict[int, Worker]:
        try:
            for rank, request in requests.items():
                self._workers[rank].send(request)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            self.stop()
            raise UsageError(f"an argument cannot be sent to a worker: {describe_exception(error)}") from error
        return {rank: self._workers[rank] for rank in requests}

    def _prepare(self, requests: Mapping[int, Request]) -> Any:
        workers = self._send(requests)
        conversations = listen(workers, PREPARATION_SECONDS)
        breakdown = breakdown_of(workers, conversations)
        # Until a kernel has run, a finding is about a library's start. It matters only if it has ended the worker.
        if breakdown or not self._has_called:
            finding = self._sanitizers_finding(workers)
            breakdown = breakdown and (finding or breakdown)
        if breakdown or any(conversation.end is None for conversation in conversations.values()):
            self.stop()
        if breakdown:
            raise UsageError(breakdown.message)
        return _answer(conversations)

    def _sanitizers_finding(self, workers: Mapping[int, Worker], must_finish: bool = False) -> Breakdown | None:
        reports = {rank: worker.sanitizer_report() for rank, worker in workers.items()}
        if must_finish and not any(reports.values()):
            reports = {rank: each.finish() for rank, each in self._workers.items() if isinstance(each, ProcessWorker)}
        if reason := why_not_checking(self._wanted.launcher, "\n".join(reports.values())):
            self.stop()
            raise UsageError(reason)
        return sanitizers_finding(reports, self._reports_late)

    def _can_be_trusted(self, conversations: Mapping[int, Conversation]) -> bool:
        if any(seen.escaped for conversation in conversations.values() for seen in conversation.observations):
            return False
        ends = [conversation.end for conversation in conversations.values()]
        if all(isinstance(end, Done) for end in ends):
            return True
        if len(ends) > 1:
            return False
        if isinstance(ends[0], Raised):
            return ends[0].leaves_worker_unharmed
        if isinstance(ends[0], Skipped) and ends[0].is_withdrawn:
            # After one error, a device's queue may drop all later work and report no further error.
            return self._target.is_host
        return isinstance(ends[0], Skipped | Refused | Halted)


class _Answer:
    """Waits once, and then gives the same answer, or raises the same error, each time that it is called."""

    def __init__(self, wait: Callable[[], Any]) -> None:
        self._wait: Callable[[], Any] | None = wait
        self._value: Any = None
        self._error: Exception | None = None

    def collect(self) -> None:
        if self._wait is not None:
            try:
                self._value = self._wait()
            except (UsageError, Unavailable) as error:
                self._error = error
            self._wait = None

    def __call__(self) -> Any:
        self.collect()
        if self._error is not None:
            raise self._error
        return self._value


def _answer(conversations: Mapping[int, Conversation]) -> Any:
    ends = [conversation.end for conversation in conversations.values()]
    _raise_refusal(ends)
    assert isinstance(ends[0], Done)
    return ends[0].answer


def _raise_refusal(ends: list[Any]) -> None:
    for end in ends:
        if isinstance(end, Refused):
            raise (CannotBeSent if end.cannot_be_sent else UsageError)(end.reason)
        if isinstance(end, Skipped):
            kind = Withdrawn if end.is_withdrawn else Unavailable
            raise kind(quoted_after_first_line(end.reason))
