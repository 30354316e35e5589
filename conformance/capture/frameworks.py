"""Looking at a framework's values from outside, without importing it and without changing them."""

import random
import sys
from collections.abc import Hashable
from functools import cache
from typing import Any, Final, Protocol

import numpy as np

from conformance.backends.host_arrays import packages_of
from conformance.backends.paddle_backend import paddle_place_name
from conformance.capture.watched import CannotCapture
from conformance.files.capture import HOLDS_NOTHING, RANDOM, FrameworkName
from conformance.spec.placeholders import Constant

_NOT_PLAIN = "a tensor is sparse, distributed or of a special class"
_IN_A_GRAPH = "a device graph was being recorded"


class Framework(Protocol):
    @property
    def name(self) -> FrameworkName: ...

    def is_tensor_type(self, kind: type) -> bool: ...

    def form(self, tensor: Any) -> Hashable:
        """The part of a call's signature that comes from this tensor. This runs for every call, and must be quick."""

    def holds_values(self, tensor: Any) -> bool:
        """False for a tensor that holds nothing yet. Raises `CannotCapture` for one that must not be read."""

    def constant(self, value: Any) -> Constant | None: ...

    def random_state(self, place: str) -> object: ...


class _Numpy:
    name: Final = "numpy"

    def is_tensor_type(self, kind: type) -> bool:
        return issubclass(kind, np.ndarray)

    def form(self, tensor: Any) -> Hashable:
        return tensor.shape, tensor.dtype, tensor.strides

    def holds_values(self, tensor: Any) -> bool:
        if type(tensor) not in (np.ndarray, np.memmap):
            raise CannotCapture(_NOT_PLAIN)
        return True

    def constant(self, value: Any) -> Constant | None:
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            raise CannotCapture(RANDOM)
        is_dtype = isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))
        return Constant("numpy dtype", np.dtype(value).name) if is_dtype else None

    def random_state(self, place: str) -> object:
        # Reading NumPy's state would import `numpy.random`, which the program may not have done.
        state: Any = np.random.get_state() if "numpy.random" in sys.modules else ("", np.zeros(0))
        _, keys, *rest = state
        return random.getstate(), keys.tobytes(), rest


class _Torch:
    name: Final = "torch"

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    def is_tensor_type(self, kind: type) -> bool:
        return issubclass(kind, self._torch.Tensor)

    def form(self, tensor: Any) -> Hashable:
        return tensor.shape, tensor.dtype, tensor.stride(), tensor.is_cpu

    def holds_values(self, tensor: Any) -> bool:
        torch = self._torch
        if tensor.is_meta or type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"):
            return False
        has_own_dispatch = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if has_own_dispatch or tensor.layout != torch.strided or tensor.is_nested:
            raise CannotCapture(_NOT_PLAIN)
        # A copy to the host would spoil the recording.
        module: Any = getattr(torch, tensor.device.type, None)
        if hasattr(module, "is_current_stream_capturing") and module.is_current_stream_capturing():
            raise CannotCapture(_IN_A_GRAPH)
        return True

    def constant(self, value: Any) -> Constant | None:
        torch = self._torch
        if isinstance(value, torch.Generator):
            raise CannotCapture(RANDOM)
        if isinstance(value, torch.device):
            if value.type == "meta":
                raise CannotCapture(HOLDS_NOTHING)
            return Constant("device", str(value))
        kinds = {torch.dtype: "dtype", torch.layout: "layout", torch.memory_format: "layout"}
        return Constant(kinds[type(value)], str(value).removeprefix("torch.")) if type(value) in kinds else None

    def random_state(self, place: str) -> object:
        if place == "cpu":
            return self._torch.get_rng_state().numpy().tobytes()
        module = getattr(self._torch, place.partition(":")[0])
        return module.get_rng_state(place).numpy().tobytes() if hasattr(module, "get_rng_state") else None


class _Paddle:
    name: Final = "paddle"

    def __init__(self) -> None:
        self._paddle = sys.modules["paddle"]

    def is_tensor_type(self, kind: type) -> bool:
        return issubclass(kind, self._paddle.Tensor)

    def form(self, tensor: Any) -> Hashable:
        return tuple(tensor.shape), tensor.dtype, tuple(tensor.strides), tensor.place.is_cpu_place()

    def holds_values(self, tensor: Any) -> bool:
        if not tensor._is_initialized() and 0 not in tensor.shape:
            return False
        if not tensor.is_dense() or tensor.is_dist():
            raise CannotCapture(_NOT_PLAIN)
        core = self._paddle.base.core
        if hasattr(core, "is_cuda_graph_capturing") and core.is_cuda_graph_capturing():
            raise CannotCapture(_IN_A_GRAPH)
        return True

    def constant(self, value: Any) -> Constant | None:
        if type(value).__name__.endswith("Place"):
            return Constant("device", paddle_place_name(value))
        is_dtype = isinstance(value, self._paddle.dtype | self._paddle.base.core.VarDesc.VarType)
        return Constant("dtype", str(value).removeprefix("paddle.")) if is_dtype else None

    def random_state(self, place: str) -> object:
        core = self._paddle.base.core
        kind, _, index = place.partition(":")
        generators = {"gpu": "default_cuda_generator", "xpu": "default_xpu_generator"}
        if kind in generators:
            generator = getattr(core, generators[kind])(int(index))
        elif index:
            generator = core.default_custom_device_generator(self._paddle.CustomPlace(kind, int(index)))
        else:
            generator = core.default_cpu_generator()
        # The state's text holds the address of a copy.
        return [word for word in str(generator.get_state()).split() if not word.startswith("0x")]


NUMPY: Framework = _Numpy()


@cache
def framework_named(name: str) -> Framework:
    if name == "torch":
        return _Torch()
    if name == "paddle":
        return _Paddle()
    return NUMPY


_by_type: dict[type, Framework | None] = {}


def framework_of(value: object) -> Framework | None:
    """Return the framework whose tensor this is, or None for any other value."""
    kind = type(value)
    if kind not in _by_type:
        packages = packages_of(kind)
        candidates = (framework_named(name) for name in ("torch", "paddle", "numpy") if name in packages)
        _by_type[kind] = next((each for each in candidates if each.is_tensor_type(kind)), None)
    return _by_type[kind]
