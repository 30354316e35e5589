"""One worker as the runner sees it: a spawned process, or the runner's own under `--in-process`."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

import conformance.worker
from conformance.execution.output import OutputTail
from conformance.model.errors import UsageError, describe_exception
from conformance.worker.channel import Channel
from conformance.worker.environment import VariableChanges
from conformance.worker.messages import CallKernel, Died, Evaluate, Reply, Request
from conformance.worker.server import Server

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from conformance.worker.keeper import start_worker; start_worker(*map(int, sys.argv[2:]))"
)
_COMPILERS = re.compile(r"cc1(plus)?|(.*-)?(g\+\+|gcc|c\+\+|ld)|clang.*|nvcc|cicc|ptxas|hipcc|ninja|ccec|bisheng")
# A worker waits between short calls, and thread pools that spin meanwhile starve the runner and the other workers.
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "10"}
_TAIL_LINES, _LINE_CHARACTERS = 20, 500
_STOP_SECONDS = 30.0
_PACKAGE = Path(conformance.worker.__file__).parent.parent
_OUR_FRAME = re.compile(rf'\s*File "({re.escape(str(_PACKAGE))}/(worker|oracles)/|<string>)|Extension modules:')


@dataclass(frozen=True)
class WorkerSpec:
    """How a worker's process is started."""

    launcher: Sequence[str] = ()  # the words before its command
    environment: Mapping[str, str] = field(default_factory=dict)
    is_sanitized: bool = False

    def __hash__(self) -> int:
        return hash((*self.launcher, *self.environment.items(), self.is_sanitized))


class ProcessWorker:
    def __init__(self, spec: WorkerSpec) -> None:
        their_lifeline, self._lifeline = os.pipe()
        their_requests, requests = os.pipe()
        replies, their_replies = os.pipe()
        self._requests, self.replies = Channel(requests), Channel(replies)
        self._output, self._variables = OutputTail(), VariableChanges()
        descriptors = (their_lifeline, their_requests, their_replies)
        search_path = json.dumps([*map(str, sys.path), str(_PACKAGE.parent)])
        try:
            self._keeper = subprocess.Popen(
                [*spec.launcher, sys.executable, "-u", "-c", _START, search_path, *map(str, descriptors)],
                env={**_NO_SPINNING, **os.environ, **spec.environment},
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=self._output.writer,
                stderr=self._output.writer,
                start_new_session=True,  # Ctrl-C is the runner's to handle
            )
        except OSError as error:
            self._close_pipes()
            raise UsageError(f"a worker cannot be started: {describe_exception(error)}") from error
        finally:
            for descriptor in (*descriptors, self._output.writer):
                os.close(descriptor)

    def send(self, request: Request) -> None:
        self._output.clear()
        if isinstance(request, CallKernel | Evaluate):
            # A pytest fixture may have set variables for this one test.
            request = replace(request, variables=self._variables.so_far())
        with contextlib.suppress(BrokenPipeError):  # `receive` reports the death
            self._requests.send(request)

    def receive(self) -> Reply:
        try:
            reply: Reply = self.replies.receive()
        except (EOFError, OSError):
            return Died()
        return reply

    def has_died(self) -> bool:
        """A child of the kernel can hold the pipe open after the worker has gone."""
        poller = select.poll()
        poller.register(self.replies.descriptor, select.POLLIN)
        return self._keeper.poll() is not None and not poller.poll(0)

    def is_running_a_compiler(self) -> bool:
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self._keeper.pid).children(recursive=True)
            return any(_COMPILERS.fullmatch(each.name()) and each.status() != psutil.STATUS_ZOMBIE for each in children)
        return False

    def describe_end(self) -> str:
        try:
            status = self._keeper.wait(2)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        if status >= 0:
            return f"exited with status {status}"
        names = {member.value: member.name for member in signal.Signals}
        return f"was killed by {names.get(-status, f'signal {-status}')} ({signal.strsignal(-status)})"

    def dump_stack(self) -> None:
        self._keeper.send_signal(signal.SIGUSR1)
        time.sleep(0.1)

    def output_tail(self) -> str:
        """The end of what the worker wrote to stderr and stdout since the last request."""
        lines = [line for line in self._output.text().splitlines() if line.strip() and not _OUR_FRAME.match(line)]
        return "\n".join(line[:_LINE_CHARACTERS] for line in lines[-_TAIL_LINES:])

    def sanitizer_report(self) -> str:
        return self._output.report()

    def stop(self) -> None:
        """The keeper kills the worker and all that it started."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._lifeline, b"\n")
        self._close_pipes()
        # A process that is stuck inside a driver cannot be killed, and the run must not wait for it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_STOP_SECONDS)

    def _close_pipes(self) -> None:
        os.close(self._lifeline)
        self._requests.close()
        self.replies.close()


class LocalWorker:
    """Runs each request as it is sent. Nothing can time out, and a crash ends the run."""

    def __init__(self) -> None:
        self._replies: deque[Reply] = deque()
        self._server = Server(self._replies.append)

    def send(self, request: Request) -> None:
        try:
            self._server.handle(request)
        except SystemExit:
            self._replies.append(Died())
        finally:
            self._server.surroundings.leave()

    def receive(self) -> Reply:
        return self._replies.popleft()

    def describe_end(self) -> str:
        return "was told to exit"

    def output_tail(self) -> str:
        return ""

    def sanitizer_report(self) -> str:
        return ""

    def stop(self) -> None:
        self._replies.clear()


Worker = ProcessWorker | LocalWorker
