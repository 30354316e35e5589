"""Keeping out of the way of torch's compiler and tracer, which would take our code for the program's."""

import sys

from conformance.capture.journal import Journal
from conformance.files.capture import TRACED


def is_being_traced(journal: Journal, op: str) -> bool:
    """Return whether torch is compiling or tracing this call, and if so, note it as left out.

    `torch.compile` reads this function. Under `torch.jit.trace`, even a look at a shape would go into the graph.
    """
    compiler = sys.modules.get("torch.compiler")
    if compiler is None or not hasattr(compiler, "is_dynamo_compiling"):
        return False
    return bool(compiler.is_dynamo_compiling() or sys.modules["torch._C"]._is_tracing()) and _noted(journal, op)


def _noted(journal: Journal, op: str) -> bool:
    journal.leave_out(op, TRACED)
    return True


# This is what `torch.compiler.assume_constant_result` does: the compiler runs the function once, and keeps its result.
vars(_noted)["_dynamo_marked_constant"] = True
