"""The worker's side of the conversation."""

import faulthandler
import math
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from conformance.backends import clock
from conformance.backends.contract import broken_promises
from conformance.backends.device_errors import is_a_failed_launch, leaves_no_hidden_damage
from conformance.backends.lookup import backend_class
from conformance.backends.precision import switches_on
from conformance.backends.protocol import Backend, Collective
from conformance.backends.sanitizers import leave_children_unsanitized
from conformance.backends.settings import read_settings, write_settings
from conformance.backends.triton_interpreter import metered
from conformance.spec.argument import packed
from conformance.spec.call import EARLIER_RESULT, Arguments, Observation, Stopped
from conformance.spec.dtypes import same_bits
from conformance.spec.errors import (
    CannotBeSent,
    CannotCall,
    Unavailable,
    Unsupported,
    UsageError,
    Withdrawn,
    describe_exception,
    is_on_purpose,
)
from conformance.spec.op import Op
from conformance.spec.result import GUARDS, READONLY
from conformance.spec.target import Device
from conformance.spec.text import first_line
from conformance.workers.loading.state import assign, marks_behind
from conformance.workers.loading.surroundings import Surroundings, variables
from conformance.workers.serving.buffers import Buffers
from conformance.workers.serving.channel import Channel
from conformance.workers.serving.giant_buffers import GiantBuffers
from conformance.workers.serving.held_results import HeldResults
from conformance.workers.serving.kernel import Kernel, find
from conformance.workers.serving.memory import importing, keep_freed_memory
from conformance.workers.serving.messages import (
    CallKernel,
    Clock,
    Done,
    End,
    Evaluate,
    Halted,
    Load,
    LoadKernel,
    LoadOp,
    Mirror,
    Observed,
    Open,
    PlannedCall,
    Raised,
    Refused,
    Reply,
    Request,
    Skipped,
    TryContract,
    starts_the_clock,
)
from conformance.workers.serving.timing import Timer, timed_round

_ON_COPIES = "its graph works on copies of its tensors, so `guards` and `readonly` did not run"
_MOST_FRAMES = 8
_CLOCK_RESOLUTION = 0.02


