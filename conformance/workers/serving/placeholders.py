"""Making the values that leaves, windows and constants stand for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.backends.host_arrays import as_complex
from conformance.backends.numpy_backend import NumpyBackend
from conformance.backends.protocol import Backend, Translator
from conformance.spec.call import Arguments
from conformance.spec.errors import Unavailable
from conformance.spec.leaves import Leaf, assembled, flatten, rebuilt
from conformance.spec.placeholders import COMPLEX, OMITTED, Constant, Window, dense_strides
from conformance.spec.target import Target

_PLACEHOLDERS = (Leaf, Window, Constant)
_NUMPY = NumpyBackend(Target("numpy"))


def resolved(values: Arguments, backend: Backend, buffer_of: Callable[[str], tuple[Any, int]]) -> dict[str, Any]:
    """Return the values with each leaf, window and constant replaced by what it stands for.

    `buffer_of` gives the buffer that holds a tensor, and the tensor's offset there.
    """

    def tensor(part: Leaf | Window) -> Any:
        if isinstance(part, Leaf):
            return values[part.name]
        buffer, offset = buffer_of(part.base)
        strides = None if part.strides == dense_strides(part.shape) else part.strides
        return backend.view(buffer, offset + part.offset, part.shape, strides)

    # A closure that calls itself is a cycle, and would keep these buffers until the next collection.
    def made(part: Any) -> Any:
        if not isinstance(part, Constant):
            return tensor(part)
        return as_complex(tensor(part.value)) if part.kind == COMPLEX else _value_of(part, backend)

    result = dict(values)
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            continue
        parts = {path: part for path, part in flatten(name, value).items() if isinstance(part, _PLACEHOLDERS)}
        if parts:
            result[name] = rebuilt(name, value, {path: made(part) for path, part in parts.items()})
    return result


def as_numpy_takes_them(values: Arguments) -> dict[str, Any]:
    """Return the whole arguments, for a function that gets the arrays themselves."""
    return assembled(resolved(values, _NUMPY, lambda name: (values[name], 0)))


def _value_of(constant: Constant, backend: Backend) -> Any:
    match constant.kind, constant.value:
        case OMITTED.kind, _:
            return constant
        case "ellipsis", _:
            return ...
        case "slice", ends:
            return slice(*ends)
        case "array", (dtype, shape, items):
            return np.array(items, dtype).reshape(shape)
        case "numpy dtype", name:
            return np.dtype(name)
        case kind, name if isinstance(backend, Translator):
            return backend.constant(kind, name)
        case "dtype", name:
            return np.dtype(name)
    raise Unavailable(f"this backend has no form for an argument that is a {constant.kind}")
