"""`paddle:cpu`, `paddle:gpu:N`, `paddle:xpu:N`, and plug-in devices such as `paddle:npu:N` and `paddle:sim:N`."""

import inspect
import math
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from conformance.backends import clock, paddle_build
from conformance.backends.lookup import import_framework, no_such_device
from conformance.backends.protocol import DELAY_ELEMENTS, DELAY_PASSES, Emulated
from conformance.backends.sim import controls as sim
from conformance.spec.dtypes import Array
from conformance.spec.errors import DidNotCompile, Unavailable
from conformance.spec.placeholders import ON_TARGET
from conformance.spec.target import Device, Target

SIM = "sim"
# Paddle takes and gives these as integers of the same width.
_CARRIERS = {"bfloat16": "uint16", "float8_e4m3fn": "int8", "float8_e5m2": "int8"}
_COLLECTIVES = {"cpu": "gloo", "gpu": "nccl", "xpu": "bkcl"}
_STRIDE_FLAG = "FLAGS_use_stride_kernel"
_MOST_SPARE_BYTES = 1 << 20
_FIRST_PORT = 29_500  # any port is free in the ranks' own network


def _size_of(tensor: Any) -> int:
    """Return the number of elements. Paddle's own `size` takes longer than copying a small tensor."""
    return int(math.prod(tensor.shape))


def paddle_to_numpy(tensor: Any) -> Array:
    name = str(tensor.dtype).removeprefix("paddle.")
    count = _size_of(tensor)
    if not count:
        return np.empty(tensor.shape, name)
    # `numpy` copies all the memory that a tensor is a part of.
    if tensor._holder_size() > count * tensor.element_size() + _MOST_SPARE_BYTES:
        tensor = tensor.detach().clone()
    array = np.asarray(tensor.numpy())
    return array.view(name) if name in _CARRIERS else array


def paddle_place_name(place: Any) -> str:
    name = str(place).removeprefix("Place(").removesuffix(")")
    return "cpu" if name.endswith("pinned") else name


