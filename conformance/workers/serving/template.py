"""A process that has only done its imports. A worker that is forked from it starts at once.

It never runs a kernel, so it stays safe to fork. It imports a framework only for a target that computes on the CPU, as
the frameworks' own data loaders do before they fork. A real device's runtime may not survive a fork.
"""

import atexit
import importlib
import inspect
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from conformance.backends.lookup import backend_class
from conformance.backends.protocol import Preparer
from conformance.spec.target import Target
from conformance.workers.serving.channel import Channel, python_command, search_path
from conformance.workers.serving.keeper import keep_worker
from conformance.workers.serving.memory import importing

# The runner sends functions of the oracles to workers, and they trace lines.
_IMPORTED = (
    "conformance.workers.serving.server",
    "conformance.judge.oracles.answers",
    "conformance.judge.oracles.vetting",
    "coverage",
)
# A kernel in a test file makes each of its workers import that file, and so these.
_IMPORTED_BY_TESTS = ("pytest", "conformance._api", "conformance.infer.examples")
_PRELOADED = (None, Target("torch", "cpu"), Target("paddle", "cpu"), Target("paddle", "sim", 0))
_DESCRIPTORS = 5
_CLOSING_SECONDS = 2.0
# pytest changes this in every test, and nothing reads it as it starts.
_PASSING_VARIABLE = "PYTEST_CURRENT_TEST"


class Template:
    """The runner's handle on a template process.

    Python and NumPy read variables as they start, so a template serves only the environment that it started in.
    """

    _latest: ClassVar[dict[Target | None, "Template"]] = {}  # by the target whose framework it has imported

    def __init__(self, environment: Mapping[str, str], target: Target | None, output: int) -> None:
        self._environment, self._target = environment, target
        self._socket, theirs = socket.socketpair()
        is_for_tests = int("pytest" in sys.modules)
        with theirs:
            self._process = subprocess.Popen(
                python_command(serve_as_template, [theirs.fileno(), _PRELOADED.index(target), is_for_tests]),
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        atexit.register(self._close)

    @classmethod
    def for_environment(
        cls, environment: Mapping[str, str], target: Target, output: int = subprocess.DEVNULL
    ) -> "Template":
        """Return the template for this environment and target, and start one if there is none.

        A new template writes to `output` until it is ready, so that an error in its imports is seen.
        """
        lasting = {name: value for name, value in environment.items() if name != _PASSING_VARIABLE}
        key = target if target in _PRELOADED else None
        if (latest := cls._latest.get(key)) is not None:
            if latest._environment == lasting and not latest._has_ended():
                return latest
            latest._close()
        cls._latest[key] = cls(lasting, key, output)
        return cls._latest[key]

    def fork_keeper(self, lifeline: Channel, descriptors: Sequence[int], environment: Mapping[str, str]) -> None:
        """Ask the template to fork a keeper, which forks the worker.

        `descriptors` are those that `start_worker` takes, and then one for the worker's output.
        """
        socket.send_fds(self._socket, [b"\n"], descriptors)
        lifeline.send((Path.cwd(), search_path(), dict(environment)))

    def _has_ended(self) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(0))

    def _close(self) -> None:
        """Let the template end, once it has forked what it was asked for. Its workers go on."""
        atexit.unregister(self._close)
        self._socket.close()
        del Template._latest[self._target]
        with suppress(subprocess.TimeoutExpired):  # a fork of this process may hold the socket open
            self._process.wait(_CLOSING_SECONDS)


def serve_as_template(descriptor: int, preloaded: int, is_for_tests: int) -> None:
    with importing():
        for name in (*_IMPORTED, *(_IMPORTED_BY_TESTS if is_for_tests else ())):
            importlib.import_module(name)
        if target := _PRELOADED[preloaded]:
            _import_framework(target)
        # coverage.py asks for the stack as it starts. The first such call resolves the path of every module.
        inspect.stack()
    os.chdir("/")
    _write_output_to(os.open(os.devnull, os.O_WRONLY))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then clears away the keepers that end
    with socket.socket(fileno=descriptor) as requests:
        while descriptors := socket.recv_fds(requests, 1, _DESCRIPTORS)[1]:
            if not os.fork():
                break
            for each in descriptors:
                os.close(each)
    if descriptors:
        _become_keeper(*descriptors)
    os._exit(0)


def _import_framework(target: Target) -> None:
    with suppress(Exception), warnings.catch_warnings():  # the worker says why the target cannot be opened
        warnings.simplefilter("ignore")
        if isinstance(backend := backend_class(target.backend), Preparer):
            backend.prepare(target)
        importlib.import_module(target.backend)


def _become_keeper(*descriptors: int) -> None:
    """Leave the process as a new one would be, had the runner started it now."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    _write_output_to(descriptors[4])
    lifeline = Channel(*descriptors[:2])
    folder, sys.path[:], environment = lifeline.receive()
    os.chdir(folder)
    os.environ.update(environment)
    sys.path_importer_cache.clear()
    # Two workers with one random state would agree on a result that is really random.
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if paddle := sys.modules.get("paddle"):
        paddle.base.core.default_cpu_generator().manual_seed(secrets.randbits(63))
    keep_worker(lifeline, Channel(*descriptors[2:4]))


def _write_output_to(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
