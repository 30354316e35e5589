"""A small parent for each worker. It sees to it that nothing the worker started outlives the worker, or the run.

It forks the worker before any framework is imported, while that is still safe.
"""

import ctypes
import os
import select
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from conformance.workers.serving.channel import Channel
from conformance.workers.serving.memory import importing

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

worker_process: int | None = None


def start_worker(*descriptors: int) -> None:
    """Run `keep_worker`. The first two descriptors are of the lifeline, and the others of the worker's own channel."""
    keep_worker(Channel(*descriptors[:2]), Channel(*descriptors[2:]))


def keep_worker(lifeline: Channel, conversation: Channel) -> None:
    """Fork the worker, and stay as its keeper.

    The runner sends signals for the worker over `lifeline`, and gets the keeper's id and the worker's exit status. If
    the runner is killed, the lifeline closes, and the worker is killed too.
    """
    global worker_process
    keeper = os.getpid()
    # Orphans come to the keeper, so a child cannot escape by becoming a daemon.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if worker := os.fork():
        conversation.close()
        _keep(worker, lifeline)
    lifeline.close()
    worker_process = os.getpid()
    os.setpgid(0, 0)
    die_with_parent(keeper)
    with importing():
        from conformance.workers.serving.server import serve
    serve(conversation)


def die_with_parent(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


def _keep(worker: int, lifeline: Channel) -> NoReturn:
    signals, signal_writer = os.pipe()
    os.set_blocking(signal_writer, False)
    signal.set_wakeup_fd(signal_writer)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # A CI runner may signal every process of a job. The runner decides what stops, and when.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    poller.register(signals, select.POLLIN)
    with suppress(BrokenPipeError):
        lifeline.send(os.getpid())
    while (status := _status_of(worker)) is None:
        if signals in dict(poller.poll()):
            os.read(signals, 1024)
            continue
        try:
            os.kill(worker, lifeline.receive())
        except EOFError:
            poller.unregister(lifeline)
            os.kill(worker, signal.SIGKILL)
    _kill_what_is_left(worker)
    with suppress(BrokenPipeError):
        lifeline.send(os.waitstatus_to_exitcode(status))
    os._exit(0)


def _status_of(worker: int) -> int | None:
    """Return the worker's wait status, or None while it lives. Orphans that have ended are cleared away too."""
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
