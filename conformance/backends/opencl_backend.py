"""`opencl:N`, through pyopencl. Devices are numbered across all platforms."""

import math
import shutil
from contextlib import suppress
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from conformance.backends.lookup import import_framework
from conformance.backends.pocl import name_unknown_processor, needs_patch
from conformance.spec.dtypes import Array
from conformance.spec.errors import Unavailable
from conformance.spec.memory import reach
from conformance.spec.target import Device, Target


class OpenCLBackend:
    targets: ClassVar[tuple[str, ...]] = ("opencl:0",)

    def __init__(self, target: Target) -> None:
        self._cl = cl = import_framework("pyopencl", "opencl")
        self._array = import_module("pyopencl.array").Array
        devices = []
        with suppress(cl.Error):
            for platform in cl.get_platforms():
                with suppress(cl.Error):  # a driver with no device must not hide the others
                    devices += platform.get_devices()
        # Any driver that works as it is comes first.
        devices.sort(key=needs_patch)
        if (target.index or 0) >= len(devices):
            hint = "" if devices else "; the extra [pocl] installs a driver for the CPU"
            raise Unavailable(f"OpenCL sees {len(devices) or 'no'} devices{hint}")
        self._device, self._count = devices[target.index or 0], len(devices)
        if "Portable Computing Language" in self._device.platform.name and not shutil.which("ld"):
            raise Unavailable("the PoCL driver needs ld on the PATH")
        self._settings = (name_unknown_processor(self._device),) if needs_patch(self._device) else ()
        self._queue = cl.CommandQueue(cl.Context([self._device]))

    def describe(self) -> Device:
        versions = {"pyopencl": str(self._cl.VERSION_TEXT), "driver": str(self._device.driver_version)}
        return Device(self._device.name.strip(), versions, count=self._count, settings=self._settings)

    def allocate(self, contents: Array, host: bool) -> Any:
        flags = self._cl.mem_flags.READ_WRITE | self._cl.mem_flags.COPY_HOST_PTR
        if host:
            flags |= self._cl.mem_flags.ALLOC_HOST_PTR
        memory = self._cl.Buffer(self._queue.context, flags, hostbuf=contents.view(np.uint8))
        return self._array(self._queue, contents.shape, contents.dtype, data=memory)

    def view(self, buffer: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Any:
        if strides and min(strides) < 0:
            raise Unavailable("an OpenCL sub-buffer cannot reach before its start")
        size = buffer.dtype.itemsize
        alignment = self._device.mem_base_addr_align // 8
        if offset * size % alignment:
            raise Unavailable(f"an OpenCL sub-buffer must start on a multiple of {alignment} bytes")
        span = 1 + sum((length - 1) * step for length, step in zip(shape, strides, strict=True)) if strides else 0
        # A sub-buffer cannot be empty.
        memory = buffer.data.get_sub_region(offset * size, max(span, math.prod(shape), 1) * size)
        byte_strides = tuple(step * size for step in strides) if strides else None
        return self._array(self._queue, shape, buffer.dtype, data=memory, strides=byte_strides)

    def write(self, buffer: Any, contents: Array) -> None:
        self._cl.enqueue_copy(self._queue, buffer.data, contents.view(np.uint8))

    def read(self, tensor: Any) -> Array:
        if not isinstance(tensor, self._array):
            raise TypeError(f"{type(tensor).__name__} is not a pyopencl array")
        if not tensor.size:
            return np.empty(tensor.shape, tensor.dtype)
        tensor.finish()
        before, after = reach(tensor.shape, tensor.strides)  # in bytes, as these strides are
        raw = np.empty(before + after + tensor.dtype.itemsize, np.uint8)
        self._cl.enqueue_copy(tensor.queue or self._queue, raw, tensor.base_data, src_offset=tensor.offset - before)
        return np.asarray(np.ndarray(tensor.shape, tensor.dtype, raw, before, tensor.strides), order="C")

    def address(self, tensor: Any) -> int:
        """OpenCL hides addresses, so the handle of the memory stands in."""
        return 0 if tensor.base_data is None else int(tensor.base_data.int_ptr + tensor.offset)

    def synchronize(self) -> None:
        self._queue.finish()
