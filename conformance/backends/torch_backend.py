"""`torch:cpu`, `torch:cuda:N`, `torch:npu:N` and any other torch device."""

import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from conformance.backends.lookup import import_framework, no_such_device
from conformance.backends.protocol import DELAY_ELEMENTS, DELAY_PASSES, Emulated
from conformance.backends.torch_compile import compile_kernel
from conformance.spec.dtypes import Array
from conformance.spec.errors import Unavailable
from conformance.spec.placeholders import ON_TARGET
from conformance.spec.target import Device, Target

# Neither library knows the other's name for these, so they cross as integers of the same width.
_CARRIERS = {"bfloat16": "int16", "float8_e4m3fn": "int8", "float8_e5m2": "int8"}
_COLLECTIVES = {"cpu": "gloo", "cuda": "nccl", "npu": "hccl", "xpu": "xccl"}


def torch_to_numpy(tensor: Any) -> Array:
    """The tensor's bits. The result may share a CPU tensor's memory."""
    torch = sys.modules["torch"]
    tensor = tensor.detach().resolve_conj().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name in _CARRIERS:
        # The view comes first, as a device may have no kernel that copies a strided float8 tensor.
        return np.asarray(tensor.view(getattr(torch, _CARRIERS[name])).cpu().numpy().view(name))
    return np.asarray(tensor.cpu().numpy())


