"""Any framework's tensor as a NumPy array, without importing a framework."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.model.dtypes import Array
from conformance.model.leaves import flatten


def to_numpy(value: Any) -> Array:
    packages = packages_of(type(value))
    if "torch" in packages:
        from conformance.backends.torch_backend import torch_to_numpy

        return torch_to_numpy(value)
    if "paddle" in packages:
        from conformance.backends.paddle_backend import paddle_to_numpy

        return paddle_to_numpy(value)
    return np.asarray(value.get() if "pyopencl" in packages else value)


def array_if_tensor(value: Any) -> Any:
    return to_numpy(value) if _is_on_a_device(value) is not None else value


def host_tensors(inputs: Any) -> list[str]:
    """Where an example has tensors on a device, those that it has on the CPU belong on the host."""
    example = inputs[0] if isinstance(inputs, list | tuple) else inputs
    if not isinstance(example, Mapping):
        return []
    places = {
        path: _is_on_a_device(leaf) for name, value in example.items() for path, leaf in flatten(name, value).items()
    }
    if not any(places.values()):
        return []
    return [path for path, is_on_device in places.items() if is_on_device is False]


def _is_on_a_device(value: Any) -> bool | None:
    """None if the value is not a framework's tensor."""
    packages = packages_of(type(value)) if hasattr(value, "shape") else set()
    if "torch" in packages:
        return bool(value.device.type != "cpu")
    if "paddle" in packages:
        return not value.place.is_cpu_place()
    return True if "pyopencl" in packages else None


def packages_of(kind: type) -> set[str]:
    """The top-level packages that define a class and its bases."""
    return {each.__module__.partition(".")[0] for each in kind.__mro__}
