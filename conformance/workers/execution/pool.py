"""The workers of a run, and which of them each subject runs in."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Any

from conformance.backends.lookup import backend_class
from conformance.backends.protocol import Preparer
from conformance.backends.settings import settings_for
from conformance.session.planning.subject import NUMPY, OtherSubject, Subject, Widened
from conformance.spec.errors import (
    BrokenReference,
    CannotBeSent,
    DeviceLost,
    HungReference,
    KilledReference,
    Unavailable,
    UsageError,
)
from conformance.spec.op import Op
from conformance.spec.target import Device, Target
from conformance.workers.execution.group import WorkerGroup
from conformance.workers.execution.mirror import mirror
from conformance.workers.execution.process import WorkerSpec
from conformance.workers.loading.pickled import Pickled
from conformance.workers.loading.sources import already_imported, names_device_source
from conformance.workers.loading.state import open_modules
from conformance.workers.serving.messages import Evaluate, Load, LoadKernel, LoadOp, Mirror


@dataclass(frozen=True)
class WorkerKey:
    """Which group of workers. Ops share a target's workers.

    Two implementations of one op have different slots, as they may register the same native name.
    """

    target: Target
    ranks: int | None = None
    slot: int = 0
    spec: WorkerSpec = field(default_factory=WorkerSpec)


_REFERENCE_SLOT = -1
_STATE_THE_WORK = (
    "\nIf its time or its memory grows faster than its tensors do, the case may be too large. "
    'State that cost in the declaration, as in work="T * T".'
)


class Pool:
    """The groups of workers of a run, each started when it is first needed.

    Parallel jobs each have a pool, and `job` spreads them over the devices of a target's kind. With `mirrors`, this
    process is a test's, and workers get the state that the test has set.
    """

    def __init__(self, in_process: bool = False, job: int = 0, mirrors: bool = False) -> None:
        self._in_process, self._job, self._mirrors = in_process, job, mirrors and not in_process
        self._mirrored: set[tuple[WorkerKey, str]] = set()
        self._groups: dict[WorkerKey, WorkerGroup] = {}
        self._slots: dict[tuple[str, Target], list[Any]] = {}
        self._opened: set[WorkerKey] = set()
        self._refusals: dict[WorkerKey, Exception] = {}
        self._loads: dict[Subject | Op, Load] = {}
        self._unsendable: set[Op] = set()
        self._emulating: set[Target] = set()  # a kernel for a card runs on these, so reports must say so
        self.devices: dict[str, Device] = {}
        #: Those that are known to get another case in this pool, so that their workers need not end yet.
        self.with_more_cases: set[Subject] = set()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()

    def announce(self, subjects: Iterable[Subject]) -> None:
        """Let each backend prepare for its target in advance.

        Only `--in-process` needs this, as its targets share a process.
        """
        if not self._in_process:
            return
        targets: set[Target] = set()
        for subject in subjects:
            targets |= {subject.target, subject.op.reference_target or NUMPY}
            if isinstance(subject.expected_from, OtherSubject | Widened):
                targets.add(subject.expected_from.subject.target)
        for target in targets:
            with suppress(Unavailable):  # opening the target reports this
                if isinstance(backend := backend_class(target.backend), Preparer):
                    backend.prepare(target)

    def start_test(self) -> None:
        """Have a new test's state sent to the workers, as its fixtures may have changed what they were given."""
        self._mirrored.clear()
        for group in self._groups.values():
            group.start_test()

    def worker_key_for(self, subject: Subject, ranks: int | None) -> WorkerKey:
        slots = self._slots.setdefault((subject.op.name, subject.target), [])
        source = subject.implementation.source
        if source not in slots:
            slots.append(source)
        implementation = subject.implementation
        spec = WorkerSpec(
            tuple(implementation.launcher), implementation.environment, subject.is_sanitized and subject.is_cpp
        )
        return WorkerKey(subject.target, ranks if subject.op.has_ranks else None, slots.index(source), spec)

    def open(self, worker_key: WorkerKey) -> WorkerGroup:
        """Return a group of workers, with its target open.

        Raises `Unavailable` where the target cannot run, and `DeviceLost` where it could a moment ago.
        """
        kind = replace(worker_key, slot=0)
        if kind in self._refusals:
            raise self._refusals[kind].with_traceback(None)
        try:
            if worker_key not in self._groups:
                self._groups[worker_key] = WorkerGroup(
                    self._own_device(worker_key), worker_key.ranks, self._in_process, worker_key.spec
                )
            device = self._groups[worker_key].open()
        except Unavailable as error:
            if worker_key.spec != WorkerSpec() and self.open(WorkerKey(worker_key.target, worker_key.ranks)):
                # The target works, so the fault lies with what the user asked for.
                self._refusals[kind] = UsageError(f"its worker cannot be started as it was asked for: {error}")
                raise self._refusals[kind] from None
            lost = DeviceLost(f"{worker_key.target} worked earlier in this run, and now does not: {error}")
            self._refusals[kind] = lost if kind in self._opened else error
            raise self._refusals[kind] from None
        if worker_key.slot != _REFERENCE_SLOT:
            self._opened.add(kind)
            is_emulated = device.emulated or worker_key.target in self._emulating
            self.devices[str(worker_key.target)] = replace(device, emulated=is_emulated)
        return self._groups[worker_key]

    def load(self, subject: Subject, worker_key: WorkerKey) -> tuple[WorkerGroup, str]:
        """The group that holds the kernel, and its key there.

        Raises `Unavailable` for a subject that cannot run here, and `UsageError` for a broken one.
        """
        implementation, name = subject.implementation, self.open(worker_key).open().name
        if implementation.device and not name.startswith(implementation.device_prefixes):
            families = " or ".join(implementation.device_prefixes)
            raise Unavailable(f"it needs a device of the {families} family, and this is {name}")
        if implementation.source is None and subject.op.has_ranks and (worker_key.ranks or 1) > 1:
            raise Unavailable("the reference sees all ranks at once, so it cannot run as one of them")
        try:
            if subject not in self._loads:
                self._loads[subject] = self._kernel_request(subject)
            group, key = self._load(self._loads[subject], worker_key), self._loads[subject].key
        except UsageError as error:
            raise _worded(error, f"the implementation {implementation.name} cannot be loaded") from None
        if group.loaded[key].is_emulated:
            self._emulating.add(worker_key.target)
        return group, key

    def evaluate(
        self, op: Op, function: Callable[[Op, Any], Any], argument: Any, timeout: float, kernel: Subject | None = None
    ) -> Callable[[], Any]:
        """Start `function(op, argument)` in a worker for references, and return a function that waits for it.

        A `kernel` takes the place of the op's reference, and the work is then done in its worker.
        """
        if op not in self._loads:
            self._loads[op] = LoadOp(str(len(self._loads)), self._pickled_op(op))
        if op in self._unsendable:
            return lambda: function(op, argument)
        worker_key, kernel_key = self._reference_worker_key(op, kernel), None
        try:
            if kernel is not None:
                self._load(self._loads[op], worker_key)
                _, kernel_key = self.load(kernel, worker_key)
            request = Evaluate(self._loads[op].key, function, argument, kernel_key)
            wait = self._load(self._loads[op], worker_key).evaluate(request, timeout)
        except (UsageError, Unavailable) as error:
            raise _worded(error, f"the reference of {op.name} cannot be loaded") from None

        def answer() -> Any:
            try:
                return wait()
            except BrokenReference as error:
                may_be_too_large = isinstance(error, HungReference | KilledReference) and not op.has_open_signature
                advice = _STATE_THE_WORK if may_be_too_large and op.work is None else ""
                raise type(error)(f"the reference of {op.name} broke down. {error}{advice}") from None

        return answer

    def expect_work_for(self, op: Op) -> None:
        """Let the worker for its reference start while a kernel's does."""
        worker_key = self._reference_worker_key(op, None)
        if op.has_reference and worker_key.target == NUMPY and worker_key not in self._groups:
            self._groups[worker_key] = WorkerGroup(NUMPY, in_process=self._in_process)
            self._groups[worker_key].start()

    def restart(self, worker_key: WorkerKey) -> None:
        if worker_key in self._groups:
            self._groups[worker_key].stop()

    def restart_reference(self, op: Op, kernel: Subject | None) -> None:
        self.restart(self._reference_worker_key(op, kernel))

    def _reference_worker_key(self, op: Op, kernel: Subject | None) -> WorkerKey:
        return (
            self.worker_key_for(kernel, None)
            if kernel
            else WorkerKey(op.reference_target or NUMPY, slot=_REFERENCE_SLOT)
        )

    def close(self) -> None:
        for group in self._groups.values():
            group.stop()

    def _own_device(self, worker_key: WorkerKey) -> Target:
        target = worker_key.target
        if not self._job or target.index is None or worker_key.ranks:
            return target
        named = self._probed(target)
        # A machine may have two models of card, and OpenCL counts the devices of all its drivers.
        for step in range(self._job % named.count, named.count):
            other = replace(target, index=(target.index + step) % named.count)
            with suppress(Unavailable):
                if other == target or self._probed(other) == named:
                    return other
        return target

    def _probed(self, target: Target) -> Device:
        probe = WorkerGroup(target, in_process=self._in_process)
        try:
            return probe.open()
        finally:
            probe.stop()

    def _load(self, request: Load, worker_key: WorkerKey) -> WorkerGroup:
        group = self.open(worker_key)
        has_company = bool(group.loaded) and not group.in_process
        try:
            self._mirror(request, worker_key, group)
            group.load(request)
        except UsageError:
            if not has_company:
                raise
            # It may clash with something that another op registered and that cannot be undone, so try it alone.
            group.stop()
            self._mirror(request, worker_key, self.open(worker_key))
            group.load(request)
        return group

    def _mirror(self, request: Load, worker_key: WorkerKey, group: WorkerGroup) -> None:
        # Python's state does not reach a device's sources.
        if (
            not self._mirrors
            or names_device_source(request.source)
            or (request.key in group.mirrored and (worker_key, request.key) in self._mirrored)
        ):
            return
        # A file that only the worker imports, or a worker with variables of its own, has settings of its own too.
        is_alike = isinstance(request.source, Pickled) and worker_key.spec == WorkerSpec() and not worker_key.ranks
        mirror(
            group,
            Mirror(
                request.key,
                request.source,
                open_modules(),
                settings=settings_for(worker_key.target.backend) if is_alike else {},
            ),
        )
        self._mirrored.add((worker_key, request.key))

    def _kernel_request(self, subject: Subject) -> LoadKernel:
        op, source = subject.op, subject.implementation.source
        if self._mirrors and isinstance(source, str):
            source = already_imported(source) or source
        if source is None:
            kernel: str | Pickled = self._pickled(op, op, stand_in=_code_of(op))
        else:
            kernel = source if isinstance(source, str) else self._pickled(source, op)
        options = subject.implementation.compile_options
        return LoadKernel(
            key=str(len(self._loads)),
            op=op.name,
            source=kernel,
            arguments=op.arguments,
            returns=op.returns,
            has_open_signature=op.has_open_signature,
            mode=subject.mode,
            compile_options=self._pickled(options, op) if options else Pickled({}),
            uses_collectives=op.has_ranks,
            has_guards=subject.has_guards,
            compiler_flags=subject.compiler_flags,
        )

    def _pickled_op(self, op: Op) -> Pickled:
        try:
            return self._pickled(op, op, stand_in=_code_of(op))
        except CannotBeSent as error:
            warnings.warn(f"the reference of {op.name} runs in this process, with no timeout: {error}", stacklevel=1)
            self._unsendable.add(op)
            return Pickled(op)

    def _pickled(self, value: Any, op: Op, stand_in: Any = None) -> Pickled:
        folder = op.file.parent if op.file else None
        return Pickled(value, folder=folder) if self._in_process else Pickled.wrap(value, folder, stand_in)


def _worded(error: Exception, heading: str) -> UsageError:
    return (CannotBeSent if isinstance(error, CannotBeSent) else UsageError)(f"{heading}: {error}")


def _code_of(op: Op) -> Op:
    """The op without its kernels, which may need a framework, and without its examples, which may be large."""
    return replace(op, implementations=(), examples={}, inputs=None, domains={}, around=None)