class Server:
    _backend: Backend
    _opened: Open

    def __init__(self, send: Callable[[Reply], None]) -> None:
        self._send = send
        self._kernels: dict[str, Kernel] = {}
        self._found: dict[str, Any] = {}  # by key, what its source names
        self.surroundings = Surroundings()

    def handle(self, request: Request) -> None:
        """Carry out a request, and send its replies. Only a kernel's `SystemExit` comes out of here, or Ctrl-C."""
        try:
            end = self._carry_out(request)
        except Unavailable as error:
            end = Skipped(str(error))
        except Stopped as stopped:
            end = Halted(stopped.fault)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if not isinstance(request, CallKernel) or isinstance(error, CannotCall):
                reason = str(error) if isinstance(error, UsageError) else _with_place(error)
                end = Refused(reason, isinstance(error, CannotBeSent))
            elif isinstance(error, SystemExit):
                raise
            else:
                end = self._raised(error)
        self._send(end)

    def _raised(self, error: BaseException) -> Raised:
        # A fault on a device comes as an ordinary exception, and may leave the device broken.
        # A kernel that takes host tensors may use a device too.
        target, is_a_fault = self._opened.target, is_a_failed_launch(error)
        on_purpose = is_on_purpose(error) and not is_a_fault and (target.is_host or self._device_works())
        is_unharmed = not is_a_fault if target.is_host else on_purpose and leaves_no_hidden_damage(error, target)
        return Raised(type(error).__name__, first_line(str(error)), _with_traceback(error), on_purpose, is_unharmed)

    def _carry_out(self, request: Request) -> End:
        if isinstance(request, Open):
            return Done(self._open(request))
        if isinstance(request, TryContract):
            return Done(broken_promises(self._backend))
        if isinstance(request, LoadKernel) and request.uses_collectives and isinstance(self._backend, Collective):
            # The ranks join once, for all ops.
            self.surroundings.leave()
            self._backend.join(self._opened.rank, self._opened.ranks, self._opened.meeting_place)
        self.surroundings.enter(getattr(request, "kernel", None) or request.key)
        match request:
            case Mirror():
                found = self._find(request)
                own = read_settings()
                write_settings({name: each for name, each in request.settings.items() if own.get(name) != each})
                assign(request.values.unwrap() if request.values else {})
                return Done(marks_behind(found, request.modules))
            case LoadKernel():
                self._kernels[request.key] = Kernel(request, self._find(request), self._backend, self._opened.target)
                return Done(self._kernels[request.key].loaded)
            case LoadOp():
                self._find(request)
            case Evaluate():
                with variables(request.variables):
                    return Done(request.function(self._op_for(request), request.argument))
            case CallKernel():
                return self._time(request) if request.is_timed else self._call(request)
        return Done()

    def _find(self, request: Mirror | Load) -> Any:
        if request.key not in self._found:
            flags = getattr(request, "compiler_flags", ())
            self._found[request.key] = find(request.source, self._backend, self._opened.target, flags)
        return self._found[request.key]

    def _op_for(self, request: Evaluate) -> Op:
        op: Op = self._found[request.key]
        if request.kernel is None:
            return op
        kernel = self._kernels[request.kernel]

        def reference(**values: Any) -> Any:
            with kernel.watching(lambda: None):
                return kernel.start_forward_calls(omit_defaults=False)(values)

        return replace(op, reference=reference, reference_target=self._opened.target, reference_is_kernel=True)

    def _open(self, request: Open) -> Device:
        self._opened = request
        self._backend = backend_class(request.target.backend)(request.target)
        if request.target.backend == "torch":
            from conformance.backends.triton_hooks import watch_triton

            watch_triton()
        device = self._backend.describe()
        return replace(device, settings=(*device.settings, *switches_on(request.target)))

    def _call(self, request: CallKernel) -> End:
        kernel, worker = self._kernels[request.key], os.getpid()
        buffers = Buffers(self._backend, kernel.request, request.setup, has_guards=kernel.request.has_guards)
        with variables({**request.variables, **request.setup.environment}):
            try:
                sequence = kernel.start_sequence(request.setup.omit_defaults)
            except Unavailable as error:
                return Skipped(str(error), is_withdrawn=True)

            def function(values: Arguments) -> Any:
                with kernel.watching(buffers.extents):
                    return sequence(values)

            observation, held = Observation({}), HeldResults(self._backend)
            trace = kernel.new_trace() if any(call.is_traced for call in request.calls) else None
            for number, call in enumerate(request.calls):
                if call.is_giant:
                    buffers = GiantBuffers(self._backend, kernel.request, request.setup, observation.outputs)
                try:
                    values = buffers.place(call.arguments, call.new_buffers)
                except Unavailable as error:
                    return Skipped(str(error), is_withdrawn=isinstance(error, Withdrawn) or not self._device_works())
                stream = buffers.arriving_late() if call.is_on_a_side_stream and not kernel.emulated else nullcontext()
                clock.start()
                started = time.monotonic()
                try:
                    following = trace.following() if trace and call.is_traced else nullcontext()
                    with metered(call.may_be_too_slow) as meter, stream, following:
                        returned = function(values)
                    if os.getpid() != worker:  # the kernel forked, and this is its child
                        os._exit(0)
                    observation = buffers.observe(returned)
                    if not kernel.may_keep_buffers and not call.is_giant:
                        again = partial(_call_again, function, buffers, call)
                        returns = [each for each in kernel.request.returns if each.name in buffers.own_results]
                        changed = held.changed_by(buffers.own_results, packed(returns, observation.outputs), again)
                        if earlier := {(name, EARLIER_RESULT) for name in changed}:
                            observation = replace(observation, shares=observation.shares | earlier)
                    if kernel.emulated:
                        is_steady = partial(_gives_the_same, observation, function, buffers, call)
                        observation = replace(observation, faults=kernel.emulated.faults(number, is_steady))
                except Unavailable as error:
                    return Skipped(str(error), is_withdrawn=not isinstance(error, Unsupported))
                if kernel.gets_copies:
                    observation = replace(observation, blind=dict.fromkeys((READONLY, GUARDS), _ON_COPIES))
                if switches := switches_on(self._opened.target):
                    observation = replace(observation, reduced_precision=switches)
                if meter.steps:
                    observation = replace(observation, was_interpreted=True)
                is_followed = any(not each.is_giant for each in request.calls[number + 1 : number + 2])
                self._send(Observed(observation, is_followed and time.monotonic() < started + _CLOCK_RESOLUTION))
        return Done(trace and trace.reach())

    def _time(self, request: CallKernel) -> End:
        kernel, timer = self._kernels[request.key], Timer(self._backend)
        new_buffers = partial(Buffers, self._backend, kernel.request, request.setup, 0, kernel.request.has_guards)
        with variables({**request.variables, **request.setup.environment}):
            function = kernel.start_sequence(request.setup.omit_defaults, timer)
            for each in timed_round(function, timer, [call.arguments for call in request.calls[::2]], new_buffers):
                self._send(Observed(replace(each, reduced_precision=switches_on(self._opened.target))))
        return Done()

    def _device_works(self) -> bool:
        """Return whether the backend can still make a plain float32 tensor.

        A backend may refuse a layout or a dtype. One that refuses this has lost its device.
        """
        try:
            self._backend.view(self._backend.allocate(np.zeros(4, np.float32), False), 0, (4,), None)
            self._backend.synchronize()
        except Exception:
            return False
        return True


