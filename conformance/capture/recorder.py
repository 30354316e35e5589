"""Making a watched call, and keeping it if it is worth that. No error of ours reaches the program."""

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

from conformance.capture.compilers import is_being_traced
from conformance.capture.frameworks import framework_of
from conformance.capture.journal import CALLS_PER_SIGNATURE, Journal
from conformance.capture.layers import state_of
from conformance.capture.origins import origin_of_call
from conformance.capture.sampling import KeptCalls, LoopStep, SeenSignature
from conformance.capture.snapshot import Snapshot
from conformance.capture.watched import CannotCapture, Watched
from conformance.files.capture import RAISED, SEEN_BEFORE, THINNED

_PLAIN = frozenset({int, str, type(None)})  # as a key, True would be equal to 1
# These are told apart by value. Any other object may be new in each call, so only its class is in a signature.
_VALUE_CLASSES = ("dtype", "device", "layout", "memory_format", "DataType", "slice")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.is_recording = False  # the calls that recording makes are not the program's
        self.inside: set[Watched] = set()


class Recorder:
    def __init__(self, folder: Path, start: Path) -> None:
        self.start = start
        self.journal, self._thread = Journal(folder), _Thread()
        self._samples: dict[Watched, KeptCalls] = {}
        atexit.register(self.journal.close)

    def call(
        self, watched: Watched, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        if is_being_traced(self.journal, watched.name) or self._thread.is_recording:
            return function(*args, **kwargs)
        if watched.step_aside is None:
            return self._counted(watched, function, args, kwargs)
        if watched in self._thread.inside:
            # The calls of a recursion are parts of its first one, and our frames must not use up the stack.
            with watched.step_aside():
                return function(*args, **kwargs)
        self._thread.inside.add(watched)
        try:
            return self._counted(watched, function, args, kwargs)
        finally:
            self._thread.inside.discard(watched)

    def _counted(
        self, watched: Watched, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        number, reason = next(self.journal.numbers[watched.source]), watched.why_left_out
        if reason is None:
            sample = self._samples.get(watched) or self._samples.setdefault(watched, KeptCalls(watched.is_layer))
            key = _signature(args, kwargs)
            signature = sample.signature(key, (args, kwargs))
            if signature.tries < CALLS_PER_SIGNATURE or (signature.has_state and not signature.problem):
                return self._recorded(watched, key, number, function, args, kwargs)
            reason = signature.problem or SEEN_BEFORE
        self._leave_out(watched, reason)
        return function(*args, **kwargs)

    def _recorded(
        self,
        watched: Watched,
        key: Hashable,
        number: int,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        __tracebackhide__ = True
        sample, snapshot = self._samples[watched], None
        signature = sample.signature(key, (args, kwargs))
        with self._recording(watched, signature):
            if isinstance(step := sample.step(key, number, args, kwargs), LoopStep):
                kept = (state_of(args[0]), *args[1:]) if watched.is_layer else args
                snapshot, signature.problem = Snapshot(watched, kept, kwargs, self.journal.most_bytes), None
            else:
                self._leave_out(watched, step)
        try:
            result = function(*args, **kwargs)
        except BaseException:
            if snapshot is not None:
                self._leave_out(watched, RAISED)
            raise
        if snapshot is not None and isinstance(step, LoopStep):
            with self._recording(watched, signature):
                if not sample.keeps(key, step, snapshot.before, snapshot.changed):
                    raise CannotCapture(THINNED)
                digest = hashlib.sha256(f"{watched.source}{key}".encode(errors="replace")).hexdigest()[:16]
                call, arrays = snapshot.finish(result, digest)
                origin = asdict(origin_of_call(self.start))
                self.journal.add(msgspec.structs.replace(call, state=step.state, number=number, **origin), arrays)
        return result

    @contextmanager
    def _recording(self, watched: Watched, signature: SeenSignature) -> Iterator[None]:
        self._thread.is_recording = True
        try:
            yield
        except Exception as error:
            reason = str(error) if isinstance(error, CannotCapture) else f"reading it raised {type(error).__name__}"
            signature.problem = None if reason in (SEEN_BEFORE, THINNED) else reason
            self._leave_out(watched, reason)
        finally:
            self._thread.is_recording = False

    def _leave_out(self, watched: Watched, reason: str) -> None:
        self.journal.leave_out(watched.name, reason, watched.source)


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
