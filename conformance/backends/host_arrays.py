"""Any framework's tensor as a NumPy array, without importing a framework."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.backends.paddle_backend import paddle_to_numpy
from conformance.backends.torch_backend import torch_to_numpy
from conformance.model.dtypes import Array
from conformance.model.leaves import flatten


def to_numpy(value: Any) -> Array:
    packages = _packages(value)
    if "torch" in packages:
        return torch_to_numpy(value)
    if "paddle" in packages:
        return paddle_to_numpy(value)
    return np.asarray(value.get() if "pyopencl" in packages else value)


def array_if_tensor(value: Any) -> Any:
    return to_numpy(value) if _is_on_a_device(value) is not None else value


def host_tensors(inputs: Any) -> list[str]:
    """Where an example has tensors on a device, those that it has on the CPU belong on the host."""
    example = inputs[0] if isinstance(inputs, list | tuple) else inputs
    leaves = (
        [each for item in example.items() for each in flatten(*item).items()] if isinstance(example, Mapping) else []
    )
    places = {name: _is_on_a_device(value) for name, value in leaves}
    return [name for name, is_on_device in places.items() if is_on_device is False] if any(places.values()) else []


def _is_on_a_device(value: Any) -> bool | None:
    """None for what is no framework's tensor."""
    packages = _packages(value) if hasattr(value, "shape") else set()
    if "torch" in packages:
        return bool(value.device.type != "cpu")
    if "paddle" in packages:
        return not value.place.is_cpu_place()
    return True if "pyopencl" in packages else None


def _packages(value: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
