"""Telling the runner which time counts against `--timeout`. Loading, compiling and copying do not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Each is called with True when users' code starts to run, and with False when the clock should stop.
listeners: list[Callable[[bool], None]] = []


def start() -> None:
    for listener in listeners:
        listener(True)


def stop() -> None:
    for listener in listeners:
        listener(False)


@contextmanager
def stopped() -> Iterator[None]:
    stop()
    try:
        yield
    finally:
        start()