class TorchBackend:
    targets: ClassVar[tuple[str, ...]] = ("torch:cpu", "torch:cuda:0", "torch:npu:0", "torch:xpu:0")
    listens_everywhere: ClassVar[bool] = False

    def __init__(self, target: Target) -> None:
        self._torch = import_framework("torch", "torch")
        self._kind = target.device or "cpu"
        self._versions = {"torch": str(self._torch.__version__)}
        self._module = None if self._kind == "cpu" else self._open_accelerator(target)
        self._device = self._torch.device(self._kind, target.index)
        self._side_stream: Any = None

    def _open_accelerator(self, target: Target) -> Any:
        # Importing a vendor's package, such as torch_npu, registers its device type. torch may have done so itself.
        package = f"torch_{self._kind}"
        if not hasattr(self._torch, self._kind):
            try:
                import_module(package)
            except Exception as error:
                raise no_such_device(target, f"torch has no {self._kind} support without {package}: {error}") from None
        if package in sys.modules:
            self._versions[package] = str(getattr(sys.modules[package], "__version__", ""))
        module: Any = getattr(self._torch, self._kind, None)
        count = module.device_count() if hasattr(module, "is_available") and module.is_available() else 0
        if (target.index or 0) >= count:
            raise no_such_device(target, f"torch {self._torch.__version__} sees {count or 'no'} {self._kind} devices")
        if hasattr(module, "set_device"):
            module.set_device(target.index)
        return module

    def describe(self) -> Device:
        if self._module is None:
            return Device(f"{platform.machine()} CPU", self._versions)
        name = self._module.get_device_name(self._device.index) if hasattr(self._module, "get_device_name") else None
        return Device(name or self._kind, self._versions, count=self._module.device_count())

    def _from_numpy(self, contents: Array) -> Any:
        name = contents.dtype.name
        if name in _CARRIERS:
            return self._torch.from_numpy(contents.view(_CARRIERS[name])).view(getattr(self._torch, name))
        return self._torch.from_numpy(contents)

    def allocate(self, contents: Array, host: bool) -> Any:
        return self._from_numpy(contents).to("cpu" if host else self._device, copy=True)

    def view(self, buffer: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Any:
        count = int(np.prod(shape))
        if strides and min(strides) < 0:
            raise Unavailable("torch has no negative strides")
        view = buffer.as_strided(shape, strides, offset) if strides else buffer[offset : offset + count].view(shape)
        if self._kind == "npu" and count == buffer.numel() and not strides:
            # torch_npu keeps a shape with each storage, and copies any tensor that has another.
            view = buffer.detach().resize_(shape)
        if count and view.data_ptr() != buffer.data_ptr() + offset * buffer.element_size():
            raise Unavailable(f"{self._device} copies a view of a tensor")
        return view.detach()

    def write(self, buffer: Any, contents: Array) -> None:
        buffer.copy_(self._from_numpy(contents))

    def read(self, tensor: Any) -> Array:
        if not isinstance(tensor, self._torch.Tensor):
            raise TypeError(f"{type(tensor).__name__} is not a torch tensor")
        return np.array(torch_to_numpy(tensor), order="C")

    def address(self, tensor: Any) -> int:
        return int(tensor.data_ptr())

    def place(self, tensor: Any) -> str:
        return str(tensor.device)

    def constant(self, kind: str, name: str) -> Any:
        if kind == "device":
            return self._device if name == ON_TARGET else self._torch.device("cpu")
        found = getattr(self._torch, name, None)
        if not isinstance(found, self._torch.dtype | self._torch.layout | self._torch.memory_format):
            raise Unavailable(f"torch has no {kind} {name}")
        return found

    def synchronize(self) -> None:
        if self._module is not None:
            self._module.synchronize()

    @property
    def has_streams(self) -> bool:
        return hasattr(self._module, "Stream") and hasattr(self._module, "stream")

    @contextmanager
    def on_a_side_stream(self, copies: Sequence[tuple[Any, Any]]) -> Iterator[None]:
        module: Any = self._module
        self._side_stream = self._side_stream or module.Stream()
        with module.stream(self._side_stream):
            ballast = self._torch.zeros(DELAY_ELEMENTS, device=self._device)
            for _ in range(DELAY_PASSES):
                ballast.add_(1)
            for buffer, contents in copies:
                buffer.copy_(contents, non_blocking=True)
            yield
        self.synchronize()

    @property
    def has_events(self) -> bool:
        return hasattr(self._module, "Event")

    @contextmanager
    def stopwatch(self, note: Callable[[float], None]) -> Iterator[None]:
        module: Any = self._module
        start, end = (module.Event(enable_timing=True) for _ in range(2))
        start.record()
        yield
        end.record()
        self.synchronize()
        note(start.elapsed_time(end) / 1000)

    def mutated_arguments(self, kernel: Callable[..., Any]) -> list[int]:
        overload = getattr(kernel, "_opoverload", None) or getattr(kernel, "default", kernel)
        arguments = getattr(getattr(overload, "_schema", None), "arguments", ())
        return [place for place, each in enumerate(arguments) if each.alias_info and each.alias_info.is_write]

    def tracked(self, tensor: Any) -> Any:
        return tensor.detach().requires_grad_()

    def gradients(self, outputs: Sequence[Any], upstream: Sequence[Any], inputs: Sequence[Any]) -> list[Any] | None:
        if not (recorded := [number for number, output in enumerate(outputs) if output.requires_grad]):
            return None
        seeds = [upstream[number].to(outputs[number].dtype) for number in recorded]
        found = self._torch.autograd.grad([outputs[number] for number in recorded], inputs, seeds, allow_unused=True)
        return [self._torch.zeros_like(x) if each is None else each for x, each in zip(inputs, found, strict=True)]

    def emulate(self, source: Path, name: str, flags: Sequence[str]) -> Emulated:
        from conformance.backends.emulator.torch_ops import torch_kernel

        return torch_kernel(self._torch, source, name, flags, Target("torch", self._kind, self._device.index))

    def compile(self, kernel: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
        return compile_kernel(kernel, options, self._kind)

    def join(self, rank: int, ranks: int, meeting_place: Path | None) -> None:
        distributed = import_module("torch.distributed")
        if not distributed.is_available():
            raise Unavailable("this build of torch has no torch.distributed")
        if distributed.is_initialized():
            return
        if meeting_place is None:
            # With one rank every collective is the identity, and this group needs no socket.
            store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
            # Plain `fake` covers only the device types that are built into torch.
            is_covered = self._kind in distributed.Backend.backend_capability["fake"]
            backend = "fake" if is_covered else f"cpu:fake,{self._kind}:fake"
            distributed.init_process_group(backend, rank=0, world_size=1, store=store)
            return
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update({f"{library}_SOCKET_IFNAME": loopback for library in ("GLOO", "NCCL", "HCCL")})
        distributed.init_process_group(
            _COLLECTIVES.get(self._kind),
            store=distributed.FileStore(str(meeting_place / "store"), ranks),
            rank=rank,
            world_size=ranks,
            timeout=timedelta(days=1),  # the runner's own timeout comes first
        )
