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
from pathlib import Path
from typing import Any

import numpy as np

from conformance.backends import clock
from conformance.backends.contract import broken_promises
from conformance.backends.lookup import backend_class
from conformance.backends.precision import switches_on
from conformance.backends.protocol import Backend, Collective
from conformance.backends.sanitizers import leave_children_unsanitized
from conformance.model.call import Observation
from conformance.model.errors import DidNotCompile, Unavailable, Unsupported, UsageError, describe_exception
from conformance.model.op import Op
from conformance.model.target import Device
from conformance.worker.buffers import Buffers
from conformance.worker.channel import Channel
from conformance.worker.environment import variables
from conformance.worker.giant_buffers import GiantBuffers
from conformance.worker.kernel import Kernel
from conformance.worker.memory import importing, keep_freed_memory
from conformance.worker.messages import (
    CallKernel,
    Clock,
    Done,
    End,
    Evaluate,
    LoadKernel,
    LoadOp,
    Observed,
    Open,
    Raised,
    Refused,
    Reply,
    Request,
    Skipped,
    TryContract,
)
from conformance.worker.surroundings import Surroundings

_MOST_FRAMES = 8
_CLOCK_RESOLUTION = 0.02


class Server:
    _backend: Backend
    _opened: Open

    def __init__(self, send: Callable[[Reply], None]) -> None:
        self._send = send
        self._kernels: dict[str, Kernel] = {}
        self._ops: dict[str, Op] = {}
        self.surroundings = Surroundings()

    def handle(self, request: Request) -> None:
        """Only a kernel's `SystemExit` comes out of here, or Ctrl-C."""
        try:
            end = self._carry_out(request)
        except Unavailable as error:
            end = Skipped(str(error))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if not isinstance(request, CallKernel) or isinstance(error, DidNotCompile):
                end = Refused(str(error) if isinstance(error, UsageError) else _with_place(error))
            elif isinstance(error, SystemExit):
                raise
            else:
                end = Raised(_with_traceback(error))
        self._send(end)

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
            case LoadKernel():
                self._kernels[request.key] = Kernel(request, self._backend, self._opened.target)
                return Done(self._kernels[request.key].loaded)
            case LoadOp():
                self._ops[request.key] = request.source.unwrap()
            case Evaluate():
                with variables(request.variables):
                    return Done(request.function(self._op_for(request), request.argument))
            case CallKernel():
                return self._call(request)
        return Done()

    def _op_for(self, request: Evaluate) -> Op:
        op = self._ops[request.key]
        if request.kernel is None:
            return op
        kernel = self._kernels[request.kernel]

        def reference(**values: Any) -> Any:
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
                function = kernel.start_sequence(request.setup.omit_defaults)
            except Unavailable as error:
                return Skipped(str(error), is_withdrawn=True)
            observation = Observation({})
            for call in request.calls:
                if call.is_giant:
                    buffers = GiantBuffers(self._backend, kernel.request, request.setup, observation.outputs)
                try:
                    values = buffers.place(call.arguments, call.new_buffers)
                except Unavailable as error:
                    return Skipped(str(error), is_withdrawn=not self._device_works())
                clock.start()
                try:
                    returned = function(values)
                    if os.getpid() != worker:  # the kernel forked, and this is its child
                        os._exit(0)
                    observation = buffers.observe(returned)
                except Unavailable as error:
                    return Skipped(str(error), is_withdrawn=not isinstance(error, Unsupported))
                if switches := switches_on(self._opened.target):
                    observation = replace(observation, reduced_precision=switches)
                self._send(Observed(observation))
        return Done()

    def _device_works(self) -> bool:
        """A backend may refuse a layout or a dtype. One that refuses a plain float32 tensor has lost its device."""
        try:
            self._backend.view(self._backend.allocate(np.zeros(4, np.float32), False), 0, (4,), None)
        except Exception:
            return False
        return True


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
        self._clock_started = -math.inf
        self._channel.send(reply)

    def tell_clock(self, is_running: bool) -> None:
        """Calibration runs a small reference dozens of times in a row, and one message serves for all of them."""
        if is_running and time.monotonic() < self._clock_started + _CLOCK_RESOLUTION:
            return
        self.send(Clock(is_running))
        if is_running:
            self._clock_started = time.monotonic()


def serve(requests_descriptor: int, replies_descriptor: int) -> None:
    leave_children_unsanitized()
    keep_freed_memory()
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    requests, replies = Channel(requests_descriptor), _Replies(Channel(replies_descriptor))
    clock.listeners.append(replies.tell_clock)
    server = Server(replies.send)
    while True:
        try:
            request = requests.receive()
            with importing() if isinstance(request, Open | LoadKernel | LoadOp) else nullcontext():
                server.handle(request)
            del request  # its arrays may be large
        except EOFError:
            return
        except SystemExit as request_to_exit:
            _exit_at_once(request_to_exit.code)


def _exit_at_once(code: Any) -> None:
    """The usual way out would wait for any thread that the kernel started."""
    if code is not None and not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    os._exit(code or 0)