class PaddleBackend:
    targets: ClassVar[tuple[str, ...]] = ("paddle:cpu", "paddle:sim:0", "paddle:xpu:0", "paddle:gpu:0", "paddle:npu:0")
    listens_everywhere: ClassVar[bool] = True
    writes_strided: ClassVar[bool] = False

    def __init__(self, target: Target) -> None:
        self._kind, self._index = target.device or "cpu", target.index or 0
        self.prepare(target)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No ccache found")
            self._paddle = paddle = import_framework("paddle", "paddle")
        self._count = self._device_count()
        if self._index >= self._count:
            found = f"{self._count or 'no'} {self._kind.upper()} devices"
            raise no_such_device(target, f"Paddle {paddle.__version__} sees {found}")
        self._name = "cpu" if self._kind == "cpu" else f"{self._kind}:{self._index}"
        self._joined = False
        self._side_stream: Any = None
        self._host = paddle.CPUPlace()
        self._place = paddle.set_device(self._name)
        self._set_default_place = paddle.base.framework._set_expected_place

    @staticmethod
    def prepare(target: Target) -> None:
        if target.device == SIM:
            paddle_build.enable_sim()

    def _device_count(self) -> int:
        paddle = self._paddle
        if self._kind == "cpu":
            return 1
        if self._kind == "gpu":
            return int(paddle.device.cuda.device_count()) if paddle.is_compiled_with_cuda() else 0
        if self._kind == "xpu":
            return int(paddle.device.xpu.device_count()) if paddle.is_compiled_with_xpu() else 0
        return sum(name.partition(":")[0] == self._kind for name in paddle.device.get_available_custom_device() or ())

    def describe(self) -> Device:
        versions = {"paddle": str(self._paddle.__version__)}
        if self._kind == "cpu":
            return Device(f"{platform.machine()} CPU", versions)
        if self._kind == SIM:
            return Device("emulated accelerator", versions, emulated=True, count=self._count)
        return Device(self._device_name(), versions, count=self._count)

    def _device_name(self) -> str:
        # Not every runtime can name its devices. For an XPU, Paddle knows only the generation: a P800 is XPU3.
        with suppress(Exception):
            if self._kind == "xpu":
                return f"Kunlunxin {self._paddle.base.core.get_xpu_device_version(self._index).name}"
            return str(self._paddle.device.get_device_name(self._name))
        return self._kind

    def _on_host(self, contents: Array) -> Any:
        name = contents.dtype.name
        if name in ("uint16", "uint32", "uint64"):
            raise Unavailable(f"Paddle has no {name}")
        carried = contents.view(_CARRIERS[name]) if name in _CARRIERS else contents
        self._set_default_place(self._host)
        tensor = self._paddle.Tensor(value=carried, place=self._host, zero_copy=False)
        return tensor.view(getattr(self._paddle, name)) if name.startswith("float8") else tensor

    def allocate(self, contents: Array, host: bool) -> Any:
        tensor = self._on_host(contents)
        self._set_default_place(self._place)
        return tensor if host or self._kind == "cpu" else tensor._copy_to(self._place, True)

    def view(self, buffer: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> Any:
        count = math.prod(shape)
        if strides and self._kind not in ("cpu", "gpu", "xpu"):
            raise Unavailable("Paddle has no strided tensors on a plug-in device")
        if strides and min(strides) < 0:
            raise Unavailable("Paddle has no negative strides")
        if strides and not self._paddle.get_flags(_STRIDE_FLAG)[_STRIDE_FLAG]:
            raise Unavailable(f"Paddle has no strided tensors with {_STRIDE_FLAG}=0")
        # A view lands on the default device, whatever its parent's place.
        self._set_default_place(buffer.place)
        try:
            if not count:
                return self._paddle.empty(shape, buffer.dtype)
            if strides:
                view = self._paddle.as_strided(buffer, shape, strides, offset * buffer.element_size())
            else:
                view = buffer._slice(offset, offset + count)
                view.get_tensor()._set_dims(list(shape))
        finally:
            self._set_default_place(self._place)
        address = buffer.data_ptr() + offset * buffer.element_size()
        if view.data_ptr() != address or not view.place._equals(buffer.place):
            raise Unavailable(f"Paddle copies a view of a tensor on {self._name}")
        return view

    def write(self, buffer: Any, contents: Array) -> None:
        source = self._on_host(contents)
        self._set_default_place(self._place)
        buffer.copy_(source, True)

    def read(self, tensor: Any) -> Array:
        if not isinstance(tensor, self._paddle.Tensor):
            raise TypeError(f"{type(tensor).__name__} is not a Paddle tensor")
        return np.asarray(paddle_to_numpy(tensor), order="C")

    def address(self, tensor: Any) -> int:
        return int(tensor.data_ptr()) if _size_of(tensor) else 0

    def place(self, tensor: Any) -> str:
        return paddle_place_name(tensor.place)

    def constant(self, kind: str, name: str) -> Any:
        if kind == "device":
            return self._place if name == ON_TARGET else self._host
        if not isinstance(found := getattr(self._paddle, name, None), self._paddle.dtype):
            raise Unavailable(f"Paddle has no {kind} {name}")
        return found

    def synchronize(self) -> None:
        # Several backends can share a process under --in-process, and Paddle has one default device.
        self._set_default_place(self._place)
        if self._kind != "cpu":
            self._paddle.device.synchronize(self._name)

    @property
    def has_streams(self) -> bool:
        if self._kind != "cpu" and self._side_stream is None:
            with suppress(Exception):  # a vendor's plug-in may have no streams of its own
                self._side_stream = self._paddle.device.Stream(self._place)
        return self._side_stream is not None

    @contextmanager
    def on_a_side_stream(self, copies: Sequence[tuple[Any, Any]]) -> Iterator[None]:
        paddle, side = self._paddle, self._side_stream
        with paddle.device.stream_guard(side):
            if self._kind != SIM:
                ballast = paddle.zeros([DELAY_ELEMENTS])
                for _ in range(DELAY_PASSES):
                    ballast.scale_(0.5)
            for buffer, contents in copies:
                buffer.copy_(contents, False)
            late = [(buffer.data_ptr(), _size_of(buffer) * buffer.element_size()) for buffer, _ in copies]
            with sim.arriving_late(late) if self._kind == SIM else nullcontext():
                yield
        self.synchronize()

    @property
    def has_events(self) -> bool:
        return self._kind == "gpu"

    @contextmanager
    def stopwatch(self, note: Callable[[float], None]) -> Iterator[None]:
        start, end = (self._paddle.device.Event(self._place, enable_timing=True) for _ in range(2))
        start.record()
        yield
        end.record()
        self.synchronize()
        note(start.elapsed_time(end) / 1000)

    def overruns(self) -> Sequence[tuple[int, int, bool]] | None:
        return sim.overruns() if self._kind == SIM else None

    def mutated_arguments(self, kernel: Callable[..., Any]) -> list[int]:
        eager, name = self._paddle.base.core.eager, getattr(kernel, "__name__", "")
        if "_run_custom_op" not in getattr(getattr(kernel, "__code__", None), "co_names", ()):
            return []
        try:
            return sorted(eager._get_custom_operator_inplace_map(name).values())
        except Exception:  # a wrapper of another name, or a build without this function
            return []

    def tracked(self, tensor: Any) -> Any:
        tracked = tensor.detach()
        tracked.stop_gradient = False
        return tracked

    def gradients(self, outputs: Sequence[Any], upstream: Sequence[Any], inputs: Sequence[Any]) -> list[Any] | None:
        if not (recorded := [number for number, output in enumerate(outputs) if not output.stop_gradient]):
            return None
        seeds = [upstream[number].astype(outputs[number].dtype) for number in recorded]
        found = self._paddle.grad([outputs[number] for number in recorded], list(inputs), seeds, allow_unused=True)
        return [self._paddle.zeros_like(x) if each is None else each for x, each in zip(inputs, found, strict=True)]

    def build(self, source: Path, name: str) -> Callable[..., Any]:
        return paddle_build.custom_op(source, name)

    def emulate(self, source: Path, name: str, flags: Sequence[str]) -> Emulated:
        from conformance.backends.emulator.paddle_ops import paddle_kernel

        return paddle_kernel(source, name, flags, Target("paddle", self._kind, self._index))

    def compile(self, kernel: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
        options = {"full_graph": True, **options}
        function = kernel if inspect.isfunction(kernel) or inspect.ismethod(kernel) else kernel.__call__  # type: ignore[operator]
        static = self._paddle.jit.to_static(function, **options)
        translator = self._paddle.jit.dy2static.program_translator.ProgramTranslator()

        def call(*args: Any, **kwargs: Any) -> Any:
            if not translator.enable_to_static:
                raise DidNotCompile("nothing was compiled: paddle.jit.enable_to_static is switched off")
            if options["full_graph"]:
                with clock.stopped():
                    static.get_concrete_program(*args, **kwargs)
            return static(*args, **kwargs)

        return call

    def join(self, rank: int, ranks: int, meeting_place: Path | None) -> None:
        if ranks == 1 or self._joined:
            return
        if self._kind == SIM:
            raise Unavailable("the emulated device has no collectives")
        os.environ.update(collective_variables(self._kind, self._index, rank, ranks))
        import_module("paddle.distributed").init_parallel_env()
        self._joined = True


def collective_variables(kind: str, index: int, rank: int, ranks: int) -> dict[str, str]:
    """Return the environment variables with which a rank joins the others over loopback.

    They replace whatever a cluster's job has set, which names machines and interfaces that the ranks lack.
    """
    endpoints = [f"127.0.0.1:{_FIRST_PORT + other}" for other in range(ranks)]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = {
        "PADDLE_DISTRI_BACKEND": _COLLECTIVES.get(kind, "xccl"),
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(ranks),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        "PADDLE_MASTER": endpoints[0],
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(_FIRST_PORT),
        **{f"{library}_SOCKET_IFNAME": loopback for library in ("GLOO", "NCCL", "BKCL", "HCCL")},
    }
    if kind not in _COLLECTIVES:
        variables["PADDLE_XCCL_BACKEND"] = kind
    if kind != "cpu":
        variables[f"FLAGS_selected_{kind}s"] = str(index)
    return variables
