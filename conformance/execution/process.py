"""One worker as the runner sees it: a spawned process, or the runner's own under `--in-process`."""

import contextlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from conformance.worker.messages import Message, Reply, Request
from conformance.worker.server import IN_WORKER, Server

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from conformance.worker.server import serve; serve(*map(int, sys.argv[2:]))"
)
_COMPILERS = re.compile(r"cc1(plus)?|(.*-)?(g\+\+|gcc|c\+\+|ld)|clang.*|nvcc|cicc|ptxas|hipcc|ninja|ccec|bisheng")
# A worker waits between short calls, and thread pools that spin meanwhile starve the runner and the other workers.
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "10"}
_TAIL_BYTES, _TAIL_LINES = 1 << 14, 20
_OUR_FRAME = re.compile(rf'\s*File "({re.escape(str(Path(__file__).parent))}|<string>)|Extension modules:')


class ProcessWorker:
    def __init__(self, environment: Mapping[str, str], launcher: Sequence[str] = ()) -> None:
        their_requests, requests = os.pipe()
        replies, their_replies = os.pipe()
        self._requests, self.replies = Connection(requests, readable=False), Connection(replies, writable=False)
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        descriptors = (their_requests, their_replies)
        search_path = json.dumps([*map(str, sys.path), str(Path(__file__).parents[2])])
        self._process = subprocess.Popen(
            [*launcher, sys.executable, "-u", "-c", _START, search_path, *map(str, (os.getpid(), *descriptors))],
            env={**_NO_SPINNING, **os.environ, **environment, IN_WORKER: "1"},
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is the runner's to handle, and one signal then stops all its children
        )
        for descriptor in descriptors:
            os.close(descriptor)

    def send(self, request: Request) -> None:
        self._log.truncate(0)
        with contextlib.suppress(BrokenPipeError):  # `receive` reports the death
            self._requests.send_bytes(pickle.dumps(request, protocol=5))

    def receive(self) -> Message:
        try:
            message: Message = self.replies.recv()
        except (EOFError, OSError):
            return Reply.DIED, None
        return message

    def has_died(self) -> bool:
        """A child of the kernel can hold the pipe open after the worker has gone."""
        return self._process.poll() is not None and not self.replies.poll()

    def is_running_a_compiler(self) -> bool:
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(self._process.pid).children(recursive=True)
            return any(_COMPILERS.fullmatch(child.name()) for child in children)
        return False

    def describe_end(self) -> str:
        try:
            status = self._process.wait(2)
        except subprocess.TimeoutExpired:
            return "closed its connection"
        if status >= 0:
            return f"exited with status {status}"
        names = {member.value: member.name for member in signal.Signals}
        return f"was killed by {names.get(-status, f'signal {-status}')} ({signal.strsignal(-status)})"

    def dump_stack(self) -> None:
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(0.1)

    def output_tail(self) -> str:
        """The end of what the worker wrote to stderr and stdout since the last request."""
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), _TAIL_BYTES, max(size - _TAIL_BYTES, 0)).decode(errors="replace")
        lines = [line[:500] for line in text.splitlines() if line.strip() and not _OUR_FRAME.match(line)]
        return "\n".join(lines[-_TAIL_LINES:])

    def stop(self) -> None:
        strays = []
        with contextlib.suppress(psutil.Error):
            strays = psutil.Process(self._process.pid).children(recursive=True)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for stray in strays:
            with contextlib.suppress(psutil.Error):
                stray.kill()
        self._process.wait()
        for stream in (self._requests, self.replies, self._log):
            stream.close()


class LocalWorker:
    """Runs each request as it is sent. Nothing can time out, and a crash ends the run."""

    def __init__(self) -> None:
        self._replies: deque[Message] = deque()
        self._server = Server(self._replies.append, caught=Exception)

    def send(self, request: Request) -> None:
        try:
            self._server.handle(request)
        except SystemExit:
            self._replies.append((Reply.DIED, None))

    def receive(self) -> Message:
        return self._replies.popleft()

    def describe_end(self) -> str:
        return "was told to exit"

    def output_tail(self) -> str:
        return ""

    def stop(self) -> None:
        self._replies.clear()


Worker = ProcessWorker | LocalWorker
