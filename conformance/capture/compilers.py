"""Keeping out of the way of compilers and tracers, which would take our code for the program's."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from conformance.capture.journal import Journal
from conformance.files.capture import TRACED

_NOTHING_TO_DO = nullcontext()


def is_being_compiled(journal: Journal, op: str) -> bool:
    """torch.compile reads this function, and does not run it."""
    compiler = sys.modules.get("torch.compiler")
    if compiler is not None and hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling():
        return _note_compiled(journal, op)
    return False


def _note_compiled(journal: Journal, op: str) -> bool:
    journal.leave_out(op, TRACED)
    return True


# This is what `torch.compiler.assume_constant_result` does: the compiler runs the function once, and keeps its result.
vars(_note_compiled)["_dynamo_marked_constant"] = True


def outside_a_trace() -> AbstractContextManager[None]:
    """Under `torch.jit.trace`, even a look at a shape goes into the graph."""
    native = sys.modules.get("torch._C")
    state = native._get_tracing_state() if native and hasattr(native, "_get_tracing_state") else None
    return _NOTHING_TO_DO if state is None else _paused(native, state)


@contextmanager
def _paused(native: Any, state: Any) -> Iterator[None]:
    native._set_tracing_state(None)
    try:
        yield
    finally:
        native._set_tracing_state(state)
