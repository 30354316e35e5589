"""The workers of a run, and which of them each subject runs in."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from conformance.backends.lookup import backend_class
from conformance.backends.protocol import Preparer
from conformance.execution.group import Outcome, WorkerGroup
from conformance.model.call import Call
from conformance.model.errors import Unavailable, UsageError
from conformance.model.target import Device, Target
from conformance.planning.settings import Settings, Subject
from conformance.planning.trial import Trial
from conformance.worker.messages import Calls, Load
from conformance.worker.reference import ReferenceKernel


class Pool:
    """Ops share a target's workers. Two implementations of one op do not, as they may register the same native name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups: dict[tuple[Target, int | None, int], WorkerGroup] = {}
        self._slots: dict[tuple[str, Target], list[Any]] = {}
        self._refusals: dict[tuple[Target, int | None], str] = {}
        self._loads: dict[Subject, Load] = {}
        self.devices: dict[str, Device] = {}

    def announce(self, subjects: Iterable[Subject]) -> None:
        """Under `--in-process` all targets share this process, so their backends hear of them in advance."""
        if not self._settings.in_process:
            return
        both = [each for subject in subjects for each in (subject, subject.reference) if isinstance(each, Subject)]
        for target in {each.target for each in both}:
            with suppress(Unavailable):  # opening the target reports this
                if isinstance(backend := backend_class(target.backend), Preparer):
                    backend.prepare(target)

    def open(self, target: Target, ranks: int | None = None, slot: int = 0) -> WorkerGroup:
        """Raises `Unavailable` where the target cannot run."""
        if (target, ranks) in self._refusals:
            raise Unavailable(self._refusals[target, ranks])
        key = (target, ranks, slot)
        try:
            if key not in self._groups:
                self._groups[key] = WorkerGroup(self._own_device(target, ranks), ranks, self._settings.in_process)
            self.devices[str(target)] = self._groups[key].open()
        except Unavailable as error:
            self._refusals[target, ranks] = str(error)
            raise
        return self._groups[key]

    def _own_device(self, target: Target, ranks: int | None) -> Target:
        """Parallel jobs spread over the devices of the target's kind."""
        if not self._settings.job or target.index is None or ranks:
            return target
        probe = WorkerGroup(target, in_process=self._settings.in_process)
        try:
            return replace(target, index=(target.index + self._settings.job) % probe.open().count)
        finally:
            probe.stop()

    def group_for(self, subject: Subject) -> WorkerGroup:
        slots = self._slots.setdefault((subject.op.name, subject.target), [])
        source = subject.implementation.source
        if source not in slots:
            slots.append(source)
        return self.open(subject.target, self._settings.ranks if subject.op.has_ranks else None, slots.index(source))

    def load(self, subject: Subject, group: WorkerGroup | None = None) -> WorkerGroup:
        """Raises `Unavailable` for a subject that cannot run here, and `UsageError` for a broken one."""
        group = group or self.group_for(subject)
        implementation, op = subject.implementation, subject.op
        name = group.open().name
        if implementation.device and not name.startswith(implementation.device):
            raise Unavailable(f"it needs a device of the {implementation.device} family, and this is {name}")
        if implementation.source is None and op.has_ranks and (self._settings.ranks or 1) > 1:
            raise Unavailable("the reference sees all ranks at once, so it cannot run as one of them")
        if subject not in self._loads:
            self._loads[subject] = Load(
                str(len(self._loads)),
                op.name,
                implementation.source or ReferenceKernel(op),
                op.arguments,
                [output.name for output in op.returns],
                subject.mode,
                implementation.compile_options,
                op.has_ranks,
            )
        try:
            group.load(self._loads[subject])
        except UsageError as error:
            raise UsageError(f"the implementation {implementation.name} cannot be loaded: {error}") from None
        return group

    def call(
        self, subject: Subject, trial: Trial, calls: Sequence[Call], group: WorkerGroup | None = None, rank: int = 0
    ) -> Outcome:
        """An op with ranks runs on all of them. Any other runs on the worker of `rank`, and is reported as rank 0."""
        group = self.load(subject, group)
        key = self._loads[subject].key
        requests = {rank + own: Calls(key, trial.sequence_for(own, calls), trial.setup) for own in range(trial.ranks)}
        outcome = group.call(requests, self._settings.timeout)
        breakdown = outcome.breakdown and replace(outcome.breakdown, rank=outcome.breakdown.rank - rank)
        return Outcome({worker - rank: seen for worker, seen in outcome.observations.items()}, breakdown)

    def close(self) -> None:
        for group in self._groups.values():
            group.stop()
