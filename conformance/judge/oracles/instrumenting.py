"""Running a reference on a subclass of NumPy's array, which sees each of its steps."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.judge.oracles.work import is_of_user
from conformance.session.planning.subject import NUMPY
from conformance.spec.leaves import mapped
from conformance.spec.op import Op

_Function = Callable[..., Any]
# These give a plain array, whatever they are given.
_MAKERS = ("array", "asarray", "concatenate", "empty", "full", "ones", "stack", "zeros")


def framework_of(op: Op) -> str:
    return (op.reference_target or NUMPY).backend


def with_arrays_as(array_type: type[Any], op: Op) -> Op:
    """Return the op with a reference whose arrays have this type: those it gets, makes, or takes from a tensor."""
    assert op.reference is not None
    reference, framework = op.reference, framework_of(op)

    def giving(function: _Function) -> _Function:
        def give(*args: Any, **kwargs: Any) -> Any:
            array = function(*args, **kwargs)
            return array.view(array_type) if type(array) is np.ndarray and is_of_user(sys._getframe(1)) else array

        return give

    def run(**arguments: Any) -> Any:
        originals: dict[int, Any] = {}

        def view(array: Any) -> Any:
            seen = array.view(array_type)
            originals[id(seen)] = array, seen
            return seen

        def plain(array: Any) -> Any:
            return originals[id(array)][0] if id(array) in originals else array.view(np.ndarray)

        has_tensors = framework in ("paddle", "torch")
        of_tensors = wrapping(giving, sys.modules[framework].Tensor, "numpy") if has_tensors else nullcontext()
        with of_tensors, wrapping(giving, np, *_MAKERS):
            return mapped(reference(**mapped(arguments, np.ndarray, view)), array_type, plain)

    return replace(op, reference=run)


def within(context: Callable[[], AbstractContextManager[Any]], op: Op) -> Op:
    """Return the op with a reference that runs in a new such context each time."""
    assert op.reference is not None
    reference = op.reference

    def run(**arguments: Any) -> Any:
        with context():
            return reference(**arguments)

    return replace(op, reference=run)


def wrapping(wrap: Callable[[Any], Any], owner: Any, *names: str) -> AbstractContextManager[Any]:
    """Return a context in which each of these attributes is what `wrap` makes of it.

    The reference has run before, so it imports and caches nothing while they are changed.
    """
    from unittest.mock import patch  # it imports asyncio, which would slow the start of every run

    context: AbstractContextManager[Any] = patch.multiple(owner, **{name: wrap(getattr(owner, name)) for name in names})
    return context
