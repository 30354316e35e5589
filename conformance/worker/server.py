"""The worker's side of the conversation."""

import ctypes
import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from conformance.backends import clock
from conformance.backends.lookup import backend_class
from conformance.backends.protocol import Backend, Collective
from conformance.model.errors import Unavailable, UsageError, describe_exception
from conformance.worker.buffers import Buffers
from conformance.worker.environment import variables
from conformance.worker.kernel import Kernel
from conformance.worker.messages import Calls, Load, Message, Open, Reply, Request

IN_WORKER = "CONFORMANCE_WORKER"
_PR_SET_PDEATHSIG = 1
_MOST_FRAMES = 8


class Server:
    _backend: Backend
    _opened: Open

    def __init__(self, send: Callable[[Message], None], caught: type[BaseException] = BaseException) -> None:
        self._send, self._caught = send, caught
        self._kernels: dict[str, Kernel] = {}

    def handle(self, request: Request) -> None:
        try:
            if isinstance(request, Calls):
                self._call(request)
            else:
                self._send((Reply.READY, self._open(request) if isinstance(request, Open) else self._load(request)))
        except Unavailable as error:
            self._send((Reply.UNAVAILABLE, str(error)))
        except self._caught as error:
            if isinstance(request, Calls):
                if isinstance(error, SystemExit):
                    raise
                self._send((Reply.RAISED, (_traceback(error), self._device_works())))
            else:
                self._send((Reply.REFUSED, str(error) if isinstance(error, UsageError) else _one_line(error)))

    def _open(self, request: Open) -> object:
        self._opened = request
        self._backend = backend_class(request.target.backend)(request.target)
        return self._backend.describe()

    def _load(self, request: Load) -> object:
        opened = self._opened
        if request.uses_collectives and isinstance(self._backend, Collective):
            self._backend.join(opened.rank, opened.ranks, opened.meeting_place)
        self._kernels[request.key] = Kernel(request, self._backend, opened.target)
        return None

    def _call(self, request: Calls) -> None:
        kernel = self._kernels[request.key]
        buffers = Buffers(self._backend, kernel.request, request.setup)
        with variables(request.setup.environment):
            function = kernel.start_sequence(request.setup.omit_defaults)
            for arguments, new_buffers in request.calls:
                values = buffers.place(arguments, new_buffers)
                self._send((Reply.CALLING, None))
                self._send((Reply.OBSERVED, buffers.observe(function(values))))

    def _device_works(self) -> bool:
        """After some errors a device refuses all further work until its process is replaced."""
        try:
            self._backend.synchronize()
        except Exception:
            return False
        return True


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    ours = str(Path(__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith((ours, "<frozen"))]


def _traceback(error: BaseException) -> str:
    lines = traceback.format_list(_frames(error)[-_MOST_FRAMES:])
    heading = "\nTraceback (most recent call last):\n" if lines else ""
    return f"{describe_exception(error)[:4000]}{heading}{''.join(lines)}".rstrip()


def _one_line(error: BaseException) -> str:
    frames = _frames(error)
    place = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames and not isinstance(error, SyntaxError) else ""
    return describe_exception(error) + place


def die_with_parent(parent: int) -> None:
    """Even a `kill -9` of the runner must leave nothing behind."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def serve(parent: int, requests_fd: int, replies_fd: int) -> None:
    die_with_parent(parent)
    for descriptor in (requests_fd, replies_fd):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    requests, replies = Connection(requests_fd, writable=False), Connection(replies_fd, readable=False)
    clock.listeners.append(lambda started: replies.send((Reply.COMPILING, started)))
    server = Server(replies.send)
    while True:
        try:
            request = requests.recv()
        except EOFError:
            return
        server.handle(request)
