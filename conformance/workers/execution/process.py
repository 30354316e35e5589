"""One worker as the runner sees it: a process of its own, or the runner's own under `--in-process`."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

import conformance.workers.serving
from conformance.backends.sanitizers import headline_for, tool_in, with_its_options
from conformance.spec.errors import UsageError, describe_exception
from conformance.spec.target import Target
from conformance.workers.execution.output import OutputTail
from conformance.workers.loading.surroundings import differences
from conformance.workers.serving.channel import Channel, python_command, ready
from conformance.workers.serving.keeper import start_worker
from conformance.workers.serving.messages import CallKernel, Died, Evaluate, Reply, Request
from conformance.workers.serving.server import Server
from conformance.workers.serving.template import Template

_COMPILERS = re.compile(r"cc1(plus)?|(.*-)?(g\+\+|gcc|c\+\+|ld)|clang.*|nvcc|cicc|ptxas|hipcc|ninja|ccec|bisheng")
# A worker waits between short calls, and thread pools that spin meanwhile starve the runner and the other workers.
_NO_SPINNING = {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "10"}
_TAIL_LINES, _LINE_CHARACTERS = 20, 500
_EXIT_SECONDS, _STOP_SECONDS = 2.0, 30.0
_PACKAGE = Path(conformance.workers.serving.__file__).parents[2]
_OUR_FRAME = re.compile(
    rf'\s*File "({re.escape(str(_PACKAGE))}/(workers/serving|judge/oracles)/|<string>)|Extension modules:'
)


@dataclass(frozen=True)
class WorkerSpec:
    """How a worker's process is started."""

    launcher: Sequence[str] = ()  # the words before its command
    environment: Mapping[str, str] = field(default_factory=dict)
    is_sanitized: bool = False

    def __hash__(self) -> int:
        return hash((*self.launcher, *self.environment.items(), self.is_sanitized))


def usual_environment() -> dict[str, str]:
    return {**_NO_SPINNING, **os.environ}


class ProcessWorker:
    """A worker in a process of its own.

    It is forked from the template, unless it needs a `fresh` start for its launcher or its variables to act.
    """

    def __init__(self, spec: WorkerSpec, target: Target, fresh: bool) -> None:
        self._lifeline, their_lifeline = Channel.open()
        self.channel, their_channel = Channel.open(for_tensors=True)
        self._output, self._variables_at_start = OutputTail(headline_for(spec.launcher)), dict(os.environ)
        self._new_variables: Mapping[str, str | None] = {}
        self._launched: subprocess.Popen[bytes] | None = None
        self._keeper_said: list[int] = []  # its process id, and then the worker's exit status
        self._keeper_has_ended = False
        descriptors, output = (*their_lifeline, *their_channel), self._output.writer
        tool = tool_in(spec.launcher)
        environment = {**usual_environment(), **(tool.environment if tool else {}), **spec.environment}
        try:
            if fresh:
                self._launched = subprocess.Popen(
                    [*with_its_options(spec.launcher), *python_command(start_worker, descriptors)],
                    env=environment,
                    pass_fds=descriptors,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # Ctrl-C is the runner's to handle
                )
            else:
                template = Template.for_environment(usual_environment(), target, output)
                template.fork_keeper(self._lifeline, (*descriptors, output), environment)
        except OSError as error:
            self._lifeline.close()
            self.channel.close()
            raise UsageError(f"a worker cannot be started: {describe_exception(error)}") from error
        finally:
            for descriptor in (*descriptors, output):
                os.close(descriptor)

    def start_test(self) -> None:
        """Note the environment variables that differ from the worker's. A fixture may have set some for this test."""
        self._new_variables = differences(self._variables_at_start, dict(os.environ))

    def send(self, request: Request) -> None:
        self._output.clear()
        if isinstance(request, CallKernel | Evaluate):
            request = replace(request, variables=self._new_variables) if self._new_variables else request
        with contextlib.suppress(BrokenPipeError):  # `receive` reports the death
            self.channel.send(request)

    def receive(self) -> Reply:
        try:
            reply: Reply = self.channel.receive()
        except (EOFError, OSError):
            return Died()
        return reply

    def has_died(self) -> bool:
        """Return whether the keeper has ended and no reply waits. A kernel's child can hold the channel open longer."""
        self._wait_for_keeper(0)
        return self._keeper_has_ended and not ready([self.channel], 0)

    def is_running_a_compiler(self) -> bool:
        self._wait_for_keeper(0)
        with contextlib.suppress(psutil.Error, IndexError):
            keeper = self._launched.pid if self._launched else self._keeper_said[0]
            children = psutil.Process(keeper).children(recursive=True)
            return any(_COMPILERS.fullmatch(each.name()) and each.status() != psutil.STATUS_ZOMBIE for each in children)
        return False

    def exit_status(self) -> int | None:
        """Return the worker's exit status: negative for a signal, and None where it is not known.

        A launcher that starts no worker gives its own.
        """
        self._wait_for_keeper(_EXIT_SECONDS)
        if len(self._keeper_said) > 1:
            return self._keeper_said[1]
        return None if self._launched is None else self._launched.returncode

    def dump_stack(self) -> None:
        self._signal(signal.SIGUSR1)
        time.sleep(0.1)

    def output_tail(self) -> str:
        """The end of what the worker wrote to stderr and stdout since the last request."""
        lines = [line for line in self._output.text().splitlines() if line.strip() and not _OUR_FRAME.match(line)]
        return "\n".join(line[:_LINE_CHARACTERS] for line in lines[-_TAIL_LINES:])

    def sanitizer_report(self) -> str:
        return self._output.take_report()

    def finish(self) -> str:
        """Let an idle worker and its launcher end by themselves. Return what a sanitizer has still to say."""
        self.channel.close()
        self._wait_for_keeper(_STOP_SECONDS)
        status = self._launched and self._launched.returncode
        return self.sanitizer_report() or (f"its launcher ended with status {status}" if status else "")

    def stop(self) -> None:
        """Have the keeper kill the worker and all that it started."""
        self._signal(signal.SIGKILL)
        self.channel.close()
        # A process that is stuck inside a driver cannot be killed, and the run must not wait for it.
        self._wait_for_keeper(_STOP_SECONDS)
        self._lifeline.close()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._lifeline.send(int(number))

    def _wait_for_keeper(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._keeper_has_ended and ready([self._lifeline], deadline - time.monotonic()):
            try:
                self._keeper_said.append(self._lifeline.receive())
            except EOFError:
                self._keeper_has_ended = True
        if self._launched is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._launched.wait(deadline - time.monotonic())
                self._keeper_has_ended = True


class LocalWorker:
    """Runs each request as it is sent. Nothing can time out, and a crash ends the run."""

    def __init__(self) -> None:
        self._replies: deque[Reply] = deque()
        self._server = Server(self._replies.append)

    def start_test(self) -> None:
        """Do nothing, as it has this process's own variables."""

    def send(self, request: Request) -> None:
        try:
            self._server.handle(request)
        except SystemExit:
            self._replies.append(Died())
        finally:
            self._server.surroundings.leave()

    def receive(self) -> Reply:
        return self._replies.popleft()

    def output_tail(self) -> str:
        return ""

    def sanitizer_report(self) -> str:
        return ""

    def stop(self) -> None:
        self._replies.clear()


Worker = ProcessWorker | LocalWorker
