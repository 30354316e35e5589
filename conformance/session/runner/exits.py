"""Keeping users' code that runs in this process from choosing the run's exit status."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_ENDED_EARLY = b"error: a kernel or an op's own code ended the process, so the run is incomplete\n"
_real_exit = os._exit
_guarded: list[int] = []  # the process, once for each open guard; a forked child may exit as it likes


@contextmanager
def no_early_exit() -> Iterator[None]:
    """Keep the code in the block from ending the process with a status of its own.

    `os._exit` raises `SystemExit`, which callers handle. A native `exit` ends the process with status 2.
    """
    library, earlier = ctypes.CDLL(None), os._exit
    handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_at_native_exit)
    # The handler's own address serves as the handle under which the C library files it.
    handle = ctypes.cast(handler, ctypes.c_void_p)
    library["__cxa_atexit"](handler, None, handle)
    os._exit = _exit_by_exception
    _guarded.append(os.getpid())
    try:
        yield
    finally:
        _guarded.pop()
        os._exit = earlier
        # This calls the handler and forgets it. It must not be left to run once Python has shut down.
        open_guards, _guarded[:] = list(_guarded), []
        library["__cxa_finalize"](handle)
        _guarded[:] = open_guards


def _exit_by_exception(status: int) -> NoReturn:
    if os.getpid() in _guarded:
        raise SystemExit(status)
    _real_exit(status)


def _at_native_exit(_: object) -> None:
    if os.getpid() in _guarded:
        os.write(2, _ENDED_EARLY)
        _real_exit(2)
