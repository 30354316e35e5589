"""A long-lived worker for each rank of one target, started again after a crash or a hang."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.backends.lookup import backend_class
from conformance.execution.network import PrivateNetwork, has_only_loopback
from conformance.execution.process import LocalWorker, ProcessWorker, Worker
from conformance.execution.supervision import PREPARATION_SECONDS, explain, replies
from conformance.model.call import Breakdown, Observation
from conformance.model.errors import Unavailable, UsageError, describe_exception
from conformance.model.target import Device, Target
from conformance.worker.messages import Calls, Load, Message, Open, Reply, Request
from conformance.worker.parcel import Parcel


@dataclass(frozen=True)
class Outcome:
    observations: dict[int, list[Observation]]  # by rank, for the calls that finished
    breakdown: Breakdown | None = None

    @property
    def finished_calls(self) -> int:
        return min(map(len, self.observations.values()))


class WorkerGroup:
    """`ranks` is None for a lone worker that joins no others and opens no port."""

    def __init__(self, target: Target, ranks: int | None = None, in_process: bool = False) -> None:
        self._target, self._ranks, self._in_process = target, ranks, in_process
        self._workers: dict[int, Worker] = {}
        self._loaded: set[str] = set()
        self._device: Device | None = None
        self._network: PrivateNetwork | None = None
        self._meeting_place: Path | None = None

    def open(self) -> Device:
        """Raises `Unavailable` where the target cannot run."""
        if self._device is None:
            try:
                self._start()
                requests = {
                    rank: Open(self._target.shifted(rank), rank, self._ranks or 1, self._meeting_place)
                    for rank in self._workers
                }
                self._device = self._ask(requests)[1]
            except UsageError as error:
                raise Unavailable(f"{self._target} cannot be opened: {error}") from None
            finally:
                if self._device is None:
                    self.stop()
        return self._device

    def _start(self) -> None:
        count = self._ranks or 1
        if self._in_process and count > 1:
            raise UsageError("--in-process cannot run more than one rank")
        backend = backend_class(self._target.backend)
        if count > 1 and getattr(backend, "listens_everywhere", False) and not has_only_loopback():
            self._network = PrivateNetwork()
        if self._ranks:
            self._meeting_place = Path(tempfile.mkdtemp(prefix="conformance-ranks-"))
        launcher = self._network.launcher if self._network else ()
        for rank in range(count):
            self._workers[rank] = LocalWorker() if self._in_process else ProcessWorker(self._variables(rank), launcher)

    def _variables(self, rank: int) -> dict[str, str]:
        index = self._target.shifted(rank).index
        identity = {"RANK_ID": str(rank), "DEVICE_ID": str(rank if index is None else index)}
        if not self._ranks:
            return {name: os.environ.get(name, value) for name, value in identity.items()}
        threads = str(max((os.cpu_count() or 1) // self._ranks, 1))
        return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", threads), **identity}

    def load(self, request: Load) -> None:
        """Raises `Unavailable` for an implementation that cannot run here, and `UsageError` for a broken one."""
        self.open()
        if request.key in self._loaded:
            return
        if not isinstance(request.source, str) and not self._in_process:
            try:
                request = replace(request, source=Parcel.wrap(request.source))
            except Exception as error:
                raise UsageError(f"it cannot be sent to a worker: {describe_exception(error)}") from error
        self._ask(dict.fromkeys(self._workers, request))
        self._loaded.add(request.key)

    def _ask(self, requests: Mapping[int, Request]) -> Message:
        for rank, request in requests.items():
            self._workers[rank].send(request)
        messages = replies(self._workers, 0, PREPARATION_SECONDS)
        answers = {rank: message for rank, message in messages if message[0] is not Reply.COMPILING}
        for rank, (reply, payload) in answers.items():
            if reply is Reply.READY:
                continue
            if reply in (Reply.DIED, Reply.SILENT):
                finished = dict.fromkeys(self._workers, 0)
                payload = explain(self._workers, {rank: (reply, payload)}, finished, PREPARATION_SECONDS).message
            if reply in (Reply.DIED, Reply.SILENT) or len(answers) < len(requests):
                self.stop()
            raise Unavailable(payload) if reply is Reply.UNAVAILABLE else UsageError(payload)
        return answers[0]

    def call(self, requests: Mapping[int, Calls], timeout: float) -> Outcome:
        """Make a sequence of calls on each of some ranks. Raises `Unavailable` where a layout cannot be made."""
        workers = {rank: self._workers[rank] for rank in requests}
        observations: dict[int, list[Observation]] = {rank: [] for rank in requests}
        ends = {}
        for rank, request in requests.items():
            workers[rank].send(request)
        for rank, (reply, payload) in replies(workers, len(next(iter(requests.values())).calls), timeout):
            if reply is Reply.OBSERVED:
                observations[rank].append(payload)
            elif reply not in (Reply.CALLING, Reply.COMPILING):
                ends[rank] = (reply, payload)
        skips = [payload for reply, payload in ends.values() if reply is Reply.UNAVAILABLE]
        finished = {rank: len(seen) for rank, seen in observations.items()}
        breakdown = explain(workers, ends, finished, timeout) if ends and not skips else None
        survived = all(
            reply is Reply.UNAVAILABLE or (reply is Reply.RAISED and said[1]) for reply, said in ends.values()
        )
        escaped = any(observation.escaped for seen in observations.values() for observation in seen)
        if escaped or not survived or (ends and len(workers) > 1):
            self.stop()
        if skips:
            raise Unavailable(skips[0])
        return Outcome(observations, breakdown)

    def stop(self) -> None:
        """The group starts again when it is next used."""
        for worker in self._workers.values():
            worker.stop()
        if self._network:
            self._network.close()
        if self._meeting_place:
            shutil.rmtree(self._meeting_place, ignore_errors=True)
        self._workers, self._loaded = {}, set()
        self._device = self._network = self._meeting_place = None
