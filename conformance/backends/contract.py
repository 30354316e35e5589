"""What the runner relies on a backend for, as checks that any backend can be put through."""

from collections.abc import Callable, Iterator

import numpy as np

from conformance.backends.protocol import Backend
from conformance.spec.dtypes import Array, same_bits
from conformance.spec.errors import Unavailable, describe_exception
from conformance.spec.target import Device

_DTYPES = ("float32", "bool", "int8", "int32", "int64", "float16", "bfloat16", "float8_e4m3fn", "float64")
_BYTES, _OFFSET_BYTES = 1 << 14, 4096
_SHAPES = ((3, 4), (), (0, 3), (5, 1))


def broken_promises(backend: Backend) -> list[str]:
    """Try the backend's methods, and return a message for each thing that they do wrong.

    A backend may refuse strides, and any dtype but float32, by raising `Unavailable`.
    """
    problems = []
    device = backend.describe()
    if not isinstance(device, Device) or not device.name:
        problems.append("describe must return a Device with a name")
    for promise in (_buffers_are_copies, _views_share_memory, _strides_are_honoured, _other_values_are_refused):
        for dtype in _DTYPES:
            for host in (False, True):
                found = _try(promise, backend, dtype, host)
                label = f"{dtype} on the host" if host else dtype
                problems += [f"{label}: {problem}" for problem in found]
    return problems


def _try(
    promise: Callable[[Backend, Array, bool], Iterator[str]], backend: Backend, dtype: str, host: bool
) -> list[str]:
    # Among these bytes are NaNs with payloads, subnormals and negative zero.
    pattern = (np.arange(_BYTES) * 167 // 3 % 256).astype(np.uint8)
    try:
        return list(promise(backend, pattern % 3 == 0 if dtype == "bool" else pattern.view(dtype), host))
    except Unavailable as error:
        return [f"unavailable: {error}"] if dtype == "float32" and promise is not _strides_are_honoured else []
    except Exception as error:
        return [f"raised {describe_exception(error)}"]


def _buffers_are_copies(backend: Backend, contents: Array, host: bool) -> Iterator[str]:
    given = contents.copy()
    buffer = backend.allocate(given, host)
    given[...] = contents[::-1]
    backend.synchronize()
    snapshot = backend.read(buffer)
    if not same_bits(snapshot, contents):
        yield "a buffer must hold its own copy of the contents, bit for bit"
        return
    backend.write(buffer, contents[::-1].copy())
    if not same_bits(snapshot, contents):
        yield "read must return a copy"


def _views_share_memory(backend: Backend, contents: Array, host: bool) -> Iterator[str]:
    offset, changed = _OFFSET_BYTES // contents.itemsize, contents[::-1].copy()
    for shape in _SHAPES:
        buffer = backend.allocate(contents.copy(), host)
        view = backend.view(buffer, offset, shape, None)
        address = backend.address(view)
        backend.write(buffer, changed.copy())
        backend.synchronize()
        if not same_bits(backend.read(view), changed[offset : offset + int(np.prod(shape))].reshape(shape)):
            yield f"a view of shape {shape} must show what is written to its buffer"
        if backend.address(view) != address:
            yield "write must keep the buffer's memory"


def _strides_are_honoured(backend: Backend, contents: Array, host: bool) -> Iterator[str]:
    offset = _OFFSET_BYTES // contents.itemsize
    view = backend.view(backend.allocate(contents.copy(), host), offset, (3, 4), (1, 3))
    if not same_bits(backend.read(view), contents[offset : offset + 12].reshape(4, 3).T):
        yield "a strided view must be read in the order of its indices"


def _other_values_are_refused(backend: Backend, contents: Array, host: bool) -> Iterator[str]:
    try:
        backend.read("not a tensor")
    except TypeError:
        return
    yield "read must raise TypeError for what is not a tensor"
