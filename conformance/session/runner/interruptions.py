"""Signals that end a run. CI runners cancel a job with SIGTERM, and it deserves the same tidy end as Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class _State:
    holds: int = 0
    is_pending: bool = False


_state = _State()


def interrupt_on_signals(even_if_ignored: bool = False) -> Callable[[], None]:
    """Make each signal raise `KeyboardInterrupt`, unless the program handles it. Return a function that undoes this."""
    if threading.current_thread() is not threading.main_thread():
        return lambda: None
    replaced = {
        each for each in INTERRUPTIONS if signal.getsignal(each) in (signal.SIG_DFL, signal.default_int_handler)
    }
    if even_if_ignored:
        # A shell starts a background job with SIGINT ignored. An ignored SIGHUP is the user's own wish.
        replaced |= {signal.SIGINT, signal.SIGTERM}
    earlier = {each: signal.signal(each, _interrupt) for each in replaced}

    def undo() -> None:
        for each, handler in earlier.items():
            signal.signal(each, handler)

    return undo


@contextmanager
def uninterrupted() -> Iterator[None]:
    """An interruption waits until the block has ended."""
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1
    if _state.is_pending and not _state.holds:
        _state.is_pending = False
        raise KeyboardInterrupt


def _interrupt(number: int, frame: FrameType | None) -> None:
    if not _state.holds:
        raise KeyboardInterrupt
    _state.is_pending = True
