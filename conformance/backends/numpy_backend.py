"""The `numpy` target: plain host memory."""

import platform
from typing import Any, ClassVar

import numpy as np

from conformance.spec.dtypes import Array
from conformance.spec.target import Device, Target


class NumpyBackend:
    targets: ClassVar[tuple[str, ...]] = ("numpy",)

    def __init__(self, target: Target) -> None:
        """There is no device to open."""

    def describe(self) -> Device:
        return Device(f"{platform.machine()} CPU", {"numpy": np.__version__})

    def allocate(self, contents: Array, host: bool) -> Array:
        return contents.copy()

    def view(self, buffer: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Array:
        size = buffer.itemsize
        return np.ndarray(shape, buffer.dtype, buffer, offset * size, strides and [step * size for step in strides])

    def write(self, buffer: Array, contents: Array) -> None:
        buffer[...] = contents

    def read(self, tensor: Any) -> Array:
        if not isinstance(tensor, np.ndarray | np.generic):
            raise TypeError(f"{type(tensor).__name__} is not a NumPy array")
        return np.array(tensor, order="C")

    def address(self, tensor: Any) -> int:
        return int(tensor.__array_interface__["data"][0])

    def synchronize(self) -> None:
        """Host code has finished when it returns."""