def _call_again(function: Callable[[Arguments], Any], buffers: Buffers, call: PlannedCall) -> Any:
    return function(buffers.place(call.arguments, new_buffers=False))


def _gives_the_same(
    first: Observation, function: Callable[[Arguments], Any], buffers: Buffers, call: PlannedCall
) -> bool:
    clock.start()
    again = buffers.observe(_call_again(function, buffers, call)).outputs
    return all(name in again and same_bits(again[name], output) for name, output in first.outputs.items())


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    ours = str(Path(__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith((ours, "<frozen"))]


def _with_traceback(error: BaseException) -> str:
    lines = traceback.format_list(_frames(error)[-_MOST_FRAMES:])
    heading = "\nTraceback (most recent call last):\n" if lines else ""
    return f"{describe_exception(error)}{heading}{''.join(lines)}".rstrip()


def _with_place(error: BaseException) -> str:
    frames = _frames(error)
    place = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames and not isinstance(error, SyntaxError) else ""
    return describe_exception(error) + place


class _Replies:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._clock_started = -math.inf

    def send(self, reply: Reply) -> None:
        self._channel.send(reply)
        self._clock_started = time.monotonic() if starts_the_clock(reply) else -math.inf

    def tell_clock(self, is_running: bool) -> None:
        """Tell the runner that the timeout's clock starts or stops, unless it has only just started.

        Calibration runs a small reference dozens of times in a row, and one message serves for all of them.
        """
        if not is_running or time.monotonic() >= self._clock_started + _CLOCK_RESOLUTION:
            self.send(Clock(is_running))


def serve(channel: Channel) -> None:
    leave_children_unsanitized()
    keep_freed_memory()
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    replies = _Replies(channel)
    clock.listeners.append(replies.tell_clock)
    server = Server(replies.send)
    while True:
        try:
            request = channel.receive()
            with importing() if isinstance(request, Open | Mirror | LoadKernel | LoadOp) else nullcontext():
                server.handle(request)
            del request  # its arrays may be large
        except EOFError:
            return
        except SystemExit as request_to_exit:
            _exit_at_once(request_to_exit.code)


def _exit_at_once(code: Any) -> None:
    """End the process as `sys.exit(code)` would, but without waiting for any thread that the kernel started."""
    if code is not None and not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    os._exit(code or 0)
