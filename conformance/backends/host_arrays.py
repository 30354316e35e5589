"""Looking at any framework's tensor, without importing a framework."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

from conformance.spec.dtypes import Array
from conformance.spec.leaves import flatten
from conformance.spec.memory import Memory
from conformance.spec.placeholders import PAIRS, dense_strides

_FRAMEWORKS = ("torch", "paddle", "pyopencl")
# Undefined, NCHW, NHWC, ND and NCDHW.
_PLAIN_NPU_FORMATS = (-1, 0, 1, 2, 30)
#: Results of these types are compared as text.
TEXT = (str, bytes, Enum)


def packages_of(kind: type) -> set[str]:
    """The top-level packages that define a class and its bases."""
    return {each.__module__.partition(".")[0] for each in kind.__mro__}


def package_of(value: Any) -> str | None:
    """Return the package whose tensor this is, or None for any other value."""
    if isinstance(value, np.ndarray):
        return "numpy"
    kind = type(value)
    packages = packages_of(kind) if hasattr(kind, "ndim") and hasattr(kind, "reshape") else ()
    return next((name for name in _FRAMEWORKS if name in packages), None)


def to_numpy(value: Any) -> Array:
    package = package_of(value)
    if package == "torch":
        from conformance.backends.torch_backend import torch_to_numpy

        return torch_to_numpy(value)
    if package == "paddle":
        from conformance.backends.paddle_backend import paddle_to_numpy

        return paddle_to_numpy(value)
    return np.asarray(value.get() if package == "pyopencl" else value)


def memory_of(tensor: Any) -> Memory:
    """Return where a tensor lies in memory. `package_of` must know it.

    OpenCL hides addresses, so each of its buffers counts as a place.
    """
    shape = tuple(tensor.shape)
    match package_of(tensor):
        case "torch":
            strides, start = tuple(tensor.stride()), tensor.storage_offset()
            return Memory(str(tensor.device), tensor.data_ptr(), shape, strides, tensor.element_size(), start)
        case "paddle":
            from conformance.backends.paddle_backend import paddle_place_name

            size, address = tensor.element_size(), 0 if 0 in shape else tensor.data_ptr()
            place, start = paddle_place_name(tensor.place), tensor._offset() // size
            return Memory(place, address, shape, tuple(tensor.strides), size, start)
        case "pyopencl":
            place, address, first = f"buffer {getattr(tensor.base_data, 'int_ptr', 0)}", tensor.offset, 0
        case _:
            owner = tensor
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            place, address, first = "cpu", tensor.ctypes.data, owner.ctypes.data
    size = tensor.dtype.itemsize or 1
    # No backend can step by a part of an element, as a field of a packed record does.
    if any(step % size for step in tensor.strides):
        return Memory(place, address, shape, dense_strides(shape), size)
    return Memory(
        place, address, shape, tuple(step // size for step in tensor.strides), size, (address - first) // size
    )


def has_a_private_format(tensor: Any) -> bool:
    """Return whether the tensor has a device's own format, such as Ascend's FRACTAL_NZ.

    A copy to the host makes it plain, and another kernel would then run.
    """
    is_on_an_npu = package_of(tensor) == "torch" and tensor.device.type == "npu"
    format_of = getattr(sys.modules.get("torch_npu"), "get_npu_format", None)
    return is_on_an_npu and format_of is not None and int(format_of(tensor)) not in _PLAIN_NPU_FORMATS


def requires_gradient(tensor: Any) -> bool:
    package = package_of(tensor)
    if package not in ("torch", "paddle") or not sys.modules[package].is_grad_enabled():
        return False
    return bool(tensor.requires_grad if package == "torch" else not tensor.stop_gradient)


def is_complex(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.dtype.kind == "c")
    return package_of(value) in ("torch", "paddle") and bool(value.is_complex())


def as_pairs(tensor: Any) -> Any:
    """Return a complex tensor's memory as real numbers, with one more axis of length 2."""
    match package_of(tensor):
        case "torch":
            return sys.modules["torch"].view_as_real(tensor.resolve_conj())
        case "paddle":
            return sys.modules["paddle"].as_real(tensor)
    return tensor[..., None].view(tensor.real.dtype)


def as_complex(pairs: Any) -> Any:
    """The inverse of `as_pairs`."""
    match package_of(pairs):
        case "torch":
            return sys.modules["torch"].view_as_complex(pairs)
        case "paddle":
            return sys.modules["paddle"].as_complex(pairs)
    return pairs.view(f"c{2 * pairs.dtype.itemsize}")[..., 0]


@dataclasses.dataclass(frozen=True)
class _WithContainers:
    returned: Any
    changed: Mapping[str, Any]  # lists and dicts among the arguments


def watching_containers(arguments: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Look at the lists and dicts before a call. The function that this returns adds their changes to its results."""
    before = {name: flatten(name, value) for name, value in arguments.items() if isinstance(value, list | dict | tuple)}

    def is_same(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
        return old.keys() == new.keys() and all(
            old[path] is each or (isinstance(each, (int, float, *TEXT)) and repr(old[path]) == repr(each))
            for path, each in new.items()
        )

    def with_changes(returned: Any) -> Any:
        changed = {
            name: arguments[name] for name in before if not is_same(before[name], flatten(name, arguments[name]))
        }
        return _WithContainers(returned, changed) if changed else returned

    return with_changes


def results_in(returned: Any) -> dict[str, Any]:
    """Return what a call gave, by names such as `return[0]`. Complex values become pairs, and None is left out."""
    if not isinstance(returned, _WithContainers):
        return dict(_results("return", returned))
    results = results_in(returned.returned)
    for name, container in returned.changed.items():
        results |= {f"len({name})": len(container), **dict(_results(f"new {name}", container))}
    return results


def _results(name: str, returned: Any) -> Iterator[tuple[str, Any]]:
    for path, value in flatten(name, returned).items():
        value = np.array(value) if isinstance(value, complex | np.complexfloating) else value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            yield from _results(path, {each.name: getattr(value, each.name) for each in dataclasses.fields(value)})
        elif isinstance(value, SimpleNamespace):
            yield from _results(path, vars(value))
        elif is_complex(value):
            yield path + PAIRS, as_pairs(value)
        elif value is not None:
            yield path, value


def plain_result(value: Any) -> Array | None:
    """Return a number as an array, and text as an array of its bytes. None for any other value."""
    if isinstance(value, int | float):
        return np.array(value)
    if isinstance(value, TEXT):
        return np.frombuffer(value if isinstance(value, bytes) else str(value).encode(errors="replace"), np.uint8)
    return np.array(value) if isinstance(value, np.generic) else None
