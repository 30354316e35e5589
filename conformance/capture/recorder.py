"""Making a watched call, and keeping it where its signature is new. No error of ours reaches the program."""

import atexit
import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from numbers import Number
from pathlib import Path
from typing import Any

import msgspec

from conformance.capture.frameworks import framework_of
from conformance.capture.journal import CALLS_PER_SIGNATURE, Journal
from conformance.capture.origins import origin_of_call
from conformance.capture.snapshot import Snapshot
from conformance.capture.watched import CannotCapture, Watched
from conformance.files.capture import RAISED, SEEN_BEFORE

_MOST_SIGNATURES = 1000
_TOO_MANY = f"the op has had {_MOST_SIGNATURES:,} signatures"
_PLAIN = frozenset({int, str, type(None)})  # as a key, True would be equal to 1
# These are told apart by value. Any other object may be new in each call, so only its class is in a signature.
_VALUE_CLASSES = ("dtype", "device", "layout", "memory_format", "DataType", "slice")


class _Thread(threading.local):
    is_recording = False  # the calls that recording makes are not the program's


class Recorder:
    def __init__(self, folder: Path, start: Path) -> None:
        self.start = start
        self._journal, self._thread = Journal(folder), _Thread()
        self.leave_out = self._journal.leave_out
        atexit.register(self._journal.close)

    def call(
        self, watched: Watched, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        if self._thread.is_recording:
            return function(*args, **kwargs)
        reason = watched.why_left_out
        if reason is None:
            key = _signature(args, kwargs)
            tries, reason = watched.seen.get(key, (0, _TOO_MANY))
            if tries < CALLS_PER_SIGNATURE and (tries or len(watched.seen) < _MOST_SIGNATURES):
                watched.seen[key] = tries + 1, SEEN_BEFORE
                return self._recorded(watched, key, function, args, kwargs)
        self.leave_out(watched.name, reason)
        return function(*args, **kwargs)

    def _recorded(
        self,
        watched: Watched,
        key: Hashable,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        __tracebackhide__ = True
        snapshot = None
        with self._recording(watched, key):
            snapshot = Snapshot(watched, args, kwargs, self._journal.most_bytes)
        try:
            result = function(*args, **kwargs)
        except Exception:
            if snapshot is not None:
                self.leave_out(watched.name, RAISED)
            raise
        if snapshot is not None:
            with self._recording(watched, key):
                signature = hashlib.sha256(f"{watched.source}{key}".encode(errors="replace")).hexdigest()[:16]
                call = snapshot.finish(result, signature)
                self._journal.add(msgspec.structs.replace(call, **asdict(origin_of_call(self.start))), snapshot.arrays)
        return result

    @contextmanager
    def _recording(self, watched: Watched, key: Hashable) -> Iterator[None]:
        self._thread.is_recording = True
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, CannotCapture) else f"reading it raised {type(error).__name__}"
            watched.seen[key] = watched.seen[key][0], reason
            self.leave_out(watched.name, reason)
        finally:
            self._thread.is_recording = False


def _signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    try:
        return (_form(args), _form(kwargs)) if kwargs else _form(args)
    except Exception:  # a sparse tensor has no strides, and a symbolic size has no hash
        return None


def _form(value: Any) -> Hashable:
    kind = type(value)
    if kind in _PLAIN:
        return value  # type: ignore[no-any-return]
    if framework := framework_of(value):
        form = framework.form(value)
        hash(form)
        return form
    if isinstance(value, list | tuple):
        return tuple([_form(each) for each in value])
    if kind is dict:
        return tuple([(key, _form(each)) for key, each in value.items()])
    return repr(value) if isinstance(value, Number) or kind.__name__ in _VALUE_CLASSES else kind.__name__
