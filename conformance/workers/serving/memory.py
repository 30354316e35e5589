"""Sparing a worker the costs of Python's garbage collector and of the C library's allocator."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_LARGEST_KEPT_BYTES = 31 << 20


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector in this context, and then exempt all that exists from later collections.

    Imports make many objects and little garbage. Walking them again and again is a third of importing torch.
    """
    was_enabled = gc.isenabled()
    gc.collect()  # what is frozen below is never collected
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def keep_freed_memory() -> None:
    """Allocate and free one large block, so that the allocator reuses the memory of smaller ones.

    The GNU C library gives each large array new pages, until it has seen a larger block freed.
    """
    bytes(_LARGEST_KEPT_BYTES)
