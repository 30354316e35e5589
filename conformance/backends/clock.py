"""Telling the worker that time is going into compilation, which `--timeout` leaves out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Each is called with True when compilation starts, and with False when it ends.
listeners: list[Callable[[bool], None]] = []


def announce(started: bool) -> None:
    for listener in listeners:
        listener(started)


@contextmanager
def compiling() -> Iterator[None]:
    announce(True)
    try:
        yield
    finally:
        announce(False)
