"""A small parent for each worker. It sees to it that nothing the worker started outlives the worker, or the run.

This module runs before anything else is imported, while it is still safe to fork.
"""

import ctypes
import os
import resource
import select
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from conformance.worker.memory import importing

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

worker_process: int | None = None


def start_worker(lifeline: int, requests: int, replies: int) -> None:
    """The runner writes to `lifeline` to stop the worker. If the runner is killed, the pipe closes, to the same end."""
    global worker_process
    keeper = os.getpid()
    # Orphans come to the keeper, so a child cannot escape by becoming a daemon.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if worker := os.fork():
        os.close(requests)
        os.close(replies)
        _keep(worker, lifeline)
    os.close(lifeline)
    worker_process = os.getpid()
    os.setpgid(0, 0)
    die_with_parent(keeper)
    with importing():
        from conformance.worker.server import serve

    serve(requests, replies)


def die_with_parent(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


def _keep(worker: int, lifeline: int) -> NoReturn:
    signals, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGUSR1, lambda *_: os.kill(worker, signal.SIGUSR1))
    # A CI runner may signal every process of a job. The runner decides what stops, and when.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    poller.register(signals, select.POLLIN)
    while (status := _status_of(worker)) is None:
        if lifeline in dict(poller.poll()):
            os.kill(worker, signal.SIGKILL)
            status = os.waitpid(worker, 0)[1]
            break
        os.read(signals, 1024)
    _kill_what_is_left(worker)
    _end_like(status)


def _status_of(worker: int) -> int | None:
    """None while the worker lives. Orphans that have ended are cleared away too."""
    while True:
        child, status = os.waitpid(-1, os.WNOHANG)
        if child == worker:
            return status
        if not child:
            return None


def _kill_what_is_left(worker: int) -> None:
    with suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    with suppress(ChildProcessError):  # there are no children left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                _kill_descendants()
                os.wait()


def _kill_descendants() -> None:
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _end_like(status: int) -> NoReturn:
    """The runner sees only the keeper, so the keeper ends as the worker did."""
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
