"""What the runner asks of the plug-in itself, and not through Paddle."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from conformance.backends.paddle_build import sim_library


@cache
def plug_in() -> ctypes.CDLL:
    return ctypes.CDLL(str(sim_library()))


@contextmanager
def arriving_late(extents: Sequence[tuple[int, int]]) -> Iterator[None]:
    """In this context, work on any stream but the one of the latest copy finds zeros at these addresses and sizes."""
    for address, size in extents:
        plug_in().conformance_sim_hold_back(ctypes.c_void_p(address), ctypes.c_size_t(size))
    try:
        yield
    finally:
        plug_in().conformance_sim_let_arrive()


def overruns() -> list[tuple[int, int, bool]]:
    found, fields = [], (ctypes.c_size_t * 3)()
    while plug_in().conformance_sim_next_overrun(fields):
        found.append((fields[0], fields[1], bool(fields[2])))
    return found
