"""Starting a process of our own, and exchanging messages with it."""

import fcntl
import json
import os
import pickle
import select
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_PIPE_BYTES = 1 << 20


def search_path() -> list[str]:
    """Return this process's `sys.path`, with a way to our package wherever it is installed."""
    return [*map(str, sys.path), str(Path(__file__).parents[3])]


def python_command(function: Callable[..., object], descriptors: Sequence[int]) -> list[str]:
    """The command that calls `function(*descriptors)` in a new Python process."""
    code = (
        "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
        f"from {function.__module__} import {function.__name__} as start; start(*map(int, sys.argv[2:]))"
    )
    return [sys.executable, "-u", "-c", code, json.dumps(search_path()), *map(str, descriptors)]


class Channel:
    """A pipe in each direction. Pickle writes a large array straight from its memory, and reads it straight in."""

    def __init__(self, reader: int, writer: int) -> None:
        for descriptor in (reader, writer):
            os.set_inheritable(descriptor, False)
        # No message fits in this buffer, so none can wait there unseen by `ready`.
        self._reader, self._writer = os.fdopen(reader, "rb", buffering=2), os.fdopen(writer, "wb")

    @classmethod
    def open(cls, for_tensors: bool = False) -> tuple["Channel", tuple[int, int]]:
        """Our end, and the descriptors from which the other process makes its own."""
        (their_reader, writer), (reader, their_writer) = os.pipe(), os.pipe()
        for descriptor in (reader, writer) if for_tensors else ():
            with suppress(AttributeError, OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return cls(reader, writer), (their_reader, their_writer)

    def send(self, message: object) -> None:
        pickle.dump(message, self._writer, protocol=5)
        self._writer.flush()

    def receive(self) -> Any:
        """Wait for the next message, and return it. Raises `EOFError` once the other end is closed."""
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError as error:  # the other process died as it wrote
            raise EOFError from error

    def fileno(self) -> int:
        return self._reader.fileno()

    def close(self) -> None:
        self._reader.close()
        with suppress(BrokenPipeError):
            self._writer.close()


def ready(channels: Sequence[Channel], seconds: float | None) -> list[Channel]:
    """Return the channels that have a message, or whose other end is closed. This waits for the first of them."""
    poller = select.poll()
    for channel in channels:
        poller.register(channel, select.POLLIN)
    found = dict(poller.poll(None if seconds is None else max(seconds, 0) * 1000))
    return [channel for channel in channels if channel.fileno() in found]
