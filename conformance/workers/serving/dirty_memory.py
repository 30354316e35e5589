"""Making new memory hold a chosen byte, so that a result that nothing has written shows itself."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from conformance.backends.protocol import Backend
from conformance.spec.dtypes import Array

_M_PERTURB = -6
# Allocators keep a few free blocks of each small size, and hand those out without a look.
_CACHED_BYTES, _CACHED_BLOCKS = 1 << 12, 16


@contextmanager
def dirty_memory(backend: Backend, like: Iterable[Array], byte: int) -> Iterator[None]:
    """In this context, new allocations with the sizes of these arrays hold `byte`.

    Large ones need the GNU C library.
    """
    set_option = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    set_option(_M_PERTURB, 0xFF - byte)
    try:
        for size in {array.nbytes for array in like if 0 < array.nbytes <= _CACHED_BYTES}:
            _take_and_give_back(backend, np.full(size, byte, np.uint8))
        yield
    finally:
        set_option(_M_PERTURB, 0)


def _take_and_give_back(backend: Backend, contents: Array) -> None:
    blocks = [backend.allocate(contents, False) for _ in range(_CACHED_BLOCKS)]
    blocks.clear()
