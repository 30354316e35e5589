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
from conformance.spec.errors import BrokenReference, CannotBeSent, DeviceLost, Unavailable, UsageError
from conformance.spec.op import Op
from conformance.spec.target import Device, Target
from conformance.workers.execution.group import WorkerGroup
from conformance.workers.execution.mirror import mirror
from conformance.workers.execution.process import WorkerSpec
from conformance.workers.loading.parcel import Parcel
from conformance.workers.loading.sources import already_imported
from conformance.workers.loading.state import open_modules
from conformance.workers.serving.messages import Evaluate, Load, LoadKernel, LoadOp, Mirror


@dataclass(frozen=True)
class Seat:
    """Which group of workers. Ops share a target's workers.

    Two implementations of one op have different slots, as they may register the same native name.
    """

    target: Target
    ranks: int | None = None
    slot: int = 0
    spec: WorkerSpec = field(default_factory=WorkerSpec)


_REFERENCE_SLOT = -1


class Pool:
    """Parallel jobs each have a pool, and `job` spreads them over the devices of a target's kind.

    With `mirrors`, this process is a test's, and workers get the state that the test has set.
    """

    def __init__(self, in_process: bool = False, job: int = 0, mirrors: bool = False) -> None:
        self._in_process, self._job, self._mirrors = in_process, job, mirrors and not in_process
        self._mirrored: set[tuple[Seat, str]] = set()
        self._groups: dict[Seat, WorkerGroup] = {}
        self._slots: dict[tuple[str, Target], list[Any]] = {}
        self._opened: set[Seat] = set()
        self._refusals: dict[Seat, Exception] = {}
        self._loads: dict[Subject | Op, Load] = {}
        self._unsendable: set[Op] = set()
        self.devices: dict[str, Device] = {}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.close()

    def announce(self, subjects: Iterable[Subject]) -> None:
        """Under `--in-process` all targets share this process, so their backends hear of them in advance."""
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
        """Its fixtures may have changed the state that workers were given."""
        self._mirrored.clear()

    def seat_for(self, subject: Subject, ranks: int | None) -> Seat:
        slots = self._slots.setdefault((subject.op.name, subject.target), [])
        source = subject.implementation.source
        if source not in slots:
            slots.append(source)
        implementation = subject.implementation
        spec = WorkerSpec(
            tuple(implementation.launcher), implementation.environment, subject.is_sanitized and subject.is_cpp
        )
        return Seat(subject.target, ranks if subject.op.has_ranks else None, slots.index(source), spec)

    def open(self, seat: Seat) -> WorkerGroup:
        """Raises `Unavailable` where the target cannot run, and `DeviceLost` where it could a moment ago."""
        kind = replace(seat, slot=0)
        if kind in self._refusals:
            raise self._refusals[kind].with_traceback(None)
        try:
            if seat not in self._groups:
                self._groups[seat] = WorkerGroup(self._own_device(seat), seat.ranks, self._in_process, seat.spec)
            device = self._groups[seat].open()
        except Unavailable as error:
            if seat.spec != WorkerSpec() and self.open(Seat(seat.target, seat.ranks)):
                # The target works, so the fault lies with what the user asked for.
                self._refusals[kind] = UsageError(f"its worker cannot be started as it was asked for: {error}")
                raise self._refusals[kind] from None
            lost = DeviceLost(f"{seat.target} worked earlier in this run, and now does not: {error}")
            self._refusals[kind] = lost if kind in self._opened else error
            raise self._refusals[kind] from None
        if seat.slot != _REFERENCE_SLOT:
            self._opened.add(kind)
            self.devices[str(seat.target)] = device
        return self._groups[seat]

    def load(self, subject: Subject, seat: Seat) -> tuple[WorkerGroup, str]:
        """The group that holds the kernel, and its key there.

        Raises `Unavailable` for a subject that cannot run here, and `UsageError` for a broken one.
        """
        implementation, name = subject.implementation, self.open(seat).open().name
        if implementation.device and not name.startswith(implementation.device_prefixes):
            families = " or ".join(implementation.device_prefixes)
            raise Unavailable(f"it needs a device of the {families} family, and this is {name}")
        if implementation.source is None and subject.op.has_ranks and (seat.ranks or 1) > 1:
            raise Unavailable("the reference sees all ranks at once, so it cannot run as one of them")
        try:
            if subject not in self._loads:
                self._loads[subject] = self._kernel_request(subject)
            return self._load(self._loads[subject], seat), self._loads[subject].key
        except UsageError as error:
            raise _worded(error, f"the implementation {implementation.name} cannot be loaded") from None

    def evaluate(
        self, op: Op, function: Callable[[Op, Any], Any], argument: Any, timeout: float, kernel: Subject | None = None
    ) -> Callable[[], Any]:
        """Start `function(op, argument)` in a worker for references, and return a function that waits for it.

        A `kernel` takes the place of the op's reference, and the work is then done in its worker.
        """
        if op not in self._loads:
            self._loads[op] = LoadOp(str(len(self._loads)), self._op_parcel(op))
        if op in self._unsendable:
            return lambda: function(op, argument)
        seat, kernel_key = self._reference_seat(op, kernel), None
        try:
            if kernel is not None:
                self._load(self._loads[op], seat)
                _, kernel_key = self.load(kernel, seat)
            request = Evaluate(self._loads[op].key, function, argument, kernel_key)
            wait = self._load(self._loads[op], seat).evaluate(request, timeout)
        except (UsageError, Unavailable) as error:
            raise _worded(error, f"the reference of {op.name} cannot be loaded") from None

        def answer() -> Any:
            try:
                return wait()
            except BrokenReference as error:
                raise type(error)(f"the reference of {op.name} broke down. {error}") from None

        return answer

    def expect_work_for(self, op: Op) -> None:
        """Let the worker for its reference start while a kernel's does."""
        seat = self._reference_seat(op, None)
        if op.has_reference and seat.target == NUMPY and seat not in self._groups:
            self._groups[seat] = WorkerGroup(NUMPY, in_process=self._in_process)
            self._groups[seat].start()

    def restart(self, seat: Seat) -> None:
        if seat in self._groups:
            self._groups[seat].stop()

    def restart_reference(self, op: Op, kernel: Subject | None) -> None:
        self.restart(self._reference_seat(op, kernel))

    def _reference_seat(self, op: Op, kernel: Subject | None) -> Seat:
        return self.seat_for(kernel, None) if kernel else Seat(op.reference_target or NUMPY, slot=_REFERENCE_SLOT)

    def close(self) -> None:
        for group in self._groups.values():
            group.stop()

    def _own_device(self, seat: Seat) -> Target:
        target = seat.target
        if not self._job or target.index is None or seat.ranks:
            return target
        probe = WorkerGroup(target, in_process=self._in_process)
        try:
            return replace(target, index=(target.index + self._job) % probe.open().count)
        finally:
            probe.stop()

    def _load(self, request: Load, seat: Seat) -> WorkerGroup:
        group = self.open(seat)
        has_company = bool(group.loaded) and not group.in_process
        try:
            self._mirror(request, seat, group)
            group.load(request)
        except UsageError:
            if not has_company:
                raise
            # It may clash with something that another op registered and that cannot be undone, so try it alone.
            group.stop()
            self._mirror(request, seat, self.open(seat))
            group.load(request)
        return group

    def _mirror(self, request: Load, seat: Seat, group: WorkerGroup) -> None:
        if not self._mirrors or (request.key in group.mirrored and (seat, request.key) in self._mirrored):
            return
        # A file that only the worker imports, or a worker with variables of its own, has settings of its own too.
        is_alike = isinstance(request.source, Parcel) and seat.spec == WorkerSpec() and not seat.ranks
        mirror(
            group,
            Mirror(
                request.key,
                request.source,
                open_modules(),
                settings=settings_for(seat.target.backend) if is_alike else {},
            ),
        )
        self._mirrored.add((seat, request.key))

    def _kernel_request(self, subject: Subject) -> LoadKernel:
        op, source = subject.op, subject.implementation.source
        if self._mirrors and isinstance(source, str):
            source = already_imported(source) or source
        if source is None:
            kernel: str | Parcel = self._parcel(op, op, stand_in=_code_of(op))
        else:
            kernel = source if isinstance(source, str) else self._parcel(source, op)
        options = subject.implementation.compile_options
        return LoadKernel(
            key=str(len(self._loads)),
            op=op.name,
            source=kernel,
            arguments=op.arguments,
            returns=op.returns,
            has_open_signature=op.has_open_signature,
            mode=subject.mode,
            compile_options=self._parcel(options, op) if options else Parcel({}),
            uses_collectives=op.has_ranks,
            has_guards=not subject.is_sanitized,
        )

    def _op_parcel(self, op: Op) -> Parcel:
        try:
            return self._parcel(op, op, stand_in=_code_of(op))
        except CannotBeSent as error:
            warnings.warn(f"the reference of {op.name} runs in this process, with no timeout: {error}", stacklevel=1)
            self._unsendable.add(op)
            return Parcel(op)

    def _parcel(self, value: Any, op: Op, stand_in: Any = None) -> Parcel:
        folder = op.file.parent if op.file else None
        return Parcel(value, folder=folder) if self._in_process else Parcel.wrap(value, folder, stand_in)


def _worded(error: Exception, heading: str) -> UsageError:
    return (CannotBeSent if isinstance(error, CannotBeSent) else UsageError)(f"{heading}: {error}")


def _code_of(op: Op) -> Op:
    """The op without its kernels, which may need a framework, and without its examples, which may be large."""
    return replace(op, implementations=(), examples={}, domains={}, around=None)
